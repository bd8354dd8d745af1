"""From a suspect to the fewest nodes that still go wrong on right inputs."""

from collections import deque
from collections.abc import Callable, Collection, Sequence

from bisect_tool.graph.model import Graph, Node
from bisect_tool.search.probes.culprit import named
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.side_by_side import in_turn, start_beside
from bisect_tool.search.result import Answer

Judge = Callable[[Probe], Answer]


def grow(
    prober: Prober, suspects: Sequence[Node], scope: Collection[Node], judge: Judge, watch: Collection[str], most: int
) -> tuple[list[Node], Probe] | None:
    """The suspects and as few of their neighbours as show the fault, by doubling. Nearest first."""
    nearest = _by_distance(prober.graph, suspects, scope, most)
    sizes = [len(suspects)]
    while sizes[-1] < len(nearest):
        sizes.append(2 * sizes[-1])
    groups = [_with_quantised_weights(prober.graph, nearest[:size], scope) for size in sizes]
    for group, probe in zip(groups, in_turn(prober, (_probe_of(prober, each, watch) for each in groups)), strict=True):
        if ask_about(prober, probe, judge) is Answer.BAD:
            return group, probe
    return None


def reduce(
    prober: Prober, suspects: Sequence[Node], scope: Collection[Node], judge: Judge, watch: Collection[str], most: int
) -> Probe | None:
    """None if no group of up to `most` nodes around the suspects shows the fault."""
    grown = grow(prober, suspects, scope, judge, watch, most)
    if grown is None:
        return None
    nodes, smallest = grown

    def probe_of(group: list[Node]) -> Probe:
        return _probe_of(prober, _with_quantised_weights(prober.graph, group, scope), watch)

    def still_bad(group: list[Node]) -> bool:
        nonlocal smallest
        probe = probe_of(group)
        smallest = probe if ask_about(prober, probe, judge) is Answer.BAD else smallest
        return smallest is probe

    minimise(nodes, still_bad, announce=lambda now, later: start_beside(prober, probe_of(now), map(probe_of, later)))
    return smallest


def _with_quantised_weights(graph: Graph, nodes: list[Node], scope: Collection[Node]) -> list[Node]:
    """Given a quantised input and float weights, a runtime may quantise them anew, and so make another fault."""
    group = dict.fromkeys(nodes)
    for node in nodes:
        sources = [source for source in graph.producers_of(node) if source.op_type == "DequantizeLinear"]
        if any(source in group and not graph.is_static(source) for source in sources):
            group |= dict.fromkeys(source for source in sources if graph.is_static(source) and source in scope)
    return list(group)


def _probe_of(prober: Prober, nodes: Sequence[Node], watch: Collection[str]) -> Probe:
    watched = [name for node in sorted(nodes) for name in node.writes if name in watch]
    return prober.probe(nodes, [*prober.graph.sinks(nodes), *watched])


def ask_about(prober: Prober, probe: Probe, judge: Judge) -> Answer:
    prober.journal.doing(f"Reducing: {named(probe.nodes)} alone")
    answer = judge(probe)
    prober.journal.record("reduce", f"{named(probe.nodes)} alone", answer)
    return answer


def _by_distance(graph: Graph, suspects: Sequence[Node], scope: Collection[Node], most: int) -> list[Node]:
    reached = dict.fromkeys(sorted(suspects, reverse=True))
    pending = deque(reached)
    while pending and len(reached) < most:
        node = pending.popleft()
        for neighbour in (*graph.producers_of(node), *graph.consumers_of(node)):
            if neighbour in scope and neighbour not in reached:
                reached[neighbour] = None
                pending.append(neighbour)
    if most >= len(scope):  # Nodes with no path between them can still be merged wrongly.
        reached |= dict.fromkeys(sorted(scope, reverse=True))
    return list(reached)[: max(most, len(suspects))]
