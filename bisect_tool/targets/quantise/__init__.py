"""Models in narrower types: int8 through Q/DQ nodes, and simulated float16."""
