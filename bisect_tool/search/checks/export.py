"""Torch against its own ONNX export: the step before any target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import Difference, compare
from bisect_tool.compare.metrics import all_metrics
from bisect_tool.compare.rows import only_reordered
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import SetupError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.journal import Journal
from bisect_tool.search.result import Answer
from bisect_tool.thresholds import DEFAULT_TOLERANCE

TOLERANCE = Tolerance(DEFAULT_TOLERANCE["fp32"])


@dataclass(frozen=True)
class ExportFault:
    """Evidence against the export as a whole, since torch has no nodes to compare with."""

    evidence: tuple[Evidence, ...]
    outputs: tuple[Difference, ...]


def check_export(graph: Graph, feeds: Tensors, in_torch: Sequence[np.ndarray], journal: Journal) -> ExportFault | None:
    """None if the export is right, and the search can go on to the target."""
    exported = run_reference(graph.model, feeds, graph.data_folder)
    if len(in_torch) != len(exported):
        raise SetupError(
            f"Torch gives {len(in_torch)} tensors and its export {len(exported)}, so they cannot be paired."
        )
    pairs = dict(zip(exported, zip(in_torch, exported.values(), strict=True), strict=True))
    outputs = tuple(
        replace(compare(name, *pair, TOLERANCE), metrics=all_metrics(*pair)) for name, pair in pairs.items()
    )
    wrong = [each for each in outputs if each.differs]
    selects = any(node.op_type in STEPPING for node in graph.nodes)
    is_right = not wrong or (selects and all(only_reordered(*pairs[each.tensor], TOLERANCE) for each in wrong))
    journal.record("export", "torch against its ONNX export", Answer.GOOD if is_right else Answer.BAD)
    if is_right:
        journal.note(Evidence(Fact.EXPORT_AGREES, reordered=bool(wrong)))
        return None
    return ExportFault(
        (Evidence(Fact.EXPORT_DIFFERS, difference=wrong[0]), *[Evidence(Fact.EXPORT_MAY_TIE)] * selects), outputs
    )
