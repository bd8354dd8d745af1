"""What kind of fault a reduced group shows."""

import numpy as np
import onnx

from bisect_tool.compare.choices import STEPPING, choice_of
from bisect_tool.compare.difference import differs, error_of
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors, cut
from bisect_tool.reference.runtime import ReferenceFailure, layered, run_reference
from bisect_tool.reference.witnesses import NoOpinion, third_opinion
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.replay import chose_fairly
from bisect_tool.search.result import Answer, Cause, Kind
from bisect_tool.search.rounds import stepping_nodes
from bisect_tool.search.shrink import shrunk

MOST_GROUP_NODES = 48
MOST_REPEATS = 4


def classify(prober: Prober, probe: Probe, threshold: float) -> Culprit:
    """`probe` is a group that is wrong on right inputs, and from which no node can be dropped.

    A culprit of kind `tie` or `drift` means that the group is innocent, and only shows the target's noise.
    """
    faint = threshold if probe.error <= prober.tolerance.relative else None
    differences = probe.differences(faint)
    culprit = Culprit(Kind.OPERATOR, prober, probe.nodes, probe, faint, differences=differences, seen=probe.actual)
    worst = max(differences, key=lambda difference: difference.error)
    culprit.supported("alone", f"Converted alone and given the reference's inputs, it is still wrong: {worst}.")
    if _only_chose_otherwise(prober, probe):
        culprit.kind = Kind.TIE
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
        culprit.kind = Kind.DRIFT
        return
    passed_on: dict[str, np.ndarray] = {}
    untestable = []
    for node in group.nodes:
        prober.journal.doing(f"Converting {named([node])} alone")
        single = _alone_on(prober, group, node, passed_on)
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
        culprit.kind = Kind.DRIFT
        return
    if len(untestable) == 1:
        answer = _before_a_negation(prober, untestable[0], threshold)
        if answer is Answer.BAD:
            culprit.nodes, culprit.experiments = (untestable[0],), []
            culprit.supported("together", f"Given the reference's inputs, {named(group.nodes)} are still wrong.")
            culprit.supported("apart", "The others are right alone. It fails alone, and is wrong before a plain Neg.")
            return
        untestable = [] if answer is Answer.GOOD else untestable
    culprit.kind = Kind.FUSION
    culprit.untried = tuple(untestable)
    if not untestable:
        culprit.supported("apart", "Converted one node at a time, the same nodes give the right result.")
        return
    if len(untestable) < len(group.nodes):
        culprit.supported("apart", "Those that can be converted alone are right alone.")
    culprit.not_run("apart", f"{named(untestable)} cannot be converted alone, so the reference stood in.")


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


def _alone_on(prober: Prober, group: Probe, node: Node, passed_on: Tensors) -> Probe | None:
    outputs = [name for name in prober.graph.used_outputs(node) if name in prober.values]
    inputs = {name: passed_on[name].astype(prober.values[name].dtype) for name in node.reads if name in passed_on}
    part = cut(prober.graph, [node], outputs, layered(inputs, prober.values), prober.dynamic_shapes)
    try:
        return prober.vary(group, part.model, part.feeds)
    except ReferenceFailure:
        return None


def is_rounding_noise(culprit: Culprit) -> bool:
    """Rounding errors change wholly when the inputs move in their last bits. A wrong formula's error stays."""
    prober, probe = culprit.prober, culprit.probe
    assert probe
    names = list(probe.wrong(culprit.threshold))
    try:
        nudged = prober.vary(probe, feeds=_nudged(probe.feeds, 2 * prober.rounding))
    except ReferenceFailure:
        return False
    if nudged.failure or any(nudged.actual[name].shape != probe.expected[name].shape for name in names):
        return False
    first, second = (np.nan_to_num(_errors(names, each.expected, each.actual)) for each in (probe, nudged))
    noise = bool(np.linalg.norm(first - second) > 0.5 * np.linalg.norm(first))
    prober.journal.record(
        "reduce", f"{named(probe.nodes)} on nudged inputs: the error {'changes' if noise else 'stays'}"
    )
    if not noise:
        culprit.supported("nudge", "With the inputs nudged in their last bits the error stays, so it is not rounding.")
    return noise


def refine(culprit: Culprit) -> None:
    """Shrink a wrong group's tensors, and see whether a more exact kind than `operator` or `fusion` fits."""
    prober = culprit.prober
    assert culprit.probe
    prober.journal.doing(f"Checking {named(culprit.nodes)} further")
    probe = culprit.probe = shrunk(prober, culprit.probe, lambda each: each.answer(culprit.threshold))
    if _is_unsteady(culprit, probe) or _is_narrow_type(culprit, probe) or _is_ill_conditioned(culprit, probe):
        return
    if culprit.kind is Kind.OPERATOR:
        _ask_third_opinion(culprit, probe)


def _is_unsteady(culprit: Culprit, probe: Probe) -> bool:
    # A node that is wrong only now and then can be right each time that it is tried alone, and so pass for a fusion.
    counts = range(1, MOST_REPEATS + 1) if culprit.kind is Kind.FUSION else [2]
    repeats = [again for count in counts if not (again := culprit.prober.vary(probe, warmups=count)).failure]
    if not any(
        differs(probe.actual[name], again.actual[name], probe.tolerance) for again in repeats for name in again.actual
    ):
        return False
    if any(again.answer(culprit.threshold) is Answer.GOOD for again in repeats):
        culprit.kind = Kind.NONDETERMINISTIC
        culprit.supported("repeat", "Run again on the same inputs, the same converted model gave the right result.")
    else:
        culprit.causes.append(
            Cause("pattern", "The wrong values change from run to run, as uninitialised memory does.")
        )
    return True


def _is_narrow_type(culprit: Culprit, probe: Probe) -> bool:
    prober, wrong = culprit.prober, probe.wrong(culprit.threshold)
    if prober.target.precision != "fp32":
        answer = prober.vary(probe, precision="fp32").answer(culprit.threshold)
        prober.journal.record("reduce", f"{named(culprit.nodes)} alone in fp32", answer)
        if answer is Answer.GOOD:
            culprit.kind = Kind.PRECISION
            culprit.supported("fp32", "Converted in fp32, it is right.")
            return True
        if answer is Answer.BAD:
            culprit.supported("fp32", "It is wrong in fp32 too.")
        elif prober.target.precision == "fp16" and all(_overflows(probe, name, culprit.threshold) for name in wrong):
            culprit.kind = Kind.PRECISION  # A target with no fp32 to compare with.
            culprit.supported("fp32", "It is wrong only where the right value is too large for float16.")
    expected = probe.expected
    if all(expected[n].dtype == np.int64 and np.array_equal(expected[n].astype(np.int32), wrong[n]) for n in wrong):
        culprit.kind = Kind.PRECISION
    return culprit.kind is Kind.PRECISION


def _overflows(probe: Probe, name: str, threshold: float | None) -> bool:
    expected, actual = probe.expected[name], probe.actual[name]
    large = np.abs(expected) > np.finfo(np.float16).max
    limit = probe.tolerance if threshold is None else probe.tolerance.at(threshold)
    return expected.shape == actual.shape and not differs(expected, np.where(large, expected, actual), limit)


def _jumps(node: Node) -> bool:
    samples_nearest = node.attribute("mode", b"nearest" if node.op_type == "Resize" else b"") == b"nearest"
    return samples_nearest or node.op_type in STEPPING or node.op_type in ("Cast", "Mod")


def _is_ill_conditioned(culprit: Culprit, probe: Probe) -> bool:
    names = list(probe.wrong(culprit.threshold))
    if any(map(_jumps, probe.nodes)):
        return False
    try:
        moved = run_reference(probe.model, _nudged(probe.feeds, 4e-7), culprit.prober.graph.data_folder)
    except ReferenceFailure:
        return False
    if any(side[name].shape != probe.expected[name].shape for side in (moved, probe.actual) for name in names):
        return False
    own, theirs = (np.linalg.norm(_errors(names, probe.expected, side)) for side in (moved, probe.actual))
    if not theirs / 3 <= own < np.inf:
        return False
    culprit.kind = Kind.PRECISION
    culprit.supported("nudge", "With the inputs nudged in their last bits, the reference's own result moves as far.")
    return True


def _ask_third_opinion(culprit: Culprit, probe: Probe) -> None:
    if culprit.prober.graph.has_body(culprit.nodes[0]):
        return
    try:
        opinion = third_opinion(probe.model, probe.feeds)
    except NoOpinion as reason:
        culprit.not_run("third opinion", f"onnx.reference was not asked for a third opinion: {reason}.")
        return
    limit = probe.tolerance.at(culprit.threshold or probe.tolerance.relative)
    with_reference, with_target = (
        not any(differs(opinion[name], side[name], limit) for name in probe.errors)
        for side in (probe.expected, probe.actual)
    )
    if with_reference:
        culprit.supported("third opinion", "onnx.reference agrees with the reference.")
    elif with_target:
        culprit.kind = Kind.REFERENCE
        culprit.supported("third opinion", "onnx.reference agrees with the target, against onnxruntime.")
    else:
        culprit.unsettled("third opinion", "onnx.reference gives a third result, so the operator may be ill-defined.")


def _errors(names: list[str], expected: Tensors, actual: Tensors) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.concatenate([np.subtract(actual[name], expected[name], dtype=np.float64).ravel() for name in names])


def _nudged(feeds: Tensors, by: float) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        name: np.asarray(value * random.uniform(1 - by, 1 + by, value.shape), value.dtype)
        if value.dtype.kind == "f"
        else value
        for name, value in feeds.items()
    }
