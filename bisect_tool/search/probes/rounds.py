"""One round of the search: the nodes still in question, and what the target makes of them.

Each finding is cut out for the next round, which feeds its readers the reference's values instead.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from bisect_tool.compare.choices import choice_of, is_stepping
from bisect_tool.compare.difference import differs, error_of
from bisect_tool.compare.judge import Judge
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.reference.runtime import NOTHING, ReferenceFailure, layered
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober


@dataclass(frozen=True, eq=False)
class Round:
    """The `active` nodes, and the `baseline` probe of them whose difference is to be explained."""

    prober: Prober
    active: frozenset[Node]
    baseline: Probe
    judge: Judge | None = None
    """Of the whole model's outputs, where that is not the prober's tolerance."""
    granted: frozenset[Node] = frozenset()
    """Findings that the target cannot be run without. Their errors go into every substitution instead."""
    granted_errors: tuple[Tensors, Tensors] = (NOTHING, NOTHING)

    def without(self, nodes: Iterable[Node]) -> "Round":
        active = self.active.difference(nodes)
        self.prober.journal.doing("Converting the model with the finding cut out")
        return Round(self.prober, active, self.prober.probe(active, self.prober.graph.frontier(active)), self.judge)

    def granting(self, nodes: Iterable[Node], whole: Tensors, offsets: Tensors) -> "Round":
        errors = layered(whole, self.granted_errors[0]), layered(offsets, self.granted_errors[1])
        return Round(self.prober, self.active, self.baseline, self.judge, self.granted.union(nodes), errors)

    def agrees(self, probe: Probe) -> bool:
        judge = self.judge or Judge(self.prober.tolerance)
        return not probe.failure and all(
            judge(probe.expected[name], probe.actual[name]).agrees for name in probe.errors
        )

    @property
    def outputs(self) -> list[str]:
        return list(self.baseline.expected)

    @cached_property
    def is_clean(self) -> bool:
        if not self.baseline.expected:
            return True
        return not self.baseline.failure and not reaches_outputs(self.prober, self.baseline.wrong())

    @cached_property
    def steps(self) -> list[Node]:
        return stepping_nodes(self.prober, self.active)

    def substituted(self, replace: Tensors, offsets: Tensors = NOTHING, also: Iterable[str] = ()) -> Tensors | None:
        replace, offsets = layered(replace, self.granted_errors[0]), layered(offsets, self.granted_errors[1])
        return substituted(self.prober, self.active, [*self.outputs, *also], replace, offsets)

    def reproduces(self, values: Tensors) -> bool:
        """Whether these are the outputs that the target gave."""
        actual, limit = self.baseline.actual, self.prober.tolerance
        return all(name in values and not differs(actual[name], values[name], limit) for name in actual)


def stepping_nodes(prober: Prober, nodes: Iterable[Node]) -> list[Node]:
    values = prober.values
    return [
        node
        for node in sorted(nodes)
        if node.reads
        and not prober.graph.is_static(node)
        and (first := next((name for name in node.reads if name in values), None))
        and is_stepping(node, values[first])
        and choice_of(node) in values
    ]


def substituted(
    prober: Prober, within: Collection[Node], wanted: Iterable[str], replace: Tensors, offsets: Tensors = NOTHING
) -> Tensors | None:
    """The reference's `wanted` tensors with some of the target's behaviour put in. None if that breaks it."""
    prober.journal.check_clock()
    graph, wanted = prober.graph, set(wanted)
    changed = [name for name in replace if replace[name] is not prober.values[name]]
    nodes = {*graph.downstream([*changed, *offsets], within), *(graph.producer[name] for name in offsets)}
    try:
        computed = {name: value for name, value in prober.reference.rerun(nodes, replace, offsets) if name in wanted}
    except ReferenceFailure:
        return None
    return layered(replace, computed, prober.values)


def reaches_outputs(prober: Prober, wrong: Tensors, offsets: Tensors = NOTHING) -> bool:
    """Whether these values, put into the reference, change the model's outputs."""
    if not wrong and not offsets:
        return False
    expected = prober.reference.outputs
    if any(name in expected and differs(expected[name], wrong[name], prober.tolerance) for name in wrong):
        return True
    inside = prober.tolerance.inside()
    faint = not offsets and all(error_of(prober.values[name], wrong[name], inside) < prober.gross for name in wrong)
    # Any noise can flip a tie further on, and that would not make the noise a fault.
    held = [choice_of(node) for node in stepping_nodes(prober, prober.graph.operators)] if faint else []
    values = substituted(
        prober,
        set(prober.graph.operators),
        expected,
        layered(wrong, LazyTensors(dict.fromkeys(held, prober.values))),
        offsets,
    )
    return values is None or changes_outputs(prober, values)


def changes_outputs(prober: Prober, values: Tensors) -> bool:
    return any(differs(value, values[name], prober.tolerance) for name, value in prober.reference.outputs.items())
