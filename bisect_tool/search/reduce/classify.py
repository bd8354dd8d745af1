"""The first experiments on a reduced group: is it a fair choice, rounding, one node or a fusion?"""

import numpy as np
import onnx

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import error_of
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure, layered
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import stepping_nodes
from bisect_tool.search.result import Answer
from bisect_tool.search.survey.replay import chose_fairly
from bisect_tool.thresholds import MOST_GROUP_NODES, NOISE_CHANGE


def classify(prober: Prober, probe: Probe, threshold: float) -> Culprit:
    """`probe` is a group that is wrong on right inputs, and from which no node can be dropped."""
    faint = threshold if probe.error <= prober.tolerance.relative else None
    differences = probe.differences(faint)
    culprit = Culprit(prober, probe.nodes, probe, faint, differences=differences, seen=probe.actual)
    culprit.add(Fact.WRONG_ALONE, difference=max(differences, key=lambda difference: difference.error))
    if _only_chose_otherwise(prober, probe):
        culprit.add(Fact.BREAKS_TIES_OTHERWISE)
    elif len(probe.nodes) > 1:
        _take_apart(culprit, threshold)
    return culprit


def _only_chose_otherwise(prober: Prober, probe: Probe) -> bool:
    steps = {choice_of(node): node for node in stepping_nodes(prober, probe.nodes)}
    wrong = probe.wrong()
    exact = len(probe.nodes) == 1
    moved = [name for name in wrong if name in steps]
    # An unsorted TopK's values move with its indices.
    excused = {
        name for each in moved for name in (steps[each].writes if steps[each].attribute("sorted") == 0 else [each])
    }
    return (
        excused.issuperset(wrong)
        and bool(moved)
        and all(
            chose_fairly(prober, steps[name], prober.values, prober.values[name], wrong[name], exact) for name in moved
        )
    )


def _take_apart(culprit: Culprit, threshold: float) -> None:
    """Convert the nodes one by one, each fed by the one before. What is right so and wrong together is a fusion."""
    prober, group = culprit.prober, culprit.probe
    assert group
    if len(group.nodes) > MOST_GROUP_NODES:
        culprit.add(Fact.WRONG_APART_TOO)
        return
    passed_on: dict[str, np.ndarray] = {}
    untestable = []
    for node in group.nodes:
        prober.journal.doing(f"Converting {named([node])} alone")
        single = _alone_on(prober, node, passed_on)
        prober.journal.record(
            "reduce", f"{named([node])} alone", single.answer(threshold) if single else Answer.UNTESTABLE
        )
        if single is None or single.failure:
            untestable.append(node)
            passed_on |= dict(prober.reference.rerun([node], passed_on, tolerant=True))
        else:
            passed_on |= single.actual
    ends = layered(passed_on, prober.values)
    if max(error_of(prober.values[name], ends[name], group.tolerance) for name in group.wrong(threshold)) > threshold:
        culprit.add(Fact.WRONG_APART_TOO)
        return
    if len(untestable) == 1:
        answer = _before_a_negation(prober, untestable[0], threshold)
        if answer is Answer.BAD:
            culprit.nodes, culprit.evidence = (untestable[0],), [Evidence(Fact.WRONG_BEFORE_NEG, group.nodes)]
            return
        untestable = [] if answer is Answer.GOOD else untestable
    if len(untestable) < len(group.nodes):
        culprit.add(Fact.RIGHT_APART, count=len(group.nodes) - len(untestable), total=len(group.nodes))
    if untestable:
        culprit.add(Fact.NOT_TRIED_APART, nodes=tuple(untestable))


def _before_a_negation(prober: Prober, node: Node, threshold: float) -> Answer:
    """A converter that drops a node leaves nothing to run when that node is alone. Any neighbour shows the drop."""
    alone = prober.alone([node])
    if not alone.expected or any(value.dtype.kind not in "fi" for value in alone.expected.values()):
        return Answer.UNTESTABLE
    model = onnx.ModelProto()
    model.CopyFrom(alone.model)
    for output in model.graph.output:
        negated = f"{output.name}_negated__"
        model.graph.node.append(onnx.helper.make_node("Neg", [output.name], [negated], negated))
        output.name = negated
    try:
        answer = prober.vary(alone, model).answer(threshold)
    except ReferenceFailure:
        return Answer.UNTESTABLE
    prober.journal.record("reduce", f"{named([node])} with only a Neg after it", answer)
    return answer


def _alone_on(prober: Prober, node: Node, passed_on: Tensors) -> Probe | None:
    inputs = {name: passed_on[name].astype(prober.values[name].dtype) for name in node.reads if name in passed_on}
    try:
        return prober.alone_on(node, inputs)
    except ReferenceFailure:
        return None


def is_rounding_noise(culprit: Culprit) -> bool:
    """Rounding errors change wholly when the inputs move in their last bits. A wrong formula's error stays."""
    prober, probe = culprit.prober, culprit.probe
    assert probe
    names = list(probe.wrong(culprit.threshold))
    if not (moved := on_nudged_inputs(prober, probe, names)):
        return False
    noise = error_changes(names, probe, moved)
    prober.journal.record("reduce", f"{named(probe.nodes)} on nudged inputs", Answer.of(noise))
    if not noise:
        culprit.add(Fact.ERROR_STAYS_WHEN_NUDGED)
    return noise


def on_nudged_inputs(prober: Prober, probe: Probe, names: list[str]) -> Probe | None:
    """None unless the errors of these outputs can then be compared."""
    try:
        moved = prober.vary(probe, feeds=nudged(probe.feeds, 2 * prober.rounding))
    except ReferenceFailure:
        return None
    if moved.failure or any(each.actual[n].shape != probe.expected[n].shape for each in (probe, moved) for n in names):
        return None
    return moved


def error_changes(names: list[str], probe: Probe, moved: Probe) -> bool:
    return changes_wholly(*(error_vector(names, each.expected, each.actual) for each in (probe, moved)))


def changes_wholly(first: np.ndarray, second: np.ndarray) -> bool:
    """Where the model itself rounds, as in a cast to float16, a nudge moves a few values far and leaves the rest."""
    first, second = np.nan_to_num(first), np.nan_to_num(second)
    change, size = np.abs(first - second), np.linalg.norm(first)
    changed = first[change > NOISE_CHANGE * np.abs(first)]
    return bool(np.linalg.norm(change) > NOISE_CHANGE * size and np.linalg.norm(changed) >= NOISE_CHANGE * size)


def error_vector(names: list[str], expected: Tensors, actual: Tensors) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.subtract(actual[name], expected[name], dtype=np.float64).ravel() for name in names])


def nudged(feeds: Tensors, by: float) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(value * random.uniform(1 - by, 1 + by, value.shape), value.dtype)
        if value.dtype.kind == "f"
        else value
        for name, value in feeds.items()
    }
