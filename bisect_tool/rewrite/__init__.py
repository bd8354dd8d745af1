"""Changes to a model that keep what it computes. Nothing here knows a target."""
