"""Files that are copied into `ship/`: `run.py`, and one target's file as `runtime.py`. They import nothing of ours."""
