"""In int8 every node is a little wrong. Which ones matter, and which are best kept in float?"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from bisect_tool.compare.difference import distance
from bisect_tool.compare.metrics import METRICS
from bisect_tool.graph.model import Node
from bisect_tool.reference.runtime import layered
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.prove.proof import Shares, prove_by_own_errors
from bisect_tool.search.result import Answer, NodeNoise, Quantisation
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.contract import Capability, Outcome
from bisect_tool.text import counted
from bisect_tool.thresholds import LEVELS, MOST_RANKED, MOST_TRIALS, NEARLY_AS_GOOD, NODES_NAMED, ROUNDING

MOST_SPELT_OUT = 3
Trial = Callable[[list[Node]], Probe]


def noise_ranking(replay: Replay) -> tuple[list[str], tuple[NodeNoise, ...]]:
    """The tensors whose own errors move the outputs most, in order, and a row for each."""
    noisy = replay.above(ROUNDING["fp32"])
    effects = dict(islice(_by_effect(replay, Shares(replay), noisy), MOST_RANKED))
    replay.prober.journal.record("replay", f"{counted(len(noisy), 'tensor')} ranked by their effect on the outputs")
    ranked = sorted(effects, key=effects.__getitem__, reverse=True)
    return ranked, tuple(_noise_of(replay, name, effects[name]) for name in ranked)


def weigh_quantisation(replay: Replay) -> Culprit:
    prober, agrees, noisy = replay.prober, replay.round.agrees, replay.above(ROUNDING["fp32"])
    ranked, rows = noise_ranking(replay)
    leaders = tuple(dict.fromkeys(_main_node(replay, name) for name in ranked))
    culprit = Culprit(prober, leaders[:NODES_NAMED], quantisation=Quantisation(rows)).add(Fact.ONLY_INT8_NOISE)
    prove_by_own_errors(replay, culprit, noisy)
    if ranked and len(group := replay.behind(ranked[0])) > 1:
        culprit.add(Fact.NOTHING_READ_BETWEEN, nodes=tuple(group))
    measured = prober.can(Capability.KEEPS_FLOAT)
    trial = _requantised(replay) if measured else _predicted(replay, noisy)
    kept, after = _fewest_in_float(replay, ranked, trial, agrees, with_readers=measured)
    if not kept:
        return culprit.add(Fact.NO_BETTER_IN_FLOAT, count=len(leaders))
    if restores := agrees(after):
        culprit.nodes, fact = tuple(kept), Fact.RESTORED_IN_FLOAT if measured else Fact.WOULD_BE_RESTORED_IN_FLOAT
    else:
        fact = Fact.BETTER_IN_FLOAT if measured else Fact.WOULD_BE_BETTER_IN_FLOAT
    culprit.quantisation = Quantisation(rows, tuple(node.label for node in kept), after.error, restores, measured)
    return culprit.add(fact, nodes=tuple(kept), before=replay.round.baseline.error, value=after.error)


def _by_effect(replay: Replay, shares: Shares, tensors: list[str]) -> Iterator[tuple[str, float]]:
    """The largest first. Halving the weightiest stretch of the graph takes far fewer runs than trying each node."""
    stretches = [(-1.0, 0, len(tensors))] if tensors else []
    if len(tensors) == 1:
        stretches = [(-shares.of(tensors)[1], 0, 1)]
    while stretches:
        effect, start, end = heapq.heappop(stretches)
        if end - start == 1:
            yield tensors[start], -effect
            continue
        replay.prober.journal.doing(f"Ranking {end - start:,} tensors by their effect on the outputs")
        middle = (start + end) // 2
        for low, high in ((start, middle), (middle, end)):
            heapq.heappush(stretches, (-shares.of(tensors[low:high])[1], low, high))


def _main_node(replay: Replay, tensor: str) -> Node:
    """Of nodes that were fused, the one with the weights."""
    nodes, graph = replay.behind(tensor), replay.prober.graph
    return next((node for node in nodes if not graph.static.isdisjoint(node.reads)), nodes[-1])


def _noise_of(replay: Replay, tensor: str, effect: float) -> NodeNoise:
    prober, seen, group = replay.prober, replay.seen[tensor], replay.behind(tensor)
    due = replay.due(tensor)
    low, high = float(seen.min(initial=np.inf)), float(seen.max(initial=-np.inf))
    steps = np.diff(np.unique(seen.astype(np.float64)))
    slack = max(float(steps.min()) if steps.size else 0.0, (high - low) / LEVELS)
    clipped = float(((due < low - slack) | (due > high + slack)).mean()) if steps.size else 0.0
    sqnr = METRICS["sqnr"].measure
    own, total = (round(sqnr(each, seen), 1) for each in (due, prober.values[tensor]))
    operators = (
        "+".join(node.op_type for node in group) if len(group) <= MOST_SPELT_OUT else counted(len(group), "node")
    )
    return NodeNoise(_main_node(replay, tensor).label, operators, round(effect, 3), own, total, round(clipped, 5))


def _fewest_in_float(
    replay: Replay, ranked: list[str], trial: Trial, agrees: Callable[[Probe], bool], with_readers: bool
) -> tuple[list[Node], Probe]:
    """The fewest that restore the outputs. Failing that, the fewest that do nearly all the good that can be done."""
    prober, baseline = replay.prober, replay.round.baseline
    tried: dict[frozenset[Node], Probe] = {}

    def attempt(nodes: list[Node]) -> Probe:
        if frozenset(nodes) not in tried:
            prober.journal.doing(f"Keeping {named(nodes)} in float")
            probe = tried[frozenset(nodes)] = trial(nodes)
            answer = Answer.UNTESTABLE if probe.failure else Answer.GOOD if agrees(probe) else Answer.BAD
            prober.journal.record("reduce", f"{named(nodes)} in float: error {probe.error:.2g}", answer)
        return tried[frozenset(nodes)]

    def gap(probe: Probe) -> float:
        return np.inf if probe.failure else distance(probe.expected, probe.expected, probe.actual, prober.tolerance)

    groups = []
    for count in (size for size in (1, 2, 4, 8, 16) if size < 2 * len(ranked)):
        # A tensor stays rounded for as long as one of its readers is quantised.
        readers = [node for name in ranked[:count] for node in prober.graph.consumers.get(name, ()) if with_readers]
        groups.append(list(dict.fromkeys([*(n for name in ranked[:count] for n in replay.behind(name)), *readers])))
        if agrees(attempt(groups[-1])):
            kept = minimise(groups[-1], lambda nodes: agrees(attempt(nodes)), MOST_TRIALS)
            return sorted(kept), attempt(kept)
    best = min((gap(attempt(group)) for group in groups), default=np.inf)
    if best > gap(baseline) / 2:
        return [], baseline
    kept = next(group for group in groups if gap(attempt(group)) <= NEARLY_AS_GOOD * best)
    kept = minimise(kept, lambda nodes: gap(attempt(nodes)) <= NEARLY_AS_GOOD * best, MOST_TRIALS)
    return sorted(kept), attempt(kept)


def _requantised(replay: Replay) -> Trial:
    prober, baseline = replay.prober, replay.round.baseline
    return lambda nodes: prober.vary(baseline, keep_float=sorted(node.writes[0] for node in nodes))


def _predicted(replay: Replay, noisy: list[str]) -> Trial:
    """Nodes that share an own error count only together: nothing shows which of them made it."""
    groups = {name: replay.behind(name) for name in noisy}

    def trial(nodes: list[Node]) -> Probe:
        in_float = set(nodes)
        rest = [name for name, group in groups.items() if not in_float.issuperset(group)]
        values = replay.round.substituted(*replay.errors_of(rest)) or replay.round.baseline.actual
        return replace(replay.round.baseline, result=Outcome(layered(values)))

    return trial
