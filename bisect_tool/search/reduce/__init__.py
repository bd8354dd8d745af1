"""From some suspects to the fewest nodes that go wrong, and the smallest model that shows it."""
