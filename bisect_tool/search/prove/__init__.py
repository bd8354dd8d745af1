"""Whether a culprit, a tie or drift accounts for the outputs, and what lies behind it."""
