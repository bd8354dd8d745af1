"""Each operator of a model, converted and run alone."""
