"""Changes to a whole model, for what no rewrite of one node can cure."""
