"""When two tensors agree, and how they differ."""
