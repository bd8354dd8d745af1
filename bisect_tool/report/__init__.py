"""A result as documents to share."""
