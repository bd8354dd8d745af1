"""How far the target is off at an edge, beyond what rounding and ties account for."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.choices import RANKING, choice_of, is_fair, is_stepping
from bisect_tool.compare.judge import LARGEST_ERROR, Judge
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.rewrite.ranges.operators import GROWS_FAST
from bisect_tool.search.operators.alone import Alone
from bisect_tool.search.operators.edges import Edge, session_of
from bisect_tool.search.operators.roles import MAKING_INF, SUMMING, Role
from bisect_tool.thresholds import (
    AS_FAR,
    AS_GOOD_AS_INF,
    EDGE_SCALE,
    LAST_BITS,
    LEAST_OUTPUT_SCALE,
    RANDOM_NUDGES,
    ROUNDING,
)


@dataclass(frozen=True)
class Compared:
    """An edge's outputs, where each value of the target's that is as good as the reference's is replaced by that."""

    expected: Tensors
    actual: Tensors
    tolerance: Tolerance
    loses_inf: bool = False
    """Some were replaced only because they would show in the model's outputs, where run.py refuses them."""

    @property
    def error(self) -> float:
        """Infinite for another shape or integer, a missing output, and a NaN or Inf out of place."""
        judgements = Judge(self.tolerance).each(self.expected, self.actual).values()
        errors = (each.error if each.agrees or each.measure == LARGEST_ERROR else math.inf for each in judgements)
        return max(errors, default=0.0)


def compared(alone: Alone, edge: Edge, actual: Tensors, limit: float) -> Compared:
    """Each edge has its own scale, so that large values hide no small ones."""
    floats = [value[np.isfinite(value)] for value in edge.feeds.values() if value.dtype.kind == "f"]
    peak = max((float(np.abs(value).max(initial=0)) for value in floats), default=1.0)
    tolerance = Tolerance(limit, max(EDGE_SCALE * min(peak, 1), LEAST_OUTPUT_SCALE), coarse=True)
    given = {name: actual[name] for name in edge.expected if name in actual}
    for name, value in given.items():
        due = edge.expected[name]
        if alone.is_inner and value.ndim > due.ndim and value.squeeze().shape == due.squeeze().shape:
            given[name] = value.reshape(due.shape)
    result = Compared(edge.expected, given, tolerance)
    if result.error <= ROUNDING["fp32"]:
        return result
    nudged, accepted, loses_inf = list(_nudged(alone, edge)), dict(result.actual), False
    for name, value in result.actual.items():
        if (due := edge.expected[name]).shape == value.shape:
            with np.errstate(all="ignore"):
                near = [each[name] for each in nudged if each[name].shape == due.shape]
                is_good, is_lost = _is_as_good(alone, edge, name, value, near), _is_lost_inf(alone, due, value)
                accepted[name] = np.where(is_good | is_lost, due, value)
                loses_inf |= bool(np.any(is_lost & np.logical_not(is_good)))
    return Compared(edge.expected, accepted, tolerance, loses_inf)


def _is_lost_inf(alone: Alone, due: np.ndarray, value: np.ndarray) -> np.ndarray | bool:
    """Where the target has its largest float or a NaN for an Inf, and no later node would hide that."""
    if due.dtype.kind != "f" or not np.isinf(due).any():
        return False
    node, body = alone.node, alone.site.body
    is_lost = np.zeros(due.shape, bool)
    if node.op_type not in GROWS_FAST and node not in body.before_compressing:
        largest = min(AS_GOOD_AS_INF, float(np.finfo(due.dtype).max))
        is_lost |= np.isinf(due) & np.isfinite(value) & (value.astype(np.float64) * np.sign(due) >= largest)
    # A logarithm of zero is common, and has a cure.
    if node.op_type in (MAKING_INF | SUMMING) - {"Log", "ReduceLogSum"} and node not in body.before_absorbing:
        is_lost |= np.isnan(value) & (np.isinf(due) | (node.op_type in SUMMING))  # Winograd's tiles spread it.
    return is_lost


def _is_as_good(alone: Alone, edge: Edge, name: str, value: np.ndarray, nudged: list[np.ndarray]) -> np.ndarray | bool:
    due, node, inputs = edge.expected[name], alone.node, {**edge.feeds, **alone.constants}
    if len(alone.nodes) == 1 and node.proto.input and is_stepping(node, inputs[node.proto.input[0]]):
        given = [inputs[each] for each in node.proto.input if each]
        if name == choice_of(node) and _is_fair_choice(alone, edge, given, name, value):
            return True
        nudged = nudged if name != choice_of(node) and node.op_type not in RANKING else []
    if due.dtype.kind != "f":
        if node.op_type == "MaxPool" and name == node.writes[-1] != node.writes[0]:  # Equal values tie.
            scores = inputs[node.reads[0]].ravel()
            return (value >= 0) & (np.take(scores, value.astype(np.int64), mode="clip") == scores[due])
        return np.abs(value.astype(np.float64) - due) <= 1 if node.op_type.startswith("QLinear") else False
    largest = min(AS_GOOD_AS_INF, float(np.finfo(due.dtype).max))
    wide, got = due.astype(np.float64), value.astype(np.float64)
    is_good = np.isfinite(wide) & (np.abs(wide) >= largest) & (got * np.sign(wide) >= largest)
    is_good |= np.isnan(wide) & ((got == _stand_in(alone, name)) | (node not in alone.site.body.nan_matters))
    # A remainder jumps at the multiples of its divisor, and a whole number or a half has no last bits to lose.
    is_exact = node.op_type == "Mod" and len(alone.nodes) == 1 and inputs[node.proto.input[0]] % 0.5 == 0
    for each in nudged:
        moved = np.abs(each - wide)
        is_good |= np.logical_not(is_exact) & np.isfinite(moved) & (np.abs(got - wide) * AS_FAR <= moved)
    return is_good


def _is_fair_choice(alone: Alone, edge: Edge, inputs: list[np.ndarray], name: str, value: np.ndarray) -> bool:
    def choose(first: np.ndarray) -> np.ndarray:
        given = alone.node.proto.input[0]
        return session_of(alone)({**edge.feeds, given: first} if given in edge.feeds else edge.feeds)[name]

    return is_fair(alone.node, inputs, edge.expected[name], value, 0, choose)


def _stand_in(alone: Alone, name: str) -> float:
    """The constant that the model puts in place of a NaN, if that is all it does with this tensor."""
    body = alone.site.body
    readers = [node for node in body.graph.consumers.get(name, ()) if node.op_type != "IsNaN"]
    if len(readers) == 1 and readers[0].op_type == "Where":
        condition, instead, kept = readers[0].proto.input
        test = body.graph.producer.get(condition)
        is_guard = test and test.op_type == "IsNaN" and test.reads == (kept,) == (name,)
        if is_guard and body.is_constant(instead) and len(values := np.unique(body.value(instead))) == 1:
            return float(values[0])
    return math.nan


def _nudged(alone: Alone, edge: Edge) -> Iterator[Tensors]:
    """The reference's outputs when the inputs move in their last bits, which no runtime can be blamed for."""
    names = [name for name, value in edge.feeds.items() if value.dtype.kind == "f" and alone.role(name) is Role.DATA]
    session, random = session_of(alone), np.random.default_rng(0)
    directions: list[dict[str, int | np.ndarray]] = [dict.fromkeys(names, sign) for sign in (1, -1)]
    directions += [{name: sign} for name in names for sign in (1, -1) if len(names) > 1]
    directions += [{n: random.choice([-1, 1], edge.feeds[n].shape) for n in names} for _ in range(RANDOM_NUDGES)]
    for direction in directions if names else ():
        feeds = dict(edge.feeds)
        for name, signs in direction.items():
            value = feeds[name]
            step = max(LAST_BITS, float(np.finfo(value.dtype).eps))
            with np.errstate(over="ignore"):
                feeds[name] = np.asarray(value.astype(np.float64) * (1 + signs * step), value.dtype)
        with suppress(ReferenceFailure):
            yield session(feeds)
