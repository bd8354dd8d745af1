"""`versions`: which releases of a converter have a fault."""
