"""`run.py` and the C++ program, which go into `ship/`, and so use nothing of ours."""
