"""Further experiments on a wrong group, which can show a more exact kind than `operator` or `fusion`."""

import numpy as np

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import differs
from bisect_tool.graph.model import Node
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.reduce.classify import error_vector, nudged
from bisect_tool.search.reduce.shrink import shrunk
from bisect_tool.search.reduce.witnesses import ask_witnesses
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.survey.int8_rounding import is_beyond_rounding
from bisect_tool.thresholds import AS_FAR, LAST_BITS, MOST_REPEATS


def refine(culprit: Culprit) -> None:
    """Also shrinks the group's tensors."""
    prober, whole = culprit.prober, culprit.probe
    assert whole
    prober.journal.doing(f"Checking {named(culprit.nodes)} further")
    if prober.target.precision == "int8" and any(
        is_beyond_rounding(prober, whole.nodes, {}, name, value) for name, value in whole.wrong().items()
    ):
        culprit.add(Fact.BEYOND_INT8_ROUNDING)
    probe = culprit.probe = shrunk(prober, whole, lambda each: each.answer(culprit.threshold))
    if _is_unsteady(culprit, probe):
        return
    for experiment in (_try_first_call, _try_wider_type, _nudge_reference, ask_witnesses):
        if culprit.kind in (Kind.OPERATOR, Kind.FUSION):
            experiment(culprit, probe)


def _is_unsteady(culprit: Culprit, probe: Probe) -> bool:
    # A node that is wrong only now and then can be right each time that it is tried alone, and so pass for a fusion.
    counts = range(1, MOST_REPEATS + 1) if culprit.kind is Kind.FUSION else [2]
    repeats = [again for count in counts if not (again := culprit.prober.vary(probe, warmups=count)).failure]
    pairs = ((probe.actual[name], again.actual[name]) for again in repeats for name in again.actual)
    if not any(differs(*pair, probe.tolerance) for pair in pairs):
        return False
    right_once = any(again.answer(culprit.threshold) is Answer.GOOD for again in repeats)
    culprit.add(Fact.RIGHT_WHEN_REPEATED if right_once else Fact.GARBAGE_CHANGES_WHEN_REPEATED)
    return True


def _try_first_call(culprit: Culprit, probe: Probe) -> None:
    if culprit.prober.earlier and culprit.prober.vary(probe, earlier=()).answer(culprit.threshold) is Answer.GOOD:
        culprit.add(Fact.RIGHT_ON_FIRST_CALL)


def _try_wider_type(culprit: Culprit, probe: Probe) -> None:
    prober, wrong, expected = culprit.prober, probe.wrong(culprit.threshold), probe.expected
    target, answer = prober.target, Answer.UNTESTABLE
    if target.precision != target.widest:
        answer = prober.vary(probe, precision=target.widest).answer(culprit.threshold)
        prober.journal.record("reduce", f"{named(culprit.nodes)} alone in {target.widest}", answer)
    if answer is not Answer.UNTESTABLE:
        culprit.add(Fact.RIGHT_IN_WIDER_TYPE if answer is Answer.GOOD else Fact.WRONG_IN_WIDER_TYPE, name=target.widest)
    elif target.precision == "fp16" and all(_overflows(probe, name, culprit.threshold) for name in wrong):
        culprit.add(Fact.OVERFLOWS_FLOAT16)
    if all(expected[name].dtype == np.int64 and _is_in_32_bits(expected[name], wrong[name]) for name in wrong):
        culprit.add(Fact.WRAPS_TO_32_BITS)


def _is_in_32_bits(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Wrapped round, saturated, or the least value, which x86 gives for a float that is out of range."""
    wrapped, limits = expected.astype(np.int32), np.iinfo(np.int32)
    ways = wrapped, np.clip(expected, limits.min, limits.max), np.where(wrapped == expected, wrapped, limits.min)
    return any(np.array_equal(way, actual) for way in ways)


def _overflows(probe: Probe, name: str, threshold: float | None) -> bool:
    expected, actual = probe.expected[name], probe.actual[name]
    large = np.abs(expected) > np.finfo(np.float16).max
    limit = probe.tolerance.at(threshold)
    return expected.shape == actual.shape and not differs(expected, np.where(large, expected, actual), limit)


def _jumps(node: Node) -> bool:
    samples_nearest = node.attribute("mode", b"nearest" if node.op_type == "Resize" else b"") == b"nearest"
    return samples_nearest or node.op_type in STEPPING or node.op_type in ("Cast", "Mod")


def _nudge_reference(culprit: Culprit, probe: Probe) -> None:
    names = list(probe.wrong(culprit.threshold))
    if any(map(_jumps, probe.nodes)):
        return
    try:
        moved = run_reference(probe.model, nudged(probe.feeds, LAST_BITS), culprit.prober.graph.data_folder)
    except ReferenceFailure:
        return
    if all(side[name].shape == probe.expected[name].shape for side in (moved, probe.actual) for name in names):
        own, theirs = (np.linalg.norm(error_vector(names, probe.expected, side)) for side in (moved, probe.actual))
        if AS_FAR * theirs <= own < np.inf:
            culprit.add(Fact.REFERENCE_MOVES_AS_FAR)
