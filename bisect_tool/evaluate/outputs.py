"""What a model's outputs mean, and whether two sets of them mean the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bisect_tool.compare.accuracy import classes_in
from bisect_tool.compare.difference import distance
from bisect_tool.compare.judge import Judge
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.evaluate import boxes
from bisect_tool.evaluate.result import Prediction, SampleResult
from bisect_tool.graph.slicing import Tensors
from bisect_tool.text import listed, quoted, shape_text

CLASSES, VALUES = "classes", "values"
KINDS = (CLASSES, *boxes.LAYOUTS, VALUES)


@dataclass(frozen=True)
class OutputReader:
    """Reads outputs as classes, boxes or plain values, and compares the two sides' readings."""

    kind: str
    output: str = ""
    classes: int | None = None
    top_k: int = 5
    least_score: float = 0.25
    judge: Judge = field(default_factory=lambda: Judge(Tolerance.of("fp32")))

    def compare(self, index: int, expected: Tensors, actual: Tensors) -> SampleResult:
        close = self.judge.worst(expected, actual).agrees
        sample = SampleResult(index, close, close, distance(expected, expected, actual, self.judge.tolerance))
        if self.kind == CLASSES:
            ours, theirs = self._ranked(expected), self._ranked(actual)
            agrees = bool(ours and theirs) and ours[0].label == theirs[0].label
            return replace(sample, agrees=agrees, reference=ours, target=theirs)
        if self.kind == VALUES:
            return sample
        sides = self._boxes(expected), self._boxes({name: actual[name] for name in expected})
        ours, theirs = map(self._detections, sides, boxes.matched(*sides))
        unmatched = sum(each.score for each in (*ours, *theirs) if not each.matched)
        agrees = all(each.matched for each in (*ours, *theirs))
        return replace(sample, agrees=agrees, gap=sample.gap if agrees else unmatched, reference=ours, target=theirs)

    def unanswered(self, index: int, expected: Tensors, failure: str) -> SampleResult:
        """For a sample that the target did not run on."""
        ours = self.compare(index, expected, expected).reference
        return SampleResult(
            index, False, reference=tuple(replace(each, matched=False) for each in ours), failure=failure
        )

    def _ranked(self, outputs: Tensors) -> tuple[Prediction, ...]:
        """Of equal scores the lower class comes first, as with argmax. NaN or another shape predicts nothing."""
        value = np.atleast_2d(outputs[self.output])
        scores = value.ravel() if value.size == self.classes else value[:1].ravel()
        if scores.size != self.classes or np.isnan(scores).any():
            return ()
        order = np.argsort(-scores.astype(np.float64), kind="stable")[: self.top_k]
        return tuple(map(Prediction, order.tolist(), np.nan_to_num(scores[order]).tolist()))

    def _boxes(self, outputs: Tensors) -> boxes.Boxes:
        found = boxes.decoded(self.kind, outputs)
        return boxes.chosen(np.zeros((0, 6)) if found is None else found, self.least_score, self.kind in boxes.RAW)

    def _detections(self, found: boxes.Boxes, paired: np.ndarray) -> tuple[Prediction, ...]:
        rows = zip(found.tolist(), paired.tolist(), strict=True)
        return tuple(
            Prediction(round(row[5]), row[4], tuple(row[:4]), twin) for row, twin in rows if row[4] >= self.least_score
        )


def reader_for(examples: Sequence[Tensors], asked: str | None, are_images: bool) -> OutputReader:
    """From the reference's outputs on a few samples."""
    first = examples[0]
    # An image fills a fixed batch with copies of itself. Another sample's rows are not one sample's classes.
    scores = [
        (name, count)
        for name, value in first.items()
        if (count := classes_in(value)) > 1
        and (are_images or value.size == count)
        and all(each[name].shape == value.shape for each in examples)
    ]
    classes = OutputReader(CLASSES, *scores[0]) if scores else None
    if asked is None:
        fitting = (kind for kind in boxes.LAYOUTS if all(boxes.looks_like(kind, each) for each in examples))
        kind = None if classes and len(first) == 1 else next(fitting, None)
        return OutputReader(kind) if kind else classes or OutputReader(VALUES)
    if asked == CLASSES and classes:
        return classes
    if asked == VALUES or (asked in boxes.LAYOUTS and boxes.decoded(asked, first) is not None):
        return OutputReader(asked)
    shapes = listed(f"{quoted(name)} {shape_text(value.shape)}" for name, value in first.items())
    raise UsageError(f"--read-as {quoted(asked)} does not fit the outputs, {shapes}. Expected {', '.join(KINDS)}.")
