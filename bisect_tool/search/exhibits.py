"""For each finding, the smallest model that shows it, with what should and did come out."""

from dataclasses import dataclass
from pathlib import Path

import onnx

from bisect_tool.compare.choices import choice_of
from bisect_tool.graph.slicing import Tensors, cut
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.lab import Probe
from bisect_tool.search.reduce import grow
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import Failure
from bisect_tool.targets.reference import layered

TIE_NEIGHBOURHOOD = 8


@dataclass(frozen=True)
class Exhibit:
    model: onnx.ModelProto
    data_folder: Path | None
    feeds: Tensors
    expected: Tensors
    actual: Tensors
    failure: Failure | None
    threshold: float
    remark: str = ""


def exhibit_of(culprit: Culprit, baseline: Probe) -> Exhibit | None:
    lab = culprit.lab
    probe = culprit.probe
    if probe is None and culprit.kind is Kind.TIE:
        probe = _tie_with_its_noise(culprit)
        if probe is None and culprit.tie and culprit.tie.noise is not None:
            return _tie_on_the_targets_scores(culprit)
    if probe is None and culprit.kind in (Kind.DRIFT, Kind.TIE):
        probe = _up_to(culprit)
    if probe is None and culprit.kind in (Kind.DRIFT, Kind.TIE, Kind.UNEXPLAINED, Kind.NONDETERMINISTIC):
        probe = baseline
    if probe is None:
        return None
    threshold = culprit.threshold or lab.tolerance.relative
    return Exhibit(
        probe.model, lab.graph.data_folder, probe.feeds, probe.expected, probe.actual, probe.failure, threshold
    )


def _tie_with_its_noise(culprit: Culprit) -> Probe | None:
    lab, choice = culprit.lab, choice_of(culprit.nodes[0])
    scope = set(lab.graph.upstream(culprit.nodes, set(lab.graph.operators)))

    def flips(probe: Probe) -> Answer:
        return Answer.UNTESTABLE if probe.failure else Answer.BAD if choice in probe.wrong() else Answer.GOOD

    nearest = sorted(scope)[-TIE_NEIGHBOURHOOD:]
    grown = grow(lab, lab.graph.upstream(culprit.nodes, set(nearest)), scope, flips, [choice], 0)
    return grown[1] if grown else None


def _tie_on_the_targets_scores(culprit: Culprit) -> Exhibit:
    """The noise builds up over the whole model. The node alone, on the scores that the target had, is far smaller."""
    lab, [node] = culprit.lab, culprit.nodes
    outputs = [name for name in node.writes if name in culprit.seen]
    part = cut(lab.graph, [node], outputs, layered(culprit.seen, lab.values))
    expected, actual = ({name: side[name] for name in outputs} for side in (lab.values, culprit.seen))
    remark = (
        "The inputs are those that the target computed in the whole model, and the expected outputs follow from "
        "the reference's. The node itself is right: this shows how little noise changes its choice."
    )
    return Exhibit(
        part.model, lab.graph.data_folder, part.feeds, expected, actual, None, lab.tolerance.relative, remark
    )


def _up_to(culprit: Culprit) -> Probe | None:
    """The model as far as the first tensor that is off."""
    lab = culprit.lab
    tensors = [name for name in culprit.seen if name in lab.graph.producer]
    if not tensors:
        return None
    nodes = lab.graph.upstream([lab.graph.producer[name] for name in tensors], set(lab.graph.operators))
    probe = lab.probe(nodes, lab.graph.sinks(nodes))
    return probe if probe.answer() is Answer.BAD else None
