"""Many cases on many targets, for CI: find the cases, try each, and report them against a baseline."""
