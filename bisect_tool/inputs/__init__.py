"""Input tensors, read from files or generated."""
