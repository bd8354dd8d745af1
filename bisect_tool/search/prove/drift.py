"""When no node is plainly wrong: one faint fault repeated through the model, or rounding that adds up."""

from collections import defaultdict
from statistics import median

from bisect_tool.graph.model import Node
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.prove.proof import (
    Shares,
    blame_by_replay,
    find_repeats,
    is_edited_model,
    prove_by_own_errors,
    surveyed_repeats,
)
from bisect_tool.search.reduce.classify import changes_wholly, classify, is_rounding_noise, nudged
from bisect_tool.search.reduce.nodes import reduce
from bisect_tool.search.result import Contributor
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.contract import Capability
from bisect_tool.text import printable
from bisect_tool.thresholds import (
    FAINTEST_SITE,
    KEPT_SHARE_OF_FAINT_ERROR,
    MAGNIFIES,
    MOST_OF_IT,
    MOST_VARIANTS,
    NEIGHBOURHOOD,
    NODES_NAMED,
    STANDS_OUT,
)

LONG_SUMS = ("Conv", "Gemm", "MatMul", "Einsum")  # Fast algorithms for these, such as Winograd's, round far worse.


def small_errors(replay: Replay) -> Culprit | None:
    prober = replay.prober
    by_operator: dict[str, list[str]] = defaultdict(list)
    for name in sorted(replay.above(0), key=replay.own.__getitem__, reverse=True):
        by_operator[prober.graph.producer[name].op_type].append(name)
    shares = Shares(replay)
    effects = {}
    for op_type, tensors in list(by_operator.items())[:MOST_VARIANTS]:
        operator, above_rounding = printable(op_type, 40), replay.own[tensors[0]] > prober.rounding
        prober.journal.doing(f"Checking how much of the error comes from {operator}")
        explained, effects[op_type] = shares.of(tensors)
        prober.journal.record("prove", f"the errors of {len(tensors):,} {operator} explain {explained:.0%}")
        if explained >= MOST_OF_IT and above_rounding and (fault := _faint_fault(replay, tensors)):
            return fault
    # A plainly wrong tensor that no probe confirmed is an open question, and no part of drift.
    small = [name for tensors in by_operator.values() for name in tensors if replay.own[name] <= prober.gross]
    if not small or shares.of(small)[0] < MOST_OF_IT:
        return None
    ranked = sorted(effects, key=effects.__getitem__, reverse=True)
    culprit = Culprit(prober, _largest(replay, shares, [by_operator[each] for each in ranked]))
    culprit.contributors = tuple(Contributor(each, len(by_operator[each]), round(effects[each], 3)) for each in ranked)
    culprit.add(Fact.ONLY_SMALL_ERRORS, value=max(replay.own[name] for name in small))
    prove_by_own_errors(replay, culprit, small)
    _trace_growth(replay, culprit)
    return culprit


def _faint_fault(replay: Replay, tensors: list[str]) -> Culprit | None:
    """`tensors` are one operator's, the least exact first."""
    prober, tensor = replay.prober, tensors[0]
    threshold = max(KEPT_SHARE_OF_FAINT_ERROR * replay.own[tensor], prober.rounding / 2)
    faintest = max(FAINTEST_SITE * replay.own[tensor], prober.rounding)
    suspects = replay.behind(tensor)
    if not prober.can_run_alone(suspects):
        fact = _no_rounding_in_place(replay, tensors)
        return blame_by_replay(replay, tensor, faintest).add(fact) if fact else None
    scope = {node for node in replay.round.active if not suspects[-1] < node}
    probe = reduce(prober, suspects, scope, lambda each: each.answer(threshold), [tensor], NEIGHBOURHOOD)
    if probe is None or (culprit := classify(prober, probe, threshold)).is_noise:
        return None
    if prober.target.precision == "fp32" and not prober.graph.has_body(culprit.nodes[0]) and is_rounding_noise(culprit):
        return None
    if is_edited_model(prober):
        carriers = find_repeats(replay.round, culprit, replay)
    else:
        culprit.repeats, carriers = surveyed_repeats(replay, culprit, faintest)
    prove_by_own_errors(replay, culprit, carriers)
    return culprit


def _no_rounding_in_place(replay: Replay, tensors: list[str]) -> Fact | None:
    """What shows that a faint error is no rounding, where its nodes cannot be run alone."""
    prober, tensor, baseline = replay.prober, tensors[0], replay.round.baseline
    nodes = replay.behind(tensor)
    if not prober.can(Capability.RUNS_AGAIN):
        others = [replay.own[name] for name in replay.own.keys() - set(tensors)]
        sums = any(word in node.op_type for node in nodes for word in LONG_SUMS)
        return Fact.ERROR_STANDS_OUT if not sums and replay.own[tensor] > STANDS_OUT * median(others or [1.0]) else None
    around = [name for node in nodes for name in (*node.reads, *node.writes) if name in replay.seen]
    feeds = nudged(baseline.feeds, 2 * prober.rounding)
    seen = {**feeds, **prober.look_inside(baseline, around, feeds).values}
    due = dict(prober.reference.rerun(nodes, seen, tolerant=True)) if tensor in seen else {}
    if tensor not in due or due[tensor].shape != seen[tensor].shape or seen[tensor].dtype.kind != "f":
        return None
    errors = replay.seen[tensor] - replay.due(tensor), seen[tensor] - due[tensor]
    return None if changes_wholly(*errors) else Fact.ERROR_STAYS_WHEN_NUDGED


def _largest(replay: Replay, shares: Shares, groups: list[list[str]]) -> tuple[Node, ...]:
    """Among the least exact nodes of the two operators that matter most, those whose error matters most."""
    candidates = [name for tensors in groups[:2] for name in tensors[:NODES_NAMED]]
    replay.prober.journal.doing("Weighing the largest contributors")
    ranked = sorted(candidates, key=lambda name: shares.of([name])[1], reverse=True)
    return tuple(dict.fromkeys(replay.prober.graph.producer[name] for name in ranked[:NODES_NAMED]))


def _trace_growth(replay: Replay, culprit: Culprit) -> None:
    graph, total, limit = replay.prober.graph, replay.total, replay.prober.tolerance.relative
    if passed := next((name for name, error in total.items() if error > limit), None):
        node, count = graph.producer[passed], len(graph.operators)
        culprit.add(Fact.ERROR_PASSES_TOLERANCE, nodes=(node,), count=graph.operators.index(node) + 1, total=count)
        culprit.seen = LazyTensors({passed: replay.seen})
    factors = {}
    for name, error in total.items():
        inherited = max((total.get(each, 0.0) for each in graph.producer[name].reads), default=0.0)
        if inherited and error > limit / 10 and replay.own[name] < error / 2:
            factors[name] = error / inherited
    steepest = max(factors, key=factors.__getitem__, default=None)
    if steepest and factors[steepest] >= MAGNIFIES:
        culprit.add(Fact.ERROR_MAGNIFIED, nodes=(graph.producer[steepest],), value=factors[steepest])
