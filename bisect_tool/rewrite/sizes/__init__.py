"""Sizes as expressions in a model's free dims."""
