"""The facts about each node of a finished run, for `show` and `explore`."""
