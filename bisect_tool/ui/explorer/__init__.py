"""`bisect-model explore`: a run, node by node, in the terminal."""
