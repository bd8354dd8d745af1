"""A finding while the search still works on it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from bisect_tool.compare.choices import Effect
from bisect_tool.compare.difference import Difference
from bisect_tool.graph.model import Node
from bisect_tool.graph.patterns import Site
from bisect_tool.graph.slicing import Tensors
from bisect_tool.search.evidence.conclusion import Conclusion, conclude
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Contributor, Kind, Quantisation, Tie
from bisect_tool.text import counted, listed, printable, quoted


@dataclass(eq=False)
class Culprit:
    """Some nodes, and the evidence against them."""

    prober: Prober
    nodes: tuple[Node, ...] = ()
    probe: Probe | None = None
    """The smallest model that shows the fault."""
    threshold: float | None = None
    """For a fault too faint to pass the tolerance by itself, the error that shows it."""
    evidence: list[Evidence] = field(default_factory=list)
    repeats: list[Site] = field(default_factory=list)
    differences: tuple[Difference, ...] = ()
    effect: Effect | None = None
    tie: Tie | None = None
    seen: Tensors = field(default_factory=dict)
    """The target's values of the tensors that show the fault, at their full size."""
    contributors: tuple[Contributor, ...] = ()
    quantisation: Quantisation | None = None
    outer: "Culprit | None" = None
    """For a fault in a body, the finding at the node that holds the body."""

    def add(self, fact: Fact, **particulars: Any) -> "Culprit":
        self.evidence.append(Evidence(fact, **particulars))
        return self

    def has(self, *facts: Fact) -> Evidence | None:
        return next((each for each in self.evidence if each.fact in facts), None)

    @property
    def conclusion(self) -> Conclusion:
        return conclude(self.evidence, len(self.nodes))

    @property
    def kind(self) -> Kind:
        return self.conclusion.kind

    @property
    def proved(self) -> bool:
        return self.conclusion.proved

    @property
    def is_noise(self) -> bool:
        """Its nodes are innocent, and only show the target's rounding."""
        return self.kind in (Kind.TIE, Kind.DRIFT)

    @property
    def is_fault(self) -> bool:
        return not (self.is_noise or self.kind is Kind.UNEXPLAINED or self.has(Fact.ONLY_INT8_NOISE))

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes, *(node for site in self.repeats for node in site)]

    def outwards(self) -> Iterator["Culprit"]:
        """Itself, then the finding at each node around it."""
        yield self
        if self.outer:
            yield from self.outer.outwards()

    @property
    def outermost(self) -> "Culprit":
        return [*self.outwards()][-1]

    @property
    def position(self) -> list[int]:
        return [max((node.index for node in each.nodes), default=0) for each in self.outwards()][::-1]


def named(nodes: Collection[Node]) -> str:
    if len(nodes) == 1:
        [node] = nodes
        return quoted(node.label)
    operators = listed(dict.fromkeys(printable(node.op_type, 60) for node in sorted(nodes)), most=5)
    return f"{counted(len(nodes), 'node')} ({operators})"
