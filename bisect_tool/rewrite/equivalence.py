"""The experiments, all in the reference, that show a new model to compute what the old one does.

A model's outputs can hide a wrong node, so the changed nodes are also compared by themselves, and more tightly.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import compare, differs
from bisect_tool.compare.rows import match_rows
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import declare_rank, walk
from bisect_tool.graph.slicing import Tensors, assemble, boundary_of
from bisect_tool.inputs.fresh import other_sizes, other_values
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.text import printable, quoted

ROUNDING = {2: 4e-3, 4: 1e-4, 8: 1e-9}  # By the bytes of a float: what another order of operations may change.
FLOOR = 0.03  # Of a tensor's peak on the run's inputs. Below it, cancellation is no difference.
MODEL_FACTORS = (0.25, 1, 2)  # Mild, since a whole model saturates or overflows on wild inputs.
NODE_FACTORS = (0.01, 1, 1, 30)  # A few nodes bear magnitudes that show an overflow or a lost epsilon.


class NotEquivalent(Exception):
    """The message says where the two differ."""


@dataclass(frozen=True)
class Equivalence:
    """On how many inputs, besides those of the run, two models were shown to be equal."""

    fresh: int
    """How many fresh sets of inputs the whole models were compared on."""
    resized: int
    """Those among them with other sizes."""
    at_nodes: int
    """Further sets that were fed straight to the changed nodes."""


def prove_equal(old: Graph, model: onnx.ModelProto, feeds: Tensors, tolerance: Tolerance) -> Equivalence:
    """Raises `NotEquivalent`."""
    pair = _Pair(old, Graph(model, old.data_folder), tolerance)
    try:
        seen = pair.check(feeds, own=True)
    except ReferenceFailure as failure:
        raise NotEquivalent(f"the changed nodes cannot be compared: {said_by(failure)}") from None
    resized = sum(any(map(pair.passes, spares)) for spares in other_sizes(feeds, input_specs(old)))
    fresh = sum(map(pair.passes, other_values(feeds, MODEL_FACTORS)))
    at_nodes = 0
    for values in other_values({name: seen[name] for name in pair.boundary}, NODE_FACTORS, old.static):
        with suppress(ReferenceFailure):
            pair.check_nodes(values, _run(old, pair.removed, values, pair.joints), "fresh values")
            at_nodes += 1
    if not fresh + at_nodes:
        raise NotEquivalent("the reference runs the old model on no fresh inputs, so nothing shows that they are equal")
    return Equivalence(fresh + resized, resized, at_nodes)


class _Pair:
    """An old and a new model. A `ReferenceFailure` from here means that the old model refuses the inputs."""

    def __init__(self, old: Graph, new: Graph, tolerance: Tolerance) -> None:
        self.old, self.new, self.tolerance = old, new, tolerance
        self.added, removed = _only_in(new, old), _only_in(old, new)
        self.joints = [
            name
            for node in removed
            for name in node.writes
            if name in new.producer and (new.consumers.get(name) or name in new.outputs)
        ]
        self.removed = _with_links(old, removed, set(boundary_of(self.added)))
        reads = dict.fromkeys((*boundary_of(self.removed), *boundary_of(self.added)))
        self.boundary = [name for name in reads if name not in old.weights and name not in new.weights]
        self.watched = _watching(old, [*self.boundary, *self.joints])
        after = old.downstream(self.joints, set(old.nodes))
        chosen = [name for node in after if steps(old, node) for name in node.writes]
        self.stepped = {*chosen, *(name for node in old.downstream(chosen, set(after)) for name in node.writes)}
        self.peaks: dict[str, float] = {}

    def passes(self, feeds: Tensors) -> bool:
        try:
            self.check(feeds, own=False)
        except ReferenceFailure:
            return False
        return True

    def check(self, feeds: Tensors, own: bool) -> Tensors:
        where = "the run's inputs" if own else "fresh inputs"
        seen = {**feeds, **run_reference(self.watched, feeds, self.old.data_folder)}
        if unreadable := [name for name in (*self.boundary, *self.joints) if name not in seen]:
            raise ReferenceFailure(f"{quoted(unreadable[0])} is not a tensor of numbers.")
        if own:
            self.peaks = {name: _peak(seen[name]) for name in self.joints}
        self.check_nodes(seen, seen, where, own)
        try:
            outputs = run_reference(self.new.model, feeds, self.new.data_folder)
        except ReferenceFailure as failure:
            raise NotEquivalent(f"the reference refuses it on {where}: {said_by(failure)}") from None
        for name, value in outputs.items():
            # Behind a choice, the last bit can change anything. The nodes have been compared, and the rest is the same.
            if name in self.stepped and (not own or match_rows(name, seen[name], value, self.tolerance)):
                continue
            _require_same(name, seen[name], value, self.tolerance, where, own)
        return seen

    def check_nodes(self, values: Tensors, expected: Tensors, where: str, own: bool = False) -> None:
        try:
            actual = _run(self.new, self.added, values, self.joints)
        except ReferenceFailure as failure:
            raise NotEquivalent(f"the reference refuses it on {where}: {said_by(failure)}") from None
        for name in self.joints:
            limit = Tolerance(ROUNDING.get(expected[name].itemsize, 0), max(self.peaks[name] * FLOOR, 1e-30))
            _require_same(name, expected[name], actual[name], limit, where, own)


def _require_same(name: str, old: np.ndarray, new: np.ndarray, limit: Tolerance, where: str, own: bool) -> None:
    if old.dtype != new.dtype:
        raise NotEquivalent(f"{quoted(name)} becomes {new.dtype} instead of {old.dtype}")
    if not own and old.shape == new.shape and old.dtype.kind == "f":
        new = np.where(np.isfinite(old), new, old)  # Made-up inputs can lie outside the old model's domain.
    if differs(old, new, limit):
        raise NotEquivalent(f"on {where}, {quoted(name)} changes in the reference: {compare(name, old, new, limit)}")


def _only_in(graph: Graph, other: Graph) -> list[Node]:
    def twin_of(node: Node) -> onnx.NodeProto | None:
        twin = other.producer.get(node.writes[0]) if node.writes else node
        return twin.proto if twin else None

    return [node for node in graph.nodes if twin_of(node) != node.proto]


def _with_links(old: Graph, removed: list[Node], new_reads: set[str]) -> list[Node]:
    """Add the nodes that stay for another reader's sake, and through which only the old form reads its inputs."""
    others = [name for name in boundary_of(removed) if name not in new_reads and name in old.producer]
    between = {node for node in old.downstream(new_reads, set(old.nodes)) if new_reads.isdisjoint(node.writes)}
    return sorted({*removed, *old.upstream({old.producer[name] for name in others} & between, between)})


def _watching(graph: Graph, names: Sequence[str]) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    for name in dict.fromkeys(names):
        if name not in graph.outputs and name not in graph.inputs:
            model.graph.output.add(name=name)
    return model


def _run(graph: Graph, nodes: Sequence[Node], values: Tensors, outputs: Collection[str]) -> Mapping[str, np.ndarray]:
    if not outputs:
        return {}
    reads = boundary_of(nodes)
    model = assemble(graph, [node.proto for node in nodes], reads)
    feeds = {name: values[name] for name in reads if name not in graph.weights}
    model.graph.input.extend(declare_rank(name, value) for name, value in feeds.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return run_reference(model, feeds, graph.data_folder)


def steps(graph: Graph, node: Node) -> bool:
    def inside() -> Iterator[onnx.NodeProto]:
        function = graph.function_of(node)
        return walk([node.proto, *(function.node if function else ())])

    return graph.is_random(node) or any(each.op_type in STEPPING for each in inside())


def _peak(value: np.ndarray) -> float:
    return float(np.abs(value[np.isfinite(value)].astype(np.float64)).max(initial=0))


def said_by(failure: ReferenceFailure) -> str:
    return printable(str(failure).partition("cannot run it: ")[2] or str(failure), 160)
