"""Counts over the samples, in memory that does not grow with them."""

from collections import Counter
from dataclasses import dataclass, field, replace

from bisect_tool.evaluate.boxes import LAYOUTS
from bisect_tool.evaluate.outputs import OutputReader
from bisect_tool.evaluate.result import BoxCounts, Evaluation, SampleResult, TopK

MOST_SHOWN = 12
ENOUGH_OF_A_CLASS = 5


@dataclass
class Tally:
    """The running totals of an evaluation."""

    reader: OutputReader
    counts: Counter[str] = field(default_factory=Counter)
    ranks: Counter[tuple[int, int]] = field(default_factory=Counter)
    """Where the reference and the target rank the right class. Past the top k is all one rank."""
    picks: Counter[tuple[int, int]] = field(default_factory=Counter)
    """The label, and the reference's class."""
    worst: list[SampleResult] = field(default_factory=list)

    def add(self, sample: SampleResult) -> None:
        self.counts.update(
            samples=1,
            agreeing=int(sample.agrees),
            close=int(sample.close),
            failed=int(sample.failure is not None),
            reference=len(sample.reference),
            target=len(sample.target),
            missing=sum(not each.matched for each in sample.reference),
            extra=sum(not each.matched for each in sample.target),
        )
        if sample.label is not None:
            ours, theirs = (
                next((rank for rank, each in enumerate(side) if each.label == sample.label), self.reader.top_k)
                for side in (sample.reference, sample.target)
            )
            self.ranks[ours, theirs] += 1
            self.picks.update((sample.label, each.label) for each in sample.reference[:1])
        if not (sample.agrees and sample.close):
            self.worst.append(sample)
            self.worst.sort(key=lambda each: (each.failure is None, each.agrees, -each.gap, each.index))
            del self.worst[MOST_SHOWN:]

    def filled_in(self, evaluation: Evaluation) -> Evaluation:
        counts, notes = self.counts, [*self._doubts(), *evaluation.notes]
        top_k = tuple(map(self._top, range(1, self.reader.top_k + 1))) if self.ranks else ()
        boxes = None
        if self.reader.kind in LAYOUTS:
            boxes = BoxCounts(counts["reference"], counts["target"], counts["missing"], counts["extra"])
            if not boxes.reference:
                notes.append("The reference finds no box at all, so agreement says little. Try a lower --min-score.")
        return replace(
            evaluation,
            samples=counts["samples"],
            agreeing=counts["agreeing"],
            close=counts["close"],
            failed=counts["failed"],
            top_k=top_k,
            boxes=boxes,
            worst=tuple(self.worst),
            notes=tuple(notes),
        )

    def _doubts(self) -> list[str]:
        """Labels in another order than the model's give a low accuracy that looks like a measurement."""
        sizes = Counter[int]()
        for (label, _), count in self.picks.items():
            sizes[label] += count
        sizes = Counter({label: size for label, size in sizes.items() if size >= ENOUGH_OF_A_CLASS})
        swapped = sorted(
            pair for pair, count in self.picks.items() if pair[0] != pair[1] and 0 < sizes[pair[0]] < 2 * count
        )
        if len(swapped) >= max(2, len(sizes) / 5):
            return [
                f"The labels may not be in the model's order: the reference takes {len(swapped):,} classes mostly for "
                f"another, such as {swapped[0][0]} for {swapped[0][1]}. Check --labels, --mean and --scale."
            ]
        right = sum(count for (label, pick), count in self.picks.items() if label == pick)
        if right < self.picks.total() * min(2 / (self.reader.classes or 1) + 0.02, 0.6):
            return ["The reference itself does little better than chance. Check the labels, --mean and --scale."]
        return []

    def _top(self, k: int) -> TopK:
        right: Counter[tuple[bool, bool]] = Counter()
        for (ours, theirs), count in self.ranks.items():
            right[ours < k, theirs < k] += count
        return TopK.of(k, right.total(), right[True, True], right[True, False], right[False, True])
