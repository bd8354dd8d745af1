"""The process in which a target converts and runs models, and our end of the line to it."""
