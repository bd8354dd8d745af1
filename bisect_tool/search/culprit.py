"""A finding while the search still works on it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bisect_tool.compare.choices import Effect
from bisect_tool.compare.difference import Difference
from bisect_tool.graph.model import Node
from bisect_tool.graph.patterns import Site
from bisect_tool.graph.slicing import Tensors
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.result import Cause, Contributor, Experiment, Kind, Support, Tie
from bisect_tool.text import counted, listed, printable, quoted


@dataclass(eq=False)
class Culprit:
    kind: Kind
    prober: Prober
    nodes: tuple[Node, ...]
    probe: Probe | None = None
    """The smallest model that shows the fault."""
    threshold: float | None = None
    """For a fault too faint to pass the tolerance by itself, the error that shows it."""
    repeats: list[Site] = field(default_factory=list)
    proved: bool = False
    differences: tuple[Difference, ...] = ()
    experiments: list[Experiment] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    effect: Effect | None = None
    tie: Tie | None = None
    seen: Tensors = field(default_factory=dict)
    """The target's values of the tensors that show the fault, at their full size."""
    contributors: tuple[Contributor, ...] = ()
    outer: "Culprit | None" = None
    """For a fault in a body, the finding at the node that holds the body."""
    untried: tuple[Node, ...] = ()
    """The nodes of a fusion that could not be converted alone."""
    sealed: str = ""
    """What it was found in by replay alone, such as `your file`."""

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes, *(node for site in self.repeats for node in site)]

    @property
    def is_random(self) -> bool:
        return self.kind is Kind.NONDETERMINISTIC and any(map(self.prober.graph.is_random, self.nodes))

    @property
    def position(self) -> tuple[int, ...]:
        return (*(self.outer.position if self.outer else ()), max((node.index for node in self.nodes), default=0))

    def supported(self, name: str, text: str) -> None:
        self.experiments.append(Experiment(name, Support.SUPPORTS, text))

    def unsettled(self, name: str, text: str) -> None:
        self.experiments.append(Experiment(name, Support.INCONCLUSIVE, text))

    def not_run(self, name: str, text: str) -> None:
        self.experiments.append(Experiment(name, Support.NOT_RUN, text))


def named(nodes: Collection[Node]) -> str:
    if len(nodes) == 1:
        [node] = nodes
        return quoted(node.label)
    operators = listed(dict.fromkeys(printable(node.op_type, 60) for node in sorted(nodes)), most=5)
    return f"{counted(len(nodes), 'node')} ({operators})"
