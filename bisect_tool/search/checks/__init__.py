"""The ways in which the whole model is run and compared."""
