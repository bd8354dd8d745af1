"""Binary search of the topology: run the first k nodes on the target, exposing only what crosses the cut."""

from dataclasses import dataclass

from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import inferred_shapes
from bisect_tool.search.probes.culprit import named
from bisect_tool.search.probes.halving import first_bad
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.probes.side_by_side import in_turn, start_beside
from bisect_tool.search.reduce.nodes import Judge
from bisect_tool.search.result import Answer
from bisect_tool.thresholds import WINDOW_CONTEXT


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
        self._bounds, self._shortest, self._probes = (0, len(self._order)), round_.baseline, 0

    @property
    def suspects(self) -> list[Node]:
        """What is still in question."""
        return self._order[slice(*self._bounds)]

    def bisect(self, judge: Judge, roughly: Judge | None = None) -> Boundary:
        """Far into a long model, short windows say where to cut. Only parts from the very start set the bounds.

        `roughly` is a quicker judge, for the windows.
        """
        self.check_shapes(judge)
        self._bounds, self._shortest, self._probes = (0, len(self._order)), self._round.baseline, 0
        guess = first_bad(*self._bounds, lambda count, good, bad: self._ask(judge, roughly or judge, count, good, bad))
        unconfirmed = [count for count in guess if count not in self._bounds]
        for count, probe in zip(unconfirmed, in_turn(self._round.prober, map(self._part, unconfirmed)), strict=True):
            self._judge(judge, probe, 0, count)
        if self._bounds != guess:
            first_bad(*self._bounds, lambda count, good, bad: self._ask(judge, None, count, good, bad))
        return Boundary(self.suspects, self._shortest, self._probes)

    def _ask(self, judge: Judge, of_windows: Judge | None, count: int, good: int, bad: int) -> Answer:
        def start(after: int, end: int) -> int:
            first = after - WINDOW_CONTEXT
            return first if of_windows and first >= max(WINDOW_CONTEXT, end - first) else 0

        first = start(good, count)
        probe = self._part(count, first)
        halves = ((low, (low + high) // 2) for low, high in ((good, count), (count, bad)) if high - low > 1)
        start_beside(self._round.prober, probe, (self._part(end, start(low, end)) for low, end in halves))
        return self._judge(of_windows if of_windows and first else judge, probe, first, count)

    def _judge(self, judge: Judge, probe: Probe, start: int, count: int) -> Answer:
        journal, order, (good, bad) = self._round.prober.journal, self._order, self._bounds
        which = (
            f"nodes {start + 1:,} to {count:,} of {len(order):,}"
            if start
            else f"the first {count:,} of {len(order):,} nodes"
        )
        text = f"{'' if start else f'{bad - good:,} suspects; '}{which}, to {named([order[count - 1]])}"
        journal.doing(f"Bisecting: {text}")
        answer = judge(probe)
        journal.record("bisect", text, answer)
        self._probes += 1
        if not start and good < count < bad:
            self._bounds = (
                (count, bad) if answer is Answer.GOOD else (good, count) if answer is Answer.BAD else (good, bad)
            )
            self._shortest = probe if answer is Answer.BAD else self._shortest
        return answer

    def _part(self, count: int, start: int = 0) -> Probe:
        prober = self._round.prober
        nodes = prober.graph.upstream(self._order[start:count], self._folded)
        return prober.probe(nodes, prober.graph.frontier(nodes) or prober.graph.sinks(nodes))

    def check_shapes(self, judge: Judge) -> None:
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
