"""From a culprit that holds a body to the nodes inside it."""

from collections.abc import Callable

from bisect_tool.graph.bodies import in_both_branches
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import cut
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.explain.body_runs import bodies_of
from bisect_tool.search.explain.failures import fails_like
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import MOST_TRIALS

# From a round, its causes in order and its harmless faults.
Search = Callable[[Round], tuple[list[Culprit], list[Culprit]]]


def descend(outer: Culprit, search: Search) -> tuple[list[Culprit], list[Culprit]]:
    """The causes and harmless faults inside the culprit's body, or else the culprit itself."""
    prober, probe = outer.prober, outer.probe
    if probe is None or len(outer.nodes) != 1 or not prober.graph.has_body(node := outer.nodes[0]):
        return [outer], []
    if outer.has(Fact.DRAWS_RANDOM_NUMBERS):
        return [outer], []
    tolerance = prober.tolerance.inside().at(outer.threshold)
    first: Prober | None = None
    tried = 0
    try:
        for where, graph, feeds in bodies_of(prober, node, untaken=probe.failure is not None):
            prober.journal.doing(f"Converting {where} alone")
            inner = prober.around(graph, feeds, tolerance)
            body = inner.probe(graph.operators, graph.frontier(graph.operators))
            first = first or inner
            answer = fails_like(graph, probe.failure, strictly=False)(body) if probe.failure else body.answer()
            prober.journal.record("inside", f"{named([node])}: {where} alone", answer)
            if answer is Answer.BAD:
                return _search_body(outer, Round(inner, frozenset(graph.operators), body), where, search)
            if answer is Answer.UNTESTABLE:
                outer.add(Fact.BODY_NOT_TRIED, name=where, detail=str(body.failure))
                break
            tried += 1
    except (KeyError, ReferenceFailure):
        if not tried:
            outer.add(Fact.BODY_NOT_TRIED, name="its body", detail="the reference cannot run it")
    if tried:
        outer.add(Fact.BODY_RIGHT_ALONE, count=tried)
    if first and node.op_type == "If" and prober.can(Capability.CONVERTS):
        _trim_branches(outer, first)
    return [outer], []


def _search_body(outer: Culprit, body: Round, where: str, search: Search) -> tuple[list[Culprit], list[Culprit]]:
    causes, harmless = search(body)
    inner_operators = [node.op_type for node in causes[0].nodes]
    # A target that has no If refuses this one just as it refuses the ones inside.
    same_refusal = outer.kind is Kind.UNSUPPORTED and inner_operators == [outer.nodes[0].op_type]
    if causes[0].kind is Kind.UNEXPLAINED or same_refusal:
        outer.add(Fact.BODY_WRONG_WITHOUT_CULPRIT, name=where)
        outer.probe = causes[0].probe if same_refusal else outer.probe
        return [outer], []
    for culprit in (*causes, *harmless):
        culprit.outermost.outer = outer
    for culprit in causes:
        culprit.add(Fact.INSIDE_BODY, nodes=outer.nodes, name=where)
    return causes, harmless


def _trim_branches(outer: Culprit, branch: Prober) -> None:
    """The If itself is at fault. For a small reproducer, see how little of a branch it takes to show that."""
    prober, probe, graph = outer.prober, outer.probe, branch.graph
    assert probe

    def shows_it(nodes: list[Node]) -> bool:
        outputs = [name for name in graph.sinks(nodes) if name in branch.values]
        part = in_both_branches(cut(graph, nodes, outputs, branch.values))
        try:
            trimmed = prober.vary(probe, part.model, part.feeds)
        except ReferenceFailure:
            return False
        answer = fails_like(prober.graph, probe.failure)(trimmed) if probe.failure else trimmed.answer(outer.threshold)
        prober.journal.record("reduce", f"an If around {named(nodes)}", answer)
        outer.probe = trimmed if answer is Answer.BAD else outer.probe
        return answer is Answer.BAD

    fewest = minimise(graph.operators, shows_it, MOST_TRIALS)
    if outer.probe is not probe:
        outer.add(Fact.SHOWS_IN_TRIMMED_BRANCH, nodes=tuple(fewest))
