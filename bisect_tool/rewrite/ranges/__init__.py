"""The values that each tensor can hold, given limits on the inputs. They prove the preconditions of rewrites."""
