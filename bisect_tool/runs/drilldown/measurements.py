"""The target's tensors that a run did not keep, got again by the search's own means."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bisect_tool.errors import SetupError
from bisect_tool.graph.model import Node
from bisect_tool.graph.nested import Entry
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import NodeError
from bisect_tool.search.survey.inner_tensors import Survey, best_survey
from bisect_tool.search.survey.misread import FUSED_ACTIVATIONS, replay_of


@dataclass(frozen=True, eq=False)
class ConvertedGraph:
    """One graph on the target, and what it gave with no tensor exposed."""

    prober: Prober
    baseline: Probe
    where: str
    """As in `in the whole model`."""

    @property
    def round(self) -> Round:
        return Round(self.prober, frozenset(self.baseline.nodes), self.baseline)


@dataclass(frozen=True, eq=False)
class Measurement:
    """The inner tensors that the target gave for one graph, and each node's errors by its label."""

    converted: ConvertedGraph
    values: Tensors
    errors: Mapping[str, NodeError]
    faithful: bool
    """Whether the outputs were still the same with these tensors exposed."""

    def outputs_of(self, entry: Entry) -> list[str]:
        """Those that the target gave. In a function they have other names than in the model's file."""
        node = self.converted.prober.graph.by_label.get(entry.node.label) if entry.node else None
        return [name for name in node.writes if name in self.values] if node else []


def measure_all(converted: ConvertedGraph, fused: Collection[Node]) -> Measurement:
    """Exposing a tensor inside a fusion undoes it, so the first try leaves the outputs of `fused` alone."""
    round_ = _runnable(converted)

    best = best_survey(Round(converted.prober, round_.active.difference(fused), converted.baseline)) if fused else None
    best = best if best and best.faithful else best_survey(round_) or best
    if best is None:
        raise SetupError("The target cannot give all inner tensors at once.")
    replay = replay_of(round_, best)
    return Measurement(converted, replay.seen, {row.node: row for row in replay.table()}, best.faithful)


def measure_one(converted: ConvertedGraph, node: Node) -> Measurement:
    """Only this node's tensors, which disturbs the target far less than all of them."""
    round_, prober = _runnable(converted), converted.prober
    graph = prober.graph
    if node not in round_.active:
        raise SetupError("The target fails on this node, so it has no values.")
    outputs = [name for name in graph.used_outputs(node) if name in prober.values]
    activations = [n for n in graph.consumers_of(node) if n.op_type in FUSED_ACTIVATIONS and n in round_.active]
    after = [name for each in activations for name in each.writes]
    inputs = [name for name in node.reads if graph.producer.get(name) in round_.active and name not in graph.static]
    best = None
    for tensors in [[*inputs, *outputs], outputs] if inputs else [outputs]:
        prober.journal.doing("Converting the model with this node's tensors as further outputs")
        outcome = prober.watch(converted.baseline, [name for name in (*tensors, *after) if name in prober.values])
        if not outcome.failure and any(name in outcome.values for name in outputs):
            found = Survey(_certain(outcome.values, outcome.alternatives), "", round_.reproduces(outcome.values))
            best = found if best is None or found.faithful else best
            if best.faithful:
                break
    if best is None:
        raise SetupError("The target cannot give this node's output.")
    replay = replay_of(Round(prober, frozenset([node, *activations]), converted.baseline), best)
    rows = [row for row in replay.table() if row.node == node.label]
    knows_inputs = all(name in best.values for name in inputs)
    errors = {row.node: NodeError(row.node, row.op_type, row.own if knows_inputs else None, row.total) for row in rows}
    return Measurement(converted, replay.seen, errors, best.faithful)


def _certain(values: Tensors, alternatives: Tensors) -> LazyTensors:
    """A tensor whose layout the target does not tell could look grossly wrong while it is right."""
    return LazyTensors({name: values for name in values if name not in alternatives})


def _runnable(converted: ConvertedGraph) -> Round:
    if failure := converted.baseline.failure:
        raise SetupError(f"There are no values {converted.where}: {failure}.")
    return converted.round
