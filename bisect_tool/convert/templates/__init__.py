"""`run.py`, which is copied into `ship/`, and so imports nothing of ours."""
