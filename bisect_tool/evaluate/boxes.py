"""A detector's outputs as boxes, and two sets of boxes matched by overlap."""

from collections.abc import Callable

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.thresholds import LEAST_OVERLAP, MOST_BOXES, MOST_CANDIDATES, NEAR_THRESHOLD, SUPPRESSED_OVERLAP

Boxes = np.ndarray
"""Rows of x1, y1, x2, y2, score, class."""


def _table(outputs: Tensors) -> np.ndarray:
    first = next(iter(outputs.values()))
    if first.ndim not in (2, 3):
        raise ValueError("no table")
    return (first[0] if first.ndim == 3 else first).astype(np.float64)


def _corners(outputs: Tensors) -> Boxes:
    rows = _table(outputs)
    return np.pad(rows, [(0, 0), (0, 1)]) if rows.shape[1] == 5 else rows


def _paddle(outputs: Tensors) -> Boxes:
    rows = _table(outputs)
    return np.column_stack([rows[:, 2:], rows[:, 1], rows[:, 0]])


def _from_centres(boxes: np.ndarray, scores: np.ndarray) -> Boxes:
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.column_stack([centres - halves, centres + halves, scores.max(axis=1), scores.argmax(axis=1)])


def _yolov5(outputs: Tensors) -> Boxes:
    rows = _table(outputs)
    return _from_centres(rows[:, :4], rows[:, 4:5] * rows[:, 5:])


def _yolov8(outputs: Tensors) -> Boxes:
    rows = _table(outputs).T
    return _from_centres(rows[:, :4], rows[:, 4:])


def _separate(outputs: Tensors) -> Boxes:
    """Scores are the float output with `score` in its name, or else the first. Classes are the next."""
    [name] = [name for name, value in outputs.items() if value.ndim > 1 and value.shape[-1] == 4][:1]
    boxes = outputs[name].reshape(-1, 4)
    others = [each for each, value in outputs.items() if each != name and value.size == len(boxes)]
    others.sort(key=lambda each: ("score" not in each.lower(), outputs[each].dtype.kind != "f"))
    classes = outputs[others[1]].ravel() if others[1:] else np.zeros(len(boxes))
    return np.column_stack([boxes, outputs[others[0]].ravel(), classes]).astype(np.float64)


LAYOUTS: dict[str, Callable[[Tensors], Boxes]] = {
    "separate": _separate,
    "corners": _corners,
    "paddle": _paddle,
    "yolov8": _yolov8,
    "yolov5": _yolov5,
}
RAW = ("yolov5", "yolov8")


def decoded(layout: str, outputs: Tensors) -> Boxes | None:
    """None if the outputs do not have that layout's shape."""
    try:
        with np.errstate(all="ignore"):
            boxes = LAYOUTS[layout](outputs)
    except (ValueError, IndexError):
        return None
    return boxes if boxes.shape[1] == 6 else None


def looks_like(layout: str, outputs: Tensors) -> bool:
    """By the values too: scores from 0 to 1, whole classes, and for a raw head many anchors, in pixels."""
    if (boxes := decoded(layout, outputs)) is None:
        return False
    scores, classes = boxes[:, 4], boxes[:, 5]
    if not (np.all((scores >= 0) & (scores <= 1)) and np.array_equal(classes, classes.round())):
        return False
    if layout not in RAW:
        return True
    rows = _table(outputs).T if layout == "yolov8" else _table(outputs)
    return bool(len(rows) > rows.shape[1] and rows[:, 2:].min() >= 0 and rows[:, :4].max() > 2)


def chosen(boxes: Boxes, least_score: float, suppress: bool) -> Boxes:
    """The best first, down to a little under `least_score`."""
    boxes = boxes[np.isfinite(boxes).all(axis=1) & (boxes[:, 4] >= least_score * NEAR_THRESHOLD)]
    boxes = boxes[np.lexsort((*boxes.T[[5, 3, 2, 1, 0]], -boxes[:, 4]))][:MOST_CANDIDATES]
    boxes[:, :4] = np.sort(boxes[:, :4].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    if not suppress:
        return boxes
    kept: list[np.ndarray] = []
    while len(boxes) and len(kept) < MOST_BOXES:
        kept.append(boxes[0])
        boxes = boxes[1:][_overlaps(boxes[:1], boxes[1:])[0] < SUPPRESSED_OVERLAP]
    return np.array(kept).reshape(-1, 6)


def matched(first: Boxes, second: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """For each box of each, whether it has a twin in the other. The largest overlaps pair first."""
    overlaps = _overlaps(first, second)
    paired = np.zeros(len(first), bool), np.zeros(len(second), bool)
    rows, columns = np.nonzero(overlaps >= LEAST_OVERLAP)
    for at in np.argsort(-overlaps[rows, columns], kind="stable"):
        if not (paired[0][rows[at]] or paired[1][columns[at]]):
            paired[0][rows[at]] = paired[1][columns[at]] = True
    return paired


def _overlaps(first: Boxes, second: Boxes) -> np.ndarray:
    """Intersection over union, and 0 across classes. A sliver is added, so that a flat box still equals itself."""
    a, b = first[:, None], second[None]

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.maximum(high - low + 1e-3, 0).prod(axis=-1)

    both = area(np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:4], b[..., 2:4]))
    return both / (area(a[..., :2], a[..., 2:4]) + area(b[..., :2], b[..., 2:4]) - both) * (a[..., 5] == b[..., 5])
