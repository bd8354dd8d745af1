"""What every step of the search works with: probes, rounds, culprits and the log."""
