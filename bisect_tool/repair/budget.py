"""What one repair may cost. It is counted in conversions, so that a slow machine comes to the same files."""

from bisect_tool.repair.result import Obstacle, Stuck
from bisect_tool.search.probes.journal import Journal
from bisect_tool.text import counted


class Budget:
    """Counts the conversions that are asked for, whether or not the cache or a spare worker has them already."""

    def __init__(self, journal: Journal, conversions: int) -> None:
        self._journal, self._most, self.spent = journal, conversions, 0

    @property
    def is_ample(self) -> bool:
        """Whether some can go to what only makes a right model better."""
        return 2 * self.spent < self._most

    def spend(self, doing: str, conversions: int = 1) -> None:
        if self.spent >= self._most:
            raise Stuck(Obstacle(f"No cure was found in {counted(self._most, 'conversion')}, which is the limit."))
        self.spent += conversions
        self._journal.doing(doing)
