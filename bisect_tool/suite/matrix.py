"""A suite's entries, by case and target, set against the baseline. The terminal, the page and JUnit all show this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisect_tool.search.result import Kind
from bisect_tool.suite.baseline import KnownFinding, known_findings_of
from bisect_tool.suite.result import Entry, Status
from bisect_tool.text import counted

WORDS = (Status.MATCH, *Kind, Status.INCONCLUSIVE, Status.SKIPPED)


@dataclass(frozen=True)
class Matrix:
    """The result of `suite`: its `verdict`, its `entries`, and those of them that are `new`."""

    entries: Sequence[Entry]
    targets: Sequence[str]
    baseline: frozenset[KnownFinding] | None = None
    pending: int = 0
    """How many entries a stopped suite lacks."""
    folder: Path = Path()

    def is_new(self, entry: Entry) -> bool:
        return not known_findings_of(entry) <= (self.baseline or frozenset())

    def label(self, entry: Entry) -> str:
        return f"{entry.word} (known)" if entry.is_trouble and not self.is_new(entry) else entry.word

    def tone(self, entry: Entry) -> str:
        if entry.status is Status.MATCH or not self.is_new(entry):
            return "green" if entry.status is Status.MATCH else "dim"
        return "yellow" if entry.status is Status.INCONCLUSIVE else "red"

    @cached_property
    def new(self) -> list[Entry]:
        return [each for row in self.rows.values() for each in row if each and self.is_new(each)]

    @cached_property
    def gone(self) -> list[KnownFinding]:
        """Known findings of cases that ran, which did not occur."""
        unjudged = (Status.SKIPPED, Status.INCONCLUSIVE)
        found = {
            (each.case, each.target): known_findings_of(each) for each in self.entries if each.status not in unjudged
        }
        return sorted(each for each in self.baseline or () if each not in found.get((each.case, each.target), [each]))

    @cached_property
    def rows(self) -> dict[str, list[Entry | None]]:
        """Cases with something new come first, then those with something known, and skipped ones last."""
        rows: dict[str, list[Entry | None]] = {}
        for entry in self.entries:
            rows.setdefault(entry.case, [None] * len(self.targets))[self.targets.index(entry.target)] = entry

        def rank(case: str) -> tuple[tuple[bool, ...], str]:
            cells = filter(None, rows[case])
            return min(
                (not self.is_new(each), not each.is_trouble, each.status is Status.SKIPPED) for each in cells
            ), case

        return {case: rows[case] for case in sorted(rows, key=rank)}

    @cached_property
    def totals(self) -> dict[str, list[int]]:
        """For each word, how many cases it describes on each target."""
        counts = Counter((each.word, each.target) for each in self.entries)
        table = {str(word): [counts[word, target] for target in self.targets] for word in WORDS}
        return {word: row for word, row in table.items() if any(row)}

    @property
    def verdict(self) -> str:
        if any(each.status is not Status.INCONCLUSIVE for each in self.new):
            return "fails"
        compared = any(each.status is not Status.SKIPPED for each in self.entries)
        return "passes" if compared and not self.new and not self.pending else "inconclusive"

    @property
    def headline(self) -> str:
        counts = Counter("known" if each.is_trouble and not self.is_new(each) else each.status for each in self.entries)
        fresh = "" if self.baseline is None else "new "
        parts = (
            (counts[Status.MATCH], "matching"),
            (counts[Status.DIVERGES], f"{fresh}diverging"),
            (counts[Status.FAILS], f"{fresh}failing"),
            (counts["known"], "known"),
            (counts[Status.INCONCLUSIVE], "inconclusive"),
            (counts[Status.SKIPPED], "skipped"),
            (self.pending, "not run yet"),
        )
        size = f"{counted(len(self.rows), 'case')} on {counted(len(self.targets), 'target')}"
        return f"{size}: {', '.join(f'{count:,} {word}' for count, word in parts if count)}"
