"""The nodes of a model, in bodies too, with what the sample shows of their tensors, grouped by signature."""

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx

from bisect_tool.graph.bodies import open_subgraph
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.patterns import Signature, signature_of
from bisect_tool.graph.protos import declare_rank, declared_shape, subgraphs_of, walk
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Tensors, without_large_weights
from bisect_tool.inputs.limits import Range
from bisect_tool.reference.runtime import Reference, ReferenceFailure, session_of
from bisect_tool.rewrite.invariants import BodyInvariants, Invariants, Path, Place, key_of
from bisect_tool.search.operators import roles
from bisect_tool.search.operators.roles import MAKING_INF, MAKING_NAN, SUMMING, TAKING_NAN, Role, role_of
from bisect_tool.thresholds import LARGE_SETTING, MOST_SETTINGS

# Their float constants are learnt, and only the signs decide what a target does.
WEIGHTED = """Add BatchNormalization Conv ConvTranspose DequantizeLinear Div Gemm InstanceNormalization
LayerNormalization MatMul Mul QLinearConv QLinearMatMul QuantizeLinear Sub"""
NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
COMMUTING = ("Add", "Mul")


@dataclass(frozen=True)
class FreeSize:
    """A dim that can vary. Those that were seen to move together are equal."""

    seen: tuple[int, ...]
    """On the sample, and with the free dims of the model's inputs doubled."""
    is_batch: bool = False
    can_be_zero: bool = field(default=False, compare=False)


@dataclass(eq=False)
class Body:
    """One graph of the model, as it ran on the sample."""

    path: Path
    graph: Graph
    values: Tensors
    invariants: Invariants
    resized: Mapping[bool, Tensors]
    """For the batch and for the other free dims, tensors with the shapes that doubling those gives."""
    inputs_vary: bool = False
    """Whether what it is handed can have other shapes on other values."""

    @property
    def scope(self) -> BodyInvariants:
        return self.invariants.scope(self.path)

    def has(self, name: str) -> bool:
        return name in self.values or name in self.graph.initializers

    def value(self, name: str) -> np.ndarray:
        if name in self.graph.large_weights:
            return self.graph.large_weights[name]
        if name in self.graph.initializers and name not in self.values:
            return onnx.numpy_helper.to_array(self.graph.initializers[name], str(self.graph.data_folder or ""))
        return np.asarray(self.values[name])

    def shape(self, name: str) -> tuple[int, ...]:
        weight = self.graph.initializers.get(name)
        return self.values[name].shape if weight is None else tuple(weight.dims)

    def is_constant(self, name: str) -> bool:
        if not self.path:
            return name in self.graph.initializers or name in self.invariants.fixed_values
        return name in self._constants

    def dims(self, name: str) -> tuple[int | FreeSize, ...]:
        """Inference gives up on many fixed dims, so one is free only if it was seen to move, or plainly can."""
        shape, inferred = self.shape(name), self.scope.type_of(name)[1]
        if self.is_constant(name):
            return shape
        others = {
            batch: run[name].shape
            for batch, run in self.resized.items()
            if name in run and run[name].ndim == len(shape)
        }
        can_vary = name in self.data_shaped or (not self.path and name in self.graph.inputs)

        def dim(axis: int, size: int) -> int | FreeSize:
            moved = [batch for batch, other in others.items() if other[axis] != size]
            if moved or (can_vary and not (inferred and len(inferred) == len(shape) and inferred[axis] is not None)):
                seen = (size, *(other[axis] for other in others.values()))
                return FreeSize(seen, moved == [True], self._input_dims.get(seen, name in self.data_shaped))
            return size

        return tuple(dim(axis, size) for axis, size in enumerate(shape))

    def range_of(self, name: str) -> Range:
        """The proved range allows all that it cannot rule out. An Inf or a NaN counts only if something makes one."""
        if self.is_constant(name):
            return Range()
        found = self.scope.range_of(name)
        if found.is_finite or (name in self.values and not np.isfinite(self.values[name]).all()):
            return found
        if not _has_source(self.scope, name, MAKING_INF, past_sums=False):
            found = replace(found, minus_inf=False, plus_inf=False)
        is_tested = self.graph.producer.get(name) in self.nan_matters
        return found if _has_source(self.scope, name, MAKING_NAN, is_tested) else replace(found, nan=False)

    @cached_property
    def _input_dims(self) -> dict[tuple[int, ...], bool]:
        """For each free dim of the model's inputs, as `FreeSize.seen`, whether an input that has it may be empty."""
        dims: dict[tuple[int, ...], bool] = defaultdict(bool)
        for name in () if self.path else (each for each in self.graph.inputs if each in self.values):
            for seen in zip(self.shape(name), *(run[name].shape for run in self.resized.values()), strict=True):
                dims[seen] |= self.scope.range_of(name).empty
        return dict(dims)

    @cached_property
    def _constants(self) -> set[str]:
        if not self.invariants.graph.has_dynamic_inputs:
            return set(self.graph.static)
        constants = {name for name in self.graph.initializers if self.scope.constant(name) is not None}
        for node in self.graph.nodes:
            constants.update(node.writes if constants.issuperset(node.reads) and self.graph.is_static(node) else ())
        return constants

    @cached_property
    def data_shaped(self) -> set[str]:
        """The tensors whose shapes may depend on values."""
        graph = self.graph
        names = set(graph.inputs if self.inputs_vary else ())
        for node in graph.nodes:
            is_set_by_data = not graph.is_random(node) and any(
                role_of(node, name) is Role.SETTING and name not in graph.static and self._is_whole(name)
                for name in node.reads
            )
            if is_set_by_data or node.op_type in {*DATA_DEPENDENT_OPS, "Loop"} or not names.isdisjoint(node.reads):
                names.update(node.writes)
        return names

    def _is_whole(self, name: str) -> bool:
        return name in self.values and self.values[name].dtype == np.int64

    @cached_property
    def _floats(self) -> set[Node]:
        given = {name for name in self.graph.producer if name in self.values and self.values[name].dtype.kind == "f"}
        return {self.graph.producer[name] for name in given}

    @cached_property
    def before_absorbing(self) -> set[Node]:
        """The nodes of whose Inf the model can make a finite value, before a sum turns that to NaN."""
        return self._before(roles.ABSORBING_INF, SUMMING)

    @cached_property
    def before_compressing(self) -> set[Node]:
        """The nodes whose Inf the model can tell from the largest float."""
        return self._before(roles.COMPRESSING, SUMMING | roles.SQUASHING)

    def _before(self, readers: frozenset[str], stops: frozenset[str]) -> set[Node]:
        found: set[Node] = set()

        def passes_on(node: Node) -> bool:
            return node in found and node.op_type not in stops and not _centres(self.graph, node)

        for node in reversed(self.graph.nodes):
            after = (each for each in self.graph.consumers_of(node) if not self.graph.is_static(each))
            if any(each.op_type in readers or passes_on(each) for each in after):
                found.add(node)
        return found

    @cached_property
    def nan_spoils(self) -> set[str]:
        """The tensors whose NaN gets to an output as it is, or to a cast to integers, which ONNX leaves open."""
        graph, unguarded = self.graph, {node for node in self._floats if node.op_type != "Where"}
        casts = [node for node in graph.nodes if node.op_type == "Cast" and node not in self._floats]
        ends = [*graph.outputs, *(node.reads[0] for node in casts if node.attribute("to") != onnx.TensorProto.BOOL)]
        last = unguarded.intersection(graph.producer[name] for name in ends if name in graph.producer)
        return {name for node in graph.upstream(last, unguarded) for name in node.writes}

    @cached_property
    def nan_matters(self) -> set[Node]:
        """The nodes whose NaN the model tests for, on the way to an output that would not be NaN anyway."""
        graph = self.graph
        tests = {node for node in graph.nodes if any(map(_tests_for_nan, walk([node.proto])))}
        if not tests:
            return set()
        floats, everything = self._floats, set(graph.nodes)
        unguarded = {node for node in floats if node.op_type != "Where"} - tests
        nodes: set[Node] = set()
        for last in {graph.producer[name] for name in graph.outputs if name in graph.producer}:
            tested = graph.upstream(tests.intersection(graph.upstream([last], everything)), floats)
            nodes |= set(tested).difference(graph.upstream([last], unguarded) if last in unguarded else ())
        return nodes


def _has_source(
    scope: BodyInvariants, name: str, makers: frozenset[str], past_sums: bool, ends: Container[str] = ()
) -> bool:
    """Whether a value that is not finite can get here from an input, a constant, or one of the `makers`.

    The way back stops at `ends`.
    """
    pending, met = [(scope.owner_of(name), name)], set()
    while pending:
        owner, tensor = key = pending.pop()
        if key in met or tensor in ends or owner.range_of(tensor).is_finite:
            continue
        met.add(key)
        node = owner.graph.producer.get(tensor)
        if node is None:
            if not (owner.path and tensor in owner.graph.inputs):  # Of what a loop carries, nothing is known.
                return True
        elif makers is MAKING_INF and node.op_type == "Div" and owner.range_of(node.reads[-1]).low > 0:
            pending.append((owner.owner_of(node.reads[0]), node.reads[0]))  # It only hands its numerator's Inf on.
        elif not node.reads or any(each.op_type in makers for each in walk([node.proto])):
            return True
        elif past_sums or not (node.op_type in SUMMING or _centres(owner.graph, node)):
            pending += [(owner.owner_of(each), each) for each in node.reads]
    return False


def _centres(graph: Graph, node: Node) -> bool:
    """x - mean(x), with which a normalisation that is written out makes NaN of an Inf, as the operator does."""
    mean = graph.producer.get(node.reads[-1]) if node.op_type == "Sub" else None
    return mean is not None and mean.op_type == "ReduceMean" and mean.reads[0] == node.reads[0]


def _tests_for_nan(node: onnx.NodeProto) -> bool:
    return node.op_type == "IsNaN" or (node.op_type == "Equal" and len(set(node.input)) == 1)


@dataclass(frozen=True, eq=False)
class Site:
    """A node in its graph."""

    body: Body
    node: Node

    @property
    def place(self) -> Place:
        return self.body.path, key_of(self.node.proto)

    @property
    def outputs(self) -> list[str]:
        return self.body.graph.used_outputs(self.node)

    @property
    def has_values(self) -> bool:
        return all(map(self.body.has, (*self.node.reads, *self.outputs)))

    @property
    def elements(self) -> int:
        return sum(math.prod(self.body.shape(name)) for name in self.node.reads)

    @property
    def is_inner(self) -> bool:
        """Whether it keeps its input's rank and hands its result on, so that a converter may pad that with ones."""
        body, graph = self.body, self.body.graph
        keeps_rank = len({len(body.shape(name)) for name in (self.node.reads[0], *self.outputs)}) == 1
        return keeps_rank and not body.path and set(graph.outputs).isdisjoint(self.outputs)

    @property
    def reads_empty(self) -> bool:
        """Whether the sample really gives it an empty tensor. A body may not have run."""
        computed = (name for name in self.node.reads if not self.body.is_constant(name))
        return not self.body.path and any(0 in self.body.shape(name) for name in computed)

    @property
    def is_no_op(self) -> bool:
        """Alone it would be an empty model, which converters refuse."""
        if (neutral := NEUTRAL.get(self.node.op_type)) is not None:
            for kept, other in (
                self.node.proto.input,
                *[self.node.proto.input[::-1]] * (self.node.op_type in COMMUTING),
            ):
                is_neutral = self.body.is_constant(other) and bool((self.body.value(other) == neutral).all())
                if is_neutral and self.body.shape(kept) == self.body.shape(self.outputs[0]):
                    return True
        if self.node.op_type not in ("Cast", "CastLike", "Dropout", "Expand", "Identity", "Reshape", "Slice"):
            return False
        x, y = self.body.value(self.node.reads[0]), self.body.value(self.outputs[0])
        return x.dtype == y.dtype and x.shape == y.shape and (self.node.op_type != "Slice" or np.array_equal(x, y))

    def range_of(self, name: str) -> Range:
        """An input's NaN is left out where all that it can do is to make the model's outputs NaN."""
        body, source, found = self.body, self.body.graph.producer.get(name), self.body.range_of(name)
        if self.node in body.nan_matters:
            is_kept = self.node.op_type in TAKING_NAN or source is None or source in body.nan_matters
        else:
            is_kept = self.node.op_type in TAKING_NAN and _has_source(
                body.scope, name, MAKING_NAN, False, body.nan_spoils
            )
        return found if is_kept or name in self.node.writes else replace(found, nan=False)

    def signature(self) -> Signature:
        body, node, strides = self.body, self.node, self.node.attribute("strides", [])

        def tensor(name: str) -> Hashable:
            if name in node.writes and name not in self.outputs:
                return None
            dims, is_constant = body.dims(name), body.is_constant(name)
            sizes = [min(size, 2) if isinstance(size, int) else None for size in dims]
            if name == node.reads[0]:
                sizes += [a % b for a, b in zip(dims[2:], strides, strict=False) if isinstance(a, int) and b > 0]
            position = node.reads.index(name) if name in node.reads else None
            kind = (position, str(body.scope.type_of(name)[0]), *sizes, is_constant, name in body.graph.static)
            is_setting = position is not None and role_of(node, name) in (Role.SETTING, Role.INDEX)
            if not (is_constant or (is_setting and name in body.graph.static)):
                return kind
            if math.prod(body.shape(name)) > MOST_SETTINGS:
                return kind
            array = body.value(name)
            if array.dtype.kind == "f" and node.op_type in WEIGHTED.split():
                return *kind, str(np.unique(np.where(np.isfinite(array), np.sign(array), array)))
            if array.dtype.kind == "i" and is_setting:
                array = np.clip(array, -LARGE_SETTING, LARGE_SETTING)
            return *kind, str(array.tolist())

        ranges = (body.range_of(name) for name in node.reads if not body.is_constant(name))
        can_be_inf = node.op_type in MAKING_INF or any(each.minus_inf or each.plus_inf for each in ranges)
        inf_matters = can_be_inf and (node in body.before_absorbing, node in body.before_compressing)
        return *signature_of(node, tensor), body.scope.opset, node in body.nan_matters, inf_matters


def sites_in(invariants: Invariants, like: Reference) -> tuple[dict[Signature, list[Site]], list[Node]]:
    """The nodes by signature, and those that the sample gives no values for. Arithmetic on shapes is left out."""
    graph, groups, left = invariants.graph, defaultdict(list), []
    feeds = {name: invariants.values[name] for name in graph.inputs if name in invariants.values}
    resized = _shapes_on(graph, {batch: _doubled(graph, feeds, batch) for batch in (False, True)})
    for each in _walk(Body((), graph, invariants.values, invariants, resized), like):
        if isinstance(each, Node):
            left.append(each)
        elif not each.has_values:
            left.append(each.node)
        elif not each.is_no_op:
            groups[each.signature()].append(each)
    return dict(groups), left


def _walk(body: Body, like: Reference) -> Iterator[Site | Node]:
    graph = body.graph
    for node in graph.operators:
        if not (graph.is_static(node) or graph.is_random(node)):
            yield Site(body, node)
        for name, _ in () if graph.is_static(node) else subgraphs_of(node.proto):
            try:
                inner, feeds = _opened(graph, node, name, body.values)
            except (KeyError, IndexError):  # It takes a sequence, or has nothing to scan.
                yield node
                continue
            others = {}
            for batch, run in body.resized.items():
                with suppress(KeyError, IndexError):
                    others[batch] = _opened(graph, node, name, run)[1]
            path, values = (*body.path, (key_of(node.proto), name)), like.on(feeds, inner).partial_values()
            varies = not body.data_shaped.isdisjoint(node.reads)
            yield from _walk(Body(path, inner, values, body.invariants, _shapes_on(inner, others), varies), like)


def _opened(graph: Graph, node: Node, name: str, values: Tensors) -> tuple[Graph, Tensors]:
    """A branch, or the first iteration, whether or not the sample gets there."""

    def given(each: str) -> np.ndarray:
        if each in graph.initializers:
            return onnx.numpy_helper.to_array(graph.initializers[each], str(graph.data_folder or ""))
        return values[each]

    arguments: Sequence[np.ndarray] = ()
    if node.op_type == "Loop":
        arguments = [np.array(0, np.int64), np.array(True), *map(given, node.proto.input[2:])]
    elif node.op_type == "Scan":
        inputs, scanned = [*map(given, node.proto.input)], node.attribute("num_scan_inputs")
        axes = node.attribute("scan_input_axes", [0] * scanned)
        items = (np.asarray(np.take(each, 0, axis)) for each, axis in zip(inputs[-scanned:], axes, strict=True))
        arguments = [*inputs[:-scanned], *items]
    names = [value.name for value in node.attribute(name).input]
    return open_subgraph(graph, node, name, values, dict(zip(names, arguments, strict=False)))


def _doubled(graph: Graph, feeds: Tensors, batch: bool) -> Tensors | None:
    """Doubling keeps a dim that is the sum of others right."""
    doubled = {}
    for name, value in feeds.items():
        shape = declared_shape(graph.inputs[name]) or [None] * value.ndim
        is_doubled = [not isinstance(n, int) and batch == (axis == 0 < value.ndim - 1) for axis, n in enumerate(shape)]
        doubled[name] = np.tile(value, [1 + each for each in is_doubled]) if any(is_doubled) else value
    return doubled if any(doubled[name].shape != feeds[name].shape for name in feeds) else None


def _shapes_on(graph: Graph, samples: Mapping[bool, Tensors | None]) -> dict[bool, Tensors]:
    """For each sample that the reference takes, arrays of its tensors' shapes. Only what a body reads has values."""
    given = {key: feeds for key, feeds in samples.items() if feeds}
    if not given:
        return {}
    model = without_large_weights(graph)
    for declarations in (model.graph.input, model.graph.output, model.graph.value_info):
        del declarations[:]
    model.ir_version = max(model.ir_version, 4)
    fed = {**next(iter(given.values())), **graph.large_weights}
    model.graph.input.extend(declare_rank(name, value) for name, value in fed.items())
    handed = {name for node in graph.nodes if graph.has_body(node) for name in node.reads if name in graph.producer}
    nodes = [node for node in graph.operators if not any(word in node.op_type for word in ("Sequence", "Optional"))]
    measured = {f"{name}::shape": name for node in nodes for name in node.writes if name not in handed}
    model.graph.node.extend(onnx.helper.make_node("Shape", [name], [shape]) for shape, name in measured.items())
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (*sorted(handed), *measured))
    runs: dict[bool, Tensors] = {}
    with suppress(ReferenceFailure):
        session = session_of(graph, model)
        for key, feeds in given.items():
            with suppress(ReferenceFailure):
                out = session(feeds)
                shapes = {name: np.broadcast_to(False, tuple(out[shape])) for shape, name in measured.items()}
                runs[key] = {**feeds, **shapes, **{name: out[name] for name in handed if name in out}}
    return runs
