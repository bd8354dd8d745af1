"""The search's steps, costs and clock."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from bisect_tool.reference.interrupt import limited_by
from bisect_tool.search.evidence.facts import Evidence
from bisect_tool.search.result import Answer, Stats, Step


class OutOfTime(Exception):
    """The time that the user gave the whole search is up."""


@dataclass
class Journal:
    """Logs the steps as they happen, counts conversions, and keeps the deadline."""

    on_step: Callable[[Step], None] = lambda _: None
    on_status: Callable[[str], None] = lambda _: None
    started: float = field(default_factory=time.monotonic)
    deadline: float = math.inf
    steps: list[Step] = field(default_factory=list)
    notes: dict[str | Evidence, None] = field(default_factory=dict)
    conversions: int = 0
    whole_conversions: int = 0
    cached_probes: int = 0
    model_nodes: int = 0

    def doing(self, text: str) -> None:
        self.check_clock()
        self.on_status(text)

    def record(self, phase: str, text: str, answer: Answer | None = None) -> None:
        self.steps.append(Step(phase, text, answer, self._seconds()))
        self.on_step(self.steps[-1])

    def note(self, note: str | Evidence) -> None:
        self.notes[note] = None

    def count(self, conversions: int, nodes: int) -> None:
        self.conversions += conversions
        self.whole_conversions += conversions if 2 * nodes >= self.model_nodes else 0

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check_clock(self) -> None:
        if self.seconds_left() <= 0:
            raise OutOfTime

    def keeping_time(self) -> AbstractContextManager[None]:
        """In this context the deadline also ends a wait for the reference, or for a script."""
        return limited_by(self.check_clock)

    def stats(self) -> Stats:
        return Stats(self.conversions, self._seconds(), self.whole_conversions, self.cached_probes)

    def _seconds(self) -> float:
        return round(time.monotonic() - self.started, 2)
