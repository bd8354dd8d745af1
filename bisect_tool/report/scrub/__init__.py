"""A stand-in for a private model: the same fault, with random weights, inputs and names."""
