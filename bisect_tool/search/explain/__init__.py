"""The steps in their order, for one check that disagrees."""
