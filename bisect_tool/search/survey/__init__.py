"""The target's inner tensors, and each node's own error on them."""
