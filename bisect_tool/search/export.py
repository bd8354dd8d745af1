"""Torch against its own ONNX export: the step before any target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bisect_tool.compare.choices import STEPPING, only_reordered
from bisect_tool.compare.difference import compare
from bisect_tool.compare.metrics import all_metrics
from bisect_tool.compare.tolerance import DEFAULT_TOLERANCE, Tolerance
from bisect_tool.errors import SetupError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.journal import Journal
from bisect_tool.search.result import Answer, Experiment, Finding, Kind, Result, Support, Verdict

TOLERANCE = Tolerance(DEFAULT_TOLERANCE["fp32"])


def check_export(graph: Graph, feeds: Tensors, in_torch: Sequence[np.ndarray], journal: Journal) -> Result | None:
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
        journal.note(f"The export to ONNX gives torch's outputs{', in another order' if wrong else ''}.")
        return None
    experiments = [Experiment("export", Support.SUPPORTS, f"The export, in the reference, against torch: {wrong[0]}.")]
    if selects:
        text = "The model selects or compares, so a tie between torch and onnxruntime could do this too."
        experiments.append(Experiment("tie", Support.NOT_RUN, text))
    finding = Finding(
        Kind.EXPORT,
        (),
        "The ONNX export already gives other outputs than torch does.",
        proved=not selects,
        differences=tuple(wrong),
        experiments=tuple(experiments),
        meaning="The first step is at fault: torch's exporter, or onnxruntime. The target was not tried.",
        advice=("The export is in the run folder. Give it to bisect-model to check the second step alone.",),
    )
    return Result(Verdict.DIVERGES, findings=(finding,), outputs=outputs, steps=tuple(journal.steps))
