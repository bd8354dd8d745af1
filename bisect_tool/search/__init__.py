"""From a model, its inputs and a target to a result. Knows no target by name, and prints nothing."""
