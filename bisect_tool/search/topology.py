"""Binary search of the topology: run the first k nodes on the target, exposing only what crosses the cut."""

from dataclasses import dataclass

from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import inferred_shapes
from bisect_tool.search.culprit import named
from bisect_tool.search.halving import first_bad
from bisect_tool.search.probe import Probe
from bisect_tool.search.reduce import Judge
from bisect_tool.search.result import Answer
from bisect_tool.search.rounds import Round
from bisect_tool.search.side_by_side import start_beside


@dataclass(frozen=True)
class Boundary:
    """Where a bisection ended."""

    suspects: list[Node]
    """The nodes between the last good cut and the first bad one. One, unless some cuts were untestable."""
    probe: Probe
    """The shortest bad part."""
    probes: int


class Topology:
    """The round's nodes in running order, to be bisected."""

    def __init__(self, round_: Round) -> None:
        self._round = round_
        graph = round_.prober.graph
        outputs = set(graph.outputs)
        # A converter folds weights and shapes away, so a cut through those would test what the model never does.
        self._folded = {node for node in round_.active if graph.is_static(node) and outputs.isdisjoint(node.writes)}
        self._order = sorted(round_.active - self._folded) or sorted(round_.active)
        self._checked_shapes = False
        self.suspects = self._order
        """What is still in question, for a search that is stopped."""

    def bisect(self, judge: Judge) -> Boundary:
        journal, order = self._round.prober.journal, self._order
        self._check_shapes(judge)
        shortest, probes = self._round.baseline, 0

        def ask(count: int, good: int, bad: int) -> Answer:
            nonlocal shortest, probes
            self.suspects = order[good:bad]
            text = (
                f"{bad - good:,} suspects; the first {count:,} of {len(order):,} nodes, to {named([order[count - 1]])}"
            )
            journal.doing(f"Bisecting: {text}")
            probe = self._first(count)
            halves = (middle for middle in ((good + count) // 2, (count + bad) // 2) if middle not in (good, count))
            start_beside(self._round.prober, probe, map(self._first, halves))
            answer = judge(probe)
            journal.record("bisect", text, answer)
            probes += 1
            shortest = probe if answer is Answer.BAD else shortest
            return answer

        good, bad = first_bad(0, len(order), ask)
        self.suspects = order[good:bad]
        return Boundary(self.suspects, shortest, probes)

    def _first(self, count: int) -> Probe:
        prober = self._round.prober
        nodes = prober.graph.upstream(self._order[:count], self._folded)
        return prober.probe(nodes, prober.graph.frontier(nodes) or prober.graph.sinks(nodes))

    def _check_shapes(self, judge: Judge) -> None:
        """Slices have fixed shapes, which converts more easily, unless the fault needs the dynamic ones."""
        prober = self._round.prober
        if self._checked_shapes or self._round.baseline.model is not prober.graph.model:
            return
        self._checked_shapes = True
        if prober.graph.has_dynamic_inputs and not prober.converted_at:
            prober.journal.doing("Converting the model with its shapes fixed")
            answer = judge(prober.probe(self._round.active, self._round.outputs))
            prober.journal.record("bisect", "the whole model with its dynamic dims fixed", answer)
            if answer is not Answer.BAD:
                prober.dynamic_shapes = inferred_shapes(prober.graph)
