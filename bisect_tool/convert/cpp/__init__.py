"""The C++ program of a shipped folder, written from its model.json."""
