"""One file a target. These load in the converter's environment, so they import nothing else of ours."""
