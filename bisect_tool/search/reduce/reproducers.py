"""For each finding, the smallest model that shows it, with what should and did come out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import differs
from bisect_tool.graph.slicing import Tensors, cut
from bisect_tool.reference.runtime import layered
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.explain.failures import at_stage, fails_like
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.probe import Probe, is_refused
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import substituted
from bisect_tool.search.reduce.fewer_weights import with_fewer_weights
from bisect_tool.search.reduce.nodes import grow
from bisect_tool.search.reduce.shrink import shrunk
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import Capability, Failure
from bisect_tool.thresholds import FEW_WEIGHTS, KEPT_SHARE_OF_ERROR, MOST_VARIANTS, UNMISTAKABLE_ERROR

FAINT = "The error is faint here, and grows in the whole model. bisect-model shows it with --tolerance {:.1g}."


@dataclass(frozen=True)
class Reproducer:
    """A model and inputs that show a finding."""

    model: onnx.ModelProto
    data_folder: Path | None
    feeds: Tensors
    expected: Tensors
    actual: Tensors
    failure: Failure | None
    threshold: float
    remark: str = ""
    usage: Mapping[str, object] = field(default_factory=dict)
    """How the script must call the model, if not once and at the size that it converts at."""


def reproducer_for(culprit: Culprit) -> Reproducer | None:
    prober, probe = culprit.prober, culprit.probe
    if not prober.can(Capability.CONVERTS) or culprit.has(Fact.ONLY_INT8_NOISE):
        return None  # No script could make the same conversion.
    if probe and probe.answer(culprit.threshold) is Answer.BAD:
        probe = _until_it_shows(culprit, probe)
    if probe and culprit.is_fault and culprit.kind is not Kind.NONDETERMINISTIC:
        probe = _with_few_weights(culprit, probe)
    if probe is None and culprit.kind is Kind.TIE:
        probe = _tie_with_its_noise(culprit)
        if probe is None and culprit.tie and culprit.tie.noise is not None:
            return _tie_on_the_targets_scores(culprit)
    if probe is None and culprit.kind in (Kind.DRIFT, Kind.TIE):
        probe = _up_to(culprit)
    if probe is None and culprit.kind in (Kind.DRIFT, Kind.TIE, Kind.UNEXPLAINED, Kind.NONDETERMINISTIC):
        probe = culprit.outermost.prober.baseline()
    if probe is None:
        return None
    faint = None if _shows(prober, probe) else culprit.threshold
    remark = FAINT.format(faint) if faint else ""
    first = probe.converted_at or prober.first_feeds(probe.model, probe.feeds)
    usage = {
        "CALLS": 2 if prober.earlier else 1,
        "CONVERTED_AT": [list(value.shape) for value in (first or {}).values()],
    }
    return Reproducer(
        probe.model,
        prober.graph.data_folder,
        probe.feeds,
        probe.expected,
        probe.actual,
        probe.failure,
        faint or prober.tolerance.relative,
        remark,
        usage,
    )


def _shows(prober: Prober, probe: Probe) -> bool:
    """Whether it diverges when it is judged as a model of its own."""
    return replace(probe, tolerance=prober.tolerance).answer() is Answer.BAD


def _until_it_shows(culprit: Culprit, probe: Probe) -> Probe:
    """A faint error, or one in values near zero, would pass. Then the nodes that magnify it belong in it too.

    The reference chooses them, with only this error put in, so that no other fault or noise can take its place.
    """
    prober, graph = culprit.prober, culprit.prober.graph
    if _shows(prober, probe) or not (culprit.nodes and culprit.seen):
        return probe
    after = graph.downstream(culprit.seen, set(graph.operators))[:MOST_VARIANTS]
    for nodes in ({*probe.nodes, *after[:count]} for count in range(1, len(after) + 1)):
        outputs = [name for name in graph.sinks(nodes) if name in prober.values]
        due = substituted(prober, nodes, outputs, culprit.seen)
        if due and any(differs(prober.values[name], due[name], prober.tolerance) for name in outputs):
            grown = prober.probe(nodes, outputs)
            prober.journal.record("reduce", f"{named(nodes)}, as a model of their own", grown.answer())
            if _shows(prober, grown):
                return shrunk(prober, grown, lambda each: Answer.of(not _shows(prober, each)))
            break
    return probe


def _with_few_weights(culprit: Culprit, probe: Probe) -> Probe:
    prober, failure = culprit.prober, probe.failure
    if failure:
        judge = at_stage(fails_like(prober.graph, failure), probe)
        return with_fewer_weights(prober, probe, judge, FEW_WEIGHTS) if is_refused(probe) else probe
    least = culprit.threshold or prober.tolerance.relative
    kept = max(least, min(KEPT_SHARE_OF_ERROR * probe.error, UNMISTAKABLE_ERROR))

    def as_wrong(each: Probe) -> Answer:
        return each.answer(kept) if each.failure or _shows(prober, each) >= _shows(prober, probe) else Answer.GOOD

    return with_fewer_weights(prober, probe, as_wrong, FEW_WEIGHTS)


def _tie_with_its_noise(culprit: Culprit) -> Probe | None:
    prober, choice = culprit.prober, choice_of(culprit.nodes[0])
    scope = set(prober.graph.upstream(culprit.nodes, set(prober.graph.operators)))

    def flips(probe: Probe) -> Answer:
        return Answer.UNTESTABLE if probe.failure else Answer.BAD if choice in probe.wrong() else Answer.GOOD

    nearest = sorted(scope)[-MOST_VARIANTS:]
    grown = grow(prober, prober.graph.upstream(culprit.nodes, set(nearest)), scope, flips, [choice], 0)
    return grown[1] if grown else None


def _tie_on_the_targets_scores(culprit: Culprit) -> Reproducer:
    """The noise builds up over the whole model. The node alone, on the scores that the target had, is far smaller."""
    prober, [node] = culprit.prober, culprit.nodes
    outputs = [name for name in node.writes if name in culprit.seen]
    part = cut(prober.graph, [node], outputs, layered(culprit.seen, prober.values))
    expected, actual = ({name: side[name] for name in outputs} for side in (prober.values, culprit.seen))
    remark = (
        "The inputs are those that the target computed in the whole model, and the expected outputs follow from "
        "the reference's. The node itself is right: this shows how little noise changes its choice."
    )
    return Reproducer(
        part.model, prober.graph.data_folder, part.feeds, expected, actual, None, prober.tolerance.relative, remark
    )


def _up_to(culprit: Culprit) -> Probe | None:
    """The model as far as the first tensor that is off."""
    prober = culprit.prober
    tensors = [name for name in culprit.seen if name in prober.graph.producer]
    if not tensors:
        return None
    nodes = prober.graph.upstream([prober.graph.producer[name] for name in tensors], set(prober.graph.operators))
    probe = prober.probe(nodes, prober.graph.sinks(nodes))
    return probe if probe.answer() is Answer.BAD else None
