"""Each node run in the reference on the target's own inputs, which tells its own error from what it inherits."""

from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import islice

import numpy as np

from bisect_tool.compare.choices import choice_of, is_fair
from bisect_tool.compare.difference import UNBOUNDED, Difference, compare, error_of
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors, TensorStore
from bisect_tool.reference.runtime import layered
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import NodeError
from bisect_tool.search.survey.inner_tensors import Survey
from bisect_tool.search.survey.int8_rounding import is_beyond_rounding
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import LEVELS, ROUNDING


class Replay:
    """A survey's tensors, each with its own error."""

    def __init__(self, round_: Round, survey: Survey, earlier: "Replay | None" = None) -> None:
        """`earlier` is a replay of the same survey with more tensors, which saves most of the work."""
        self.round, self.survey, self.prober = round_, survey, round_.prober
        self.seen = survey.values
        self.own: dict[str, float] = {}
        """Each kept tensor's own error, in running order. A fair choice between near equals is no error."""
        self.fair_steps: list[Node] = []
        """The steps that chose fairly, and otherwise than the reference."""
        self._all_fair_steps: list[Node] = []
        self.prober.journal.doing("Checking each node on the inputs that it got in the target")
        changed = self._fed_otherwise_than(earlier) if earlier else round_.active
        if earlier and changed.isdisjoint(round_.steps):
            self.own = {name: error for name, error in earlier.own.items() if name in self.seen}
            self.fair_steps, self._all_fair_steps = earlier.fair_steps, earlier._all_fair_steps
            self._measure(changed, [])
        else:
            self._measure(round_.active, round_.steps)

    def _fed_otherwise_than(self, earlier: "Replay") -> frozenset[Node]:
        """The nodes behind each tensor that follows one which only `earlier` had."""
        graph, active = self.prober.graph, self.round.active
        lost = [name for name in earlier.seen if name not in self.seen]
        unread = {node for node in active if not all(name in self.seen for name in node.writes)}
        sources = [*lost, *(name for node in graph.downstream(lost, unread) for name in node.writes)]
        readers = {node for name in sources for node in graph.consumers.get(name, ()) if node in active}
        following = (name for node in readers for name in node.writes if name in self.seen)
        return frozenset(node for name in (*lost, *following) for node in self.behind(name))

    def _measure(self, nodes: Collection[Node], steps: list[Node]) -> None:
        prober, inside = self.prober, self.prober.tolerance.inside()
        around_steps = {name for node in steps for name in (*node.reads, choice_of(node))}
        replayed = TensorStore(prober.reference.scratch, prober.reference.memory // 8)
        for name, value in prober.reference.rerun(nodes, self.seen, tolerant=True):
            prober.journal.check_clock()
            if name in self.seen:
                self.own[name] = error_of(value, self.seen[name], inside)
            if name in around_steps:
                replayed[name] = value
        for node in steps:
            self._judge_step(node, replayed)

    def _judge_step(self, node: Node, replayed: Tensors) -> None:
        prober, choice = self.prober, choice_of(node)
        if choice not in self.own:
            return
        inputs = layered(self.seen, replayed, prober.values)
        if not chose_fairly(prober, node, inputs, replayed[choice], self.seen[choice], self.knows_inputs_of(node)):
            return
        for name in node.writes if node.attribute("sorted") == 0 else [choice]:
            if name in self.own:
                self.own[name] = 0.0
        self._all_fair_steps.append(node)
        if not np.array_equal(self.seen[choice], prober.values[choice]):
            self.fair_steps.append(node)

    def knows_inputs_of(self, node: Node) -> bool:
        graph = self.prober.graph
        computed = (name for name in node.reads if graph.producer.get(name) in self.round.active)
        return all(name in self.seen or name in graph.static for name in computed)

    def above(self, threshold: float) -> list[str]:
        granted = self.made_by(self.round.granted)
        return [name for name, error in self.own.items() if error > threshold and name not in granted]

    def made_by(self, nodes: Iterable[Node]) -> set[str]:
        return {name for node in nodes for name in node.writes if name in self.own}

    def plainly_wrong(self) -> list[str]:
        """The tensors whose own error no rounding accounts for."""
        prober = self.prober
        if not self.is_quantised:
            return self.above(prober.gross)
        # How far an input was clipped cannot be read. Only a slice that is calibrated anew rules that out.
        unknown = set() if prober.can(Capability.CONVERTS) else set(prober.graph.inputs)
        groups = {name: self.behind(name) for name in self.above(max(prober.tolerance.relative, ROUNDING["int8"]))}
        return [
            name
            for name, nodes in groups.items()
            if all(unknown.isdisjoint(node.reads) for node in nodes)
            and is_beyond_rounding(prober, nodes, self.seen, name, self.seen[name])
        ]

    @cached_property
    def is_quantised(self) -> bool:
        """A user's model may be so without our being told: then its large tensors have no more values than a byte."""
        if self.prober.can(Capability.CONVERTS) or self.prober.target.precision == "int8":
            return self.prober.target.precision == "int8"
        varied = (
            name for name, error in self.own.items() if error < UNBOUNDED and not _fits_a_byte(self.prober.values[name])
        )
        coarse = [_fits_a_byte(self.seen[name]) for name in islice(varied, 9)]
        return 2 * sum(coarse) > len(coarse)

    def due(self, tensor: str) -> np.ndarray:
        """What it should be, given the target's own inputs."""
        return dict(self.prober.reference.rerun(self.behind(tensor), self.seen, tolerant=True))[tensor]

    def own_difference(self, tensor: str) -> Difference:
        return compare(tensor, self.due(tensor), self.seen[tensor], self.prober.tolerance.inside())

    def behind(self, tensor: str, left_out: Collection[str] = ()) -> list[Node]:
        """The nodes that share this tensor's own error: its producer, and those whose outputs the target lost."""
        graph = self.prober.graph
        group = {graph.producer[tensor]}
        pending = list(group)
        while pending:
            for name in pending.pop().reads:
                source = graph.producer.get(name)
                hidden = (name not in self.seen or name in left_out) and name not in graph.static
                if hidden and source and source in self.round.active and source not in group:
                    group.add(source)
                    pending.append(source)
        return sorted(group)

    def errors_of(self, tensors: Collection[str]) -> tuple[Tensors, Tensors]:
        """These tensors' own errors, to put into the reference: whole values, and offsets where that is possible.

        An offset carries the node's own error alone. A whole value carries what it inherited too.
        """
        reference = self.prober.reference
        wanted = set(tensors)
        nodes = {node for name in tensors for node in self.behind(name)}
        offsets = TensorStore(reference.scratch, reference.memory // 8)
        for name, value in reference.rerun(nodes, self.seen, tolerant=True):
            if name in wanted and value.dtype.kind == "f" and value.shape == self.seen[name].shape:
                with np.errstate(invalid="ignore", over="ignore"):
                    offset = np.asarray(self.seen[name] - value, value.dtype)
                if np.isfinite(offset).all():
                    offsets[name] = offset
        return LazyTensors({name: self.seen for name in tensors if name not in offsets}), offsets

    @cached_property
    def held_steps(self) -> list[Node]:
        """A later step can undo a tie, as a second TopK sorts again, so it is held too even if it chose as usual."""
        moved = [choice_of(node) for node in self.fair_steps]
        involved = {*self.fair_steps, *self.prober.graph.downstream(moved, self.round.active)}
        return [node for node in self._all_fair_steps if node in involved]

    @cached_property
    def choices(self) -> Tensors:
        """The target's fair choices, to hold the reference to."""
        outputs = (node.writes if node.attribute("sorted") == 0 else [choice_of(node)] for node in self.held_steps)
        return LazyTensors({name: self.seen for names in outputs for name in names if name in self.seen})

    @cached_property
    def step_inputs(self) -> list[str]:
        """Holding a choice hides whatever went into it, so these must be explained as well as the outputs."""
        return [name for node in self.held_steps for name in node.reads if name in self.seen]

    def without(self, tensors: Iterable[str]) -> "Replay":
        """As if the target had lost these tensors."""
        dropped = set(tensors) - set(self.round.outputs)
        kept = LazyTensors({name: source for name, source in self.seen.sources.items() if name not in dropped})
        return Replay(self.round, Survey(kept, self.survey.how, self.survey.faithful), self) if dropped else self

    @cached_property
    def total(self) -> dict[str, float]:
        inside = self.prober.tolerance.inside()
        return {name: error_of(self.prober.values[name], self.seen[name], inside) for name in self.own}

    def table(self) -> tuple[NodeError, ...]:
        def worst(errors: dict[str, float], node: Node) -> float | None:
            known = [errors[name] for name in node.writes if name in errors]
            return float(f"{max(known):.3g}") if known else None

        operators = self.prober.graph.operators
        return tuple(NodeError(n.label, n.op_type, worst(self.own, n), worst(self.total, n)) for n in operators)


def _fits_a_byte(value: np.ndarray) -> bool:
    return np.unique(value.ravel()[:20_000]).size <= LEVELS


def chose_fairly(prober: Prober, node: Node, values: Tensors, due: np.ndarray, chosen: np.ndarray, exact: bool) -> bool:
    """`values` has the node's inputs: the target's own if `exact`, else ones within the tolerance of those."""
    inputs = prober.reference.inputs_of(node, values)
    scores = inputs[1] if node.op_type == "NonMaxSuppression" else inputs[0]
    largest = float(np.abs(scores[np.isfinite(scores)].astype(np.float64)).max(initial=0))
    slack = 0.0 if exact or scores.dtype.kind != "f" else prober.tolerance.relative * largest

    def choose(first: np.ndarray) -> np.ndarray:
        given = {name: values[name] for name in node.reads if name in values} | {node.proto.input[0]: np.asarray(first)}
        return dict(prober.reference.rerun([node], given, tolerant=True)).get(choice_of(node), due)

    with np.errstate(invalid="ignore"):
        return is_fair(node, inputs, due, chosen, slack, choose)
