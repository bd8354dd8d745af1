"""From a finding to its cure: an equivalent model that the target gets right, or a release that does."""
