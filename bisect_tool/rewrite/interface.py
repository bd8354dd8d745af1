"""How the inputs and outputs of a cured model relate to those of the user's, and the changes that alter them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import declared_shape
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.rewrite.editing import names_in, rename
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.tidy import sweep
from bisect_tool.rewrite.rule import Sizes
from bisect_tool.rewrite.rules.low_rank import MOST_RANK


@dataclass(frozen=True)
class Interface:
    """By default, the cured model takes and gives just what the user's does."""

    floats: Mapping[str, str] = field(default_factory=dict)
    """The float32 inputs that stand for ones of another type, each with the name of the user's."""
    sizes: Mapping[str, Sizes] = field(default_factory=dict)
    """The inputs in which a free dim was fixed. None is a dim that is still free."""
    least: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """By input and axis, the least size of a free dim that has one."""
    most: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """Likewise the capacity, where a table of positions needs one."""
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The inputs that became constants."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """The outputs that it lacks since they repeat an input of the user's or another output, each with that name."""
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)
    """The outputs that it lacks since they never change."""
    merged: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The user's inputs and outputs that have `with_four_axes` in it, each with its own shape."""
    replaces_float16: bool = False
    """It computes in float32 what the user's model rounds to float16, so the two differ by that rounding."""

    def outputs(self, given: Tensors, own: Tensors) -> Tensors:
        """All of the user's outputs, from the user's inputs and the cured model's `own` outputs."""
        restored = {name: own[name].reshape(shape) for name, shape in self.merged.items() if name in own}
        known = {**given, **own, **restored, **self.constants}
        for name, source in self.copies.items():
            known[name] = known[source]
        return {name: known[name] for name in (*own, *self.constants, *self.copies)}

    def feeds(self, graph: Graph, given: Tensors) -> dict[str, np.ndarray]:
        """The user's inputs, as the cured model takes them."""
        given = {name: x.reshape(with_four_axes(x.shape)) if name in self.merged else x for name, x in given.items()}
        cast = {name: given[source].astype(np.float32) for name, source in self.floats.items()}
        return {name: cast[name] if name in cast else given[name] for name in graph.inputs}

    def limits(self, graph: Graph, given: Limits) -> Limits:
        """Those on the user's inputs, as limits on the cured model's."""
        sources = {name: self.floats.get(name, name) for name in graph.inputs}
        return {name: given[source] for name, source in sources.items() if source in given}

    def tightened(self, given: Limits, own: Limits) -> Limits:
        """Those on the user's inputs, within which the cured model's keep to its `own`."""
        limits = dict(given)
        for name, allowed in own.items():
            source = self.floats.get(name, name)
            limits[source] = limits.get(source, allowed) & allowed
        return limits


def with_fixed_sizes(
    graph: Graph, interface: Interface, samples: Sequence[Tensors], only_batch: bool
) -> tuple[onnx.ModelProto, Interface] | None:
    """Fix each free dim that has one size in all samples. None if there is none."""
    model, sizes = _copy(graph.model), dict(interface.sizes)
    declared = {name: declared_shape(value) or (None,) * samples[0][name].ndim for name, value in graph.inputs.items()}
    batches = {shape[0] for shape in declared.values() if shape and isinstance(shape[0], str)}
    for value in (each for each in model.graph.input if each.name in declared):
        shape = list(declared[value.name])
        for axis, dim in enumerate(shape):
            seen = {sample[value.name].shape[axis] for sample in samples}
            is_batch = not axis or dim in batches or (dim is None and seen == {1})
            if not isinstance(dim, int) and len(seen) == 1 and (is_batch or not only_batch):
                shape[axis] = seen.pop()
        if tuple(shape) != declared[value.name]:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
            sizes[value.name] = tuple(dim if isinstance(dim, int) else None for dim in shape)
    return (model, replace(interface, sizes=sizes)) if sizes != interface.sizes else None


def with_fixed_channels(graph: Graph, interface: Interface) -> tuple[onnx.ModelProto, Interface] | None:
    """Exporters leave an input's channels free, though its first Conv takes only one number of them."""
    counts = {
        node.reads[0]: graph.initializers[node.reads[1]].dims[1] * node.attribute("group", 1)
        for node in graph.nodes
        if node.op_type == "Conv" and node.reads[0] in graph.inputs and node.reads[1] in graph.initializers
    }
    shapes = {name: declared_shape(graph.inputs[name]) for name in counts if name not in interface.floats}
    if not (free := {name: shape for name, shape in shapes.items() if shape and not isinstance(shape[1], int)}):
        return None
    model, sizes = _copy(graph.model), dict(interface.sizes)
    for value in (each for each in model.graph.input if each.name in free):
        value.type.tensor_type.shape.dim[1].dim_value = counts[value.name]
        sizes[value.name] = tuple(dim if isinstance(dim, int) else None for dim in declared_shape(value) or ())
    return model, replace(interface, sizes=sizes)


def with_fixed_switches(
    graph: Graph, interface: Interface, samples: Sequence[Tensors], op_type: str = "If"
) -> tuple[onnx.ModelProto, Interface] | None:
    """Make constants of the single integers and booleans that alone decide an If, or else count a Loop's steps.

    They must be the same in all samples.
    """
    values: dict[str, np.ndarray] = {}
    for node in (each for each in graph.nodes if each.op_type == op_type and each.proto.input[0]):
        deciding, pending = set(), [node.reads[0]]
        while pending:
            if (name := pending.pop()) not in deciding and name not in graph.static:
                deciding.add(name)
                pending += graph.producer[name].reads if name in graph.producer else ()
        given = {name: samples[0][name] for name in graph.inputs if name in deciding}
        if all(
            value.size == 1 and value.dtype.kind in "biu" and all(each[name] == value for each in samples)
            for name, value in given.items()
        ):
            values |= given
    if not values:
        return None
    model = _copy(graph.model)
    _drop_inputs(model, set(values))
    for name, value in values.items():
        model.graph.node.insert(
            0, onnx.helper.make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(value))
        )
    return model, replace(interface, values={**interface.values, **values})


def with_float_ends(invariants: Invariants, interface: Interface) -> tuple[onnx.ModelProto, Interface] | None:
    """Leave it to the caller to give integer inputs as floats, and to read whole floats as integers."""
    graph, scope = invariants.graph, invariants.scope()
    model, floats, taken = _copy(graph.model), dict(interface.floats), names_in(graph.model)
    graph, changed = Graph(model, graph.data_folder), False
    outputs = {value.name: value for value in model.graph.output}

    def keeps_values(cast: Node) -> bool:
        source, wanted = (scope.type_of(name)[0] for name in (cast.reads[0], cast.writes[0]))
        whole = Range(0, 1, fractions=False) if wanted == np.bool_ else Range(fractions=False)
        return source == np.float32 and scope.range_of(cast.reads[0]) <= whole

    for node in (each for each in graph.nodes if each.op_type == "Cast"):
        source, result = graph.inputs.get(node.reads[0]), outputs.get(node.writes[0])
        if source and node.attribute("to") == onnx.TensorProto.FLOAT and _is_whole(source):
            name = next((new for new, old in floats.items() if old == source.name), f"{source.name}_float")
            while name in taken and name not in floats:
                name += "_"
            if name not in floats:
                twin = model.graph.input.add(name=name, type=source.type)
                twin.type.tensor_type.elem_type, floats[name] = onnx.TensorProto.FLOAT, source.name
            node.proto.input[0] = name
        elif result and _is_whole(result) and not graph.consumers.get(result.name) and keeps_values(node):
            result.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        else:
            continue
        node.proto.op_type, changed = "Identity", True
        del node.proto.attribute[:]
    if not changed:
        return None
    sweep(model)
    _drop_inputs(model, set(floats.values()) - {*Graph(model).consumers, *outputs})
    return model, replace(interface, floats=floats)


def with_four_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return 1, math.prod(shape[:-2]), *shape[-2:]


def with_merged_axes(invariants: Invariants, interface: Interface) -> tuple[onnx.ModelProto, Interface] | None:
    """Leave it to the caller to reshape the inputs and outputs of a fixed shape with over four axes."""
    graph, taken, merged = invariants.graph, names_in(invariants.graph.model), dict(interface.merged)
    model, inner = _copy(graph.model), {}
    before, after = list[onnx.NodeProto](), list[onnx.NodeProto]()
    for value in (*model.graph.input, *model.graph.output):
        name, is_input = value.name, value.name in graph.inputs
        shape = invariants.values[name].shape if name in invariants.values and name in invariants.fixed_shapes else ()
        if len(shape) <= MOST_RANK or is_input == (name in graph.outputs) or 0 in shape:
            continue
        inner[name] = next(
            x for count in itertools.count() if {x := f"{name}_whole{count}", f"{x}_shape"}.isdisjoint(taken)
        )
        merged[interface.floats.get(name, name)], sizes = shape, f"{inner[name]}_shape"
        ends = (name, inner[name]) if is_input else (inner[name], name)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.array(shape if is_input else with_four_axes(shape)), sizes)
        )
        (before if is_input else after).append(onnx.helper.make_node("Reshape", [ends[0], sizes], [ends[1]]))
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, with_four_axes(shape)))
    nodes = [*model.graph.node]
    for node in nodes:
        rename(node, inner)
        node.output[:] = [inner.get(name, name) for name in node.output]
    del model.graph.node[:]
    model.graph.node.extend([*before, *nodes, *after])
    return (model, replace(interface, merged=merged)) if inner and model.ir_version >= 4 else None


def with_computed_outputs(invariants: Invariants, interface: Interface) -> tuple[onnx.ModelProto, Interface] | None:
    """Leave the outputs that are inputs, constants or other outputs to the caller. None if all or none are."""
    graph, scope = invariants.graph, invariants.scope()
    copies, constants, kept = dict[str, str](), dict[str, np.ndarray](), dict[str, str]()
    for name in graph.outputs:
        source = name
        while (node := graph.producer.get(source)) and node.op_type == "Identity" and not node.proto.domain:
            source = node.reads[0]
        if (value := scope.constant(source)) is not None:
            constants[name] = value
        elif source in graph.inputs:
            copies[name] = interface.floats.get(source, source)
        elif kept.setdefault(source, name) != name:
            copies[name] = kept[source]
    if not 0 < len(kept) < len(graph.model.graph.output):
        return None
    model, declared = _copy(graph.model), {value.name: value for value in graph.model.graph.output}
    del model.graph.output[:]
    model.graph.output.extend(declared[name] for name in kept.values())
    sweep(model)
    _drop_inputs(model, set(graph.inputs) - set(Graph(model).consumers))
    return model, replace(
        interface, copies=copies | {**interface.copies}, constants=constants | {**interface.constants}
    )


def _is_whole(value: onnx.ValueInfoProto) -> bool:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)).kind in "biu"


def _copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the inner shapes, which may no longer hold."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    return copy


def _drop_inputs(model: onnx.ModelProto, names: set[str]) -> None:
    for position in reversed(range(len(model.graph.input))):
        if model.graph.input[position].name in names:
            del model.graph.input[position]
