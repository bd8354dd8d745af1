"""The facts that experiments leave, and the kind of finding that follows from them."""
