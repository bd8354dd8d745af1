"""When no node is plainly wrong: one faint fault repeated through the model, or rounding that adds up."""

from collections import defaultdict

from bisect_tool.graph.model import Node
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.classify import classify, is_rounding_noise
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.proof import MOST_OF_IT, Shares, surveyed_repeats
from bisect_tool.search.reduce import reduce
from bisect_tool.search.replay import Replay
from bisect_tool.search.result import Cause, Contributor, Kind
from bisect_tool.text import counted, printable

MOST_OPERATORS = 8
MOST_NODES_WEIGHED = 10
NODES_NAMED = 5
NEIGHBOURHOOD = 32


def small_errors(replay: Replay) -> Culprit | None:
    prober = replay.prober
    by_operator: dict[str, list[str]] = defaultdict(list)
    for name in sorted(replay.above(0), key=replay.own.__getitem__, reverse=True):
        by_operator[prober.graph.producer[name].op_type].append(name)
    shares = Shares(replay)
    effects = {}
    for op_type, tensors in list(by_operator.items())[:MOST_OPERATORS]:
        prober.journal.doing(f"Putting the own errors of {printable(op_type, 40)} into the reference")
        explained, effects[op_type] = shares.of(tensors)
        prober.journal.record(
            "prove", f"the own errors of {len(tensors):,} {printable(op_type, 40)} explain {max(explained, 0):.0%}"
        )
        above_rounding = replay.own[tensors[0]] > prober.rounding
        if explained >= MOST_OF_IT and above_rounding and (fault := _faint_fault(replay, shares, tensors[0])):
            return fault
    # A plainly wrong tensor that no probe confirmed is an open question, and no part of drift.
    small = [name for tensors in by_operator.values() for name in tensors if replay.own[name] <= prober.gross]
    explained = shares.of(small)[0] if small else 0.0
    prober.journal.record("prove", f"all small own errors together explain {max(explained, 0):.0%}")
    if explained < MOST_OF_IT:
        return None
    ranked = sorted(effects, key=effects.__getitem__, reverse=True)
    culprit = Culprit(Kind.DRIFT, prober, _largest(replay, shares, [by_operator[each] for each in ranked]))
    culprit.contributors = tuple(Contributor(each, len(by_operator[each]), round(effects[each], 3)) for each in ranked)
    culprit.proved = replay.survey.faithful
    culprit.supported("replay", f"No node's own error is above {max(replay.own[name] for name in small):.2g}.")
    culprit.supported(
        "substitute",
        f"The own errors of {counted(len(small), 'tensor')}, put into the reference, "
        f"bring back {explained:.0%} of the difference.",
    )
    if not replay.survey.faithful:
        culprit.unsettled(
            "survey", "Looking changed the outputs, so these are the errors of a slightly different program."
        )
    _trace_growth(replay, culprit)
    return culprit


def _faint_fault(replay: Replay, shares: Shares, tensor: str) -> Culprit | None:
    prober = replay.prober
    threshold = max(replay.own[tensor] / 4, prober.rounding / 2)
    suspects = replay.behind(tensor)
    scope = {node for node in replay.round.active if not suspects[-1] < node}
    probe = reduce(prober, suspects, scope, lambda each: each.answer(threshold), [tensor], NEIGHBOURHOOD)
    if probe is None:
        return None
    culprit = classify(prober, probe, threshold)
    holds_body = prober.graph.has_body(culprit.nodes[0])
    if culprit.kind in (Kind.TIE, Kind.DRIFT):
        return None
    if prober.target.precision == "fp32" and not holds_body and is_rounding_noise(culprit):
        return None
    culprit.repeats, carriers = surveyed_repeats(replay, culprit, max(threshold / 25, prober.rounding))
    explained = shares.of(carriers)[0] if carriers else 0.0
    prober.journal.record(
        "prove",
        f"{counted(len(culprit.repeats) + 1, 'site')} of {named(culprit.nodes)} explain {max(explained, 0):.0%}",
    )
    culprit.proved = explained >= MOST_OF_IT and replay.survey.faithful
    record = culprit.supported if culprit.proved else culprit.unsettled
    record(
        "substitute",
        f"The own errors of {counted(len(culprit.repeats) + 1, 'site')}, put into the reference, "
        f"bring back {max(explained, 0):.0%} of the difference.",
    )
    return culprit


def _largest(replay: Replay, shares: Shares, groups: list[list[str]]) -> tuple[Node, ...]:
    """Among the least exact nodes of the operators that matter most, those whose error matters most."""
    candidates = [name for tensors in groups[:2] for name in tensors[: MOST_NODES_WEIGHED // 2]]
    replay.prober.journal.doing("Weighing the largest contributors")
    ranked = sorted(candidates, key=lambda name: shares.of([name])[1], reverse=True)
    return tuple(dict.fromkeys(replay.prober.graph.producer[name] for name in ranked[:NODES_NAMED]))


def _trace_growth(replay: Replay, culprit: Culprit) -> None:
    prober, total = replay.prober, replay.total
    graph = prober.graph
    passed = next((name for name, error in total.items() if error > prober.tolerance.relative), None)
    if passed:
        node = graph.producer[passed]
        place = f"node {graph.operators.index(node) + 1:,} of {len(graph.operators):,}"
        culprit.causes.append(Cause("growth", f"The error first passes the tolerance at {named([node])}, {place}."))
        culprit.seen = LazyTensors({passed: replay.seen})
    factors = {}
    for name, error in total.items():
        inherited = max((total.get(each, 0.0) for each in graph.producer[name].reads), default=0.0)
        if inherited and error > prober.tolerance.relative / 10 and replay.own[name] < error / 2:
            factors[name] = error / inherited
    steepest = max(factors, key=factors.__getitem__, default=None)
    if steepest and factors[steepest] >= 3:
        text = (
            f"{named([graph.producer[steepest]])} magnifies the error that it is given {factors[steepest]:,.0f} times."
        )
        culprit.causes.append(Cause("growth", text))
