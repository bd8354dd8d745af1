"""What became of each case on each target. A line of `results.jsonl` is an `Entry`, field for field."""

from dataclasses import dataclass
from enum import StrEnum

from bisect_tool.search.result import Kind


class Status(StrEnum):
    """A run's verdicts, and one more."""

    MATCH = "match"
    DIVERGES = "diverges"
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"
    SKIPPED = "skipped"


class Skip(Exception):
    """Why a case is outside what can be compared."""


@dataclass(frozen=True)
class FindingSummary:
    """What a suite keeps of a finding."""

    kind: Kind
    nodes: tuple[str, ...]
    summary: str


@dataclass(frozen=True)
class Entry:
    """What became of one case on one target."""

    case: str
    target: str
    status: Status
    findings: tuple[FindingSummary, ...] = ()
    remark: str = ""
    run: str | None = None
    """The run folder, under the suite's."""
    seconds: float = 0.0
    digest: str = ""
    """Of the case's files and the settings. An entry stands for as long as these do not change."""

    @property
    def is_trouble(self) -> bool:
        return self.status not in (Status.MATCH, Status.SKIPPED)

    @property
    def word(self) -> str:
        """For a cell of the matrix."""
        return self.findings[0].kind if self.findings else self.status

    @property
    def lines(self) -> list[str]:
        return [each.summary for each in self.findings] + self.remark.splitlines()
