"""Each operator of a model, converted alone and run at its edges."""
