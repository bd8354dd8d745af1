"""Reasons why these inputs may have tested less than it seems."""

from collections.abc import Iterator

import numpy as np

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.search.checks.goals import SQUASHING
from bisect_tool.text import listed, quoted
from bisect_tool.thresholds import ENOUGH_ROWS, SATURATED


def cautions(graph: Graph, outputs: Tensors, tolerance: Tolerance, has_sought: bool = False) -> Iterator[str]:
    """If it `has_sought` other inputs, the branches that those leave out are told with them."""
    squashes = any(node.op_type in SQUASHING for node in graph.nodes)
    flaws: dict[str, list[str]] = {}
    for name, value in outputs.items():
        if flaw := _flaw(value, squashes, tolerance):
            flaws.setdefault(flaw, []).append(quoted(name))
    for flaw, names in flaws.items():
        yield f"On these inputs the reference's {listed(names, 3)} {flaw}, which can hide a fault."
    if branches := [quoted(node.label) for node in graph.nodes if node.op_type == "If" and not has_sought]:
        yield f"These inputs take one branch of {listed(branches, 3)}. The other's results were not checked."


def _flaw(value: np.ndarray, squashes: bool, tolerance: Tolerance) -> str | None:
    if value.size == 0:
        return "is empty"
    if value.dtype.kind != "f":
        return None
    if not np.isfinite(value).all():
        return "holds NaN or Inf"
    magnitude = np.atleast_1d(np.abs(value))
    if magnitude.max() < tolerance.floor / 10:
        return "is nearly zero throughout"
    rows = magnitude.reshape(-1, magnitude.shape[-1])
    at_one = np.abs(rows - 1) < SATURATED
    whole = at_one.any() and (at_one | (rows < SATURATED)).mean() > 0.999 and at_one.any(axis=1).mean() > 0.9
    one_column = len(rows) >= ENOUGH_ROWS and at_one.all(axis=0).any()
    return "is saturated" if squashes and (whole or one_column) else None
