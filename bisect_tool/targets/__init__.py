"""The reference, and the converters and runtimes that are compared with it."""
