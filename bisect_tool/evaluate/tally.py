"""Counts over the samples, in memory that does not grow with them."""

from collections import Counter
from dataclasses import dataclass, field, replace

from bisect_tool.evaluate.boxes import LAYOUTS
from bisect_tool.evaluate.reading import Reading
from bisect_tool.evaluate.result import BoxCounts, Evaluation, Judged, TopK

MOST_SHOWN = 12


@dataclass
class Tally:
    reading: Reading
    counts: Counter[str] = field(default_factory=Counter)
    ranks: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Where the reference and the target rank the right class. Past the top k is all one rank."""
    worst: list[Judged] = field(default_factory=list)

    def add(self, judged: Judged) -> None:
        self.counts.update(samples=1, agreeing=judged.agrees, close=judged.close, failed=judged.failure is not None)
        self.counts.update(
            reference=len(judged.reference),
            target=len(judged.target),
            missing=sum(not each.matched for each in judged.reference),
            extra=sum(not each.matched for each in judged.target),
        )
        if judged.label is not None:
            ours, theirs = (
                next((rank for rank, each in enumerate(side) if each.label == judged.label), self.reading.top_k)
                for side in (judged.reference, judged.target)
            )
            self.ranks[ours, theirs] += 1
        if not (judged.agrees and judged.close):
            self.worst.append(judged)
            self.worst.sort(key=lambda each: (each.failure is None, each.agrees, -each.gap, each.index))
            del self.worst[MOST_SHOWN:]

    def filled_in(self, evaluation: Evaluation) -> Evaluation:
        counts, notes = self.counts, list(evaluation.notes)
        top_k = tuple(map(self._top, range(1, self.reading.top_k + 1))) if self.ranks else ()
        boxes = None
        if self.reading.kind in LAYOUTS:
            boxes = BoxCounts(counts["reference"], counts["target"], counts["missing"], counts["extra"])
            if not boxes.reference:
                notes.append("The reference finds no box at all, so agreement says little. Try a lower --min-score.")
        classes = self.reading.classes
        if top_k and classes and top_k[0].reference < counts["samples"] * min(2 / classes + 0.02, 0.6):
            notes.append("The reference itself does little better than chance. Check the labels, --mean and --scale.")
        totals = {name: int(counts[name]) for name in ("samples", "agreeing", "close", "failed")}
        return replace(evaluation, **totals, top_k=top_k, boxes=boxes, worst=tuple(self.worst), notes=tuple(notes))  # type: ignore[arg-type]

    def _top(self, k: int) -> TopK:
        right: Counter[tuple[bool, bool]] = Counter()
        for (ours, theirs), count in self.ranks.items():
            right[ours < k, theirs < k] += count
        return TopK.of(k, right.total(), right[True, True], right[True, False], right[False, True])
