"""The shape of each tensor, and the value of each that follows from shapes, for all sizes that a model accepts."""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.graph.model import SHAPE_OPS, Node
from bisect_tool.graph.protos import declared_shape
from bisect_tool.inputs.specs import binding_dims
from bisect_tool.rewrite.builder import END
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rules.broadcast import BROADCASTING
from bisect_tool.rewrite.sizes.expression import Size, Symbol, Varying, is_at_least, quotient
from bisect_tool.rewrite.views import Declined, NodeView, require
from bisect_tool.rewrite.windows import windows_of

MOST_SIZES = 64  # In one tensor. The pads of eight axes are sixteen.
RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
WINDOWED = ("AveragePool", "Conv", "MaxPool")
Shape = tuple[Size, ...]


@dataclass(frozen=True)
class Windows:
    """How many windows fit, if the first leaves this much `room`."""

    room: Size
    stride: int
    rounding: Hashable


@dataclass(frozen=True)
class Part:
    """The length of a slice."""

    whole: Size
    bounds: tuple[Size, Size, Size]


@dataclass(frozen=True)
class Widest:
    """What these sizes are broadcast to."""

    sizes: frozenset[Size]


# What a size with no formula is made of, or else its name or place. Two that are made of the same are equal.
Unknown = Windows | Part | Widest | str | tuple[str, int]
Guess = Sequence[Size | Unknown | None]


class SymbolicSizes:
    """For the tensors of the main graph. Bodies are not entered."""

    def __init__(self, invariants: Invariants) -> None:
        self._invariants, self._scope, graph = invariants, invariants.scope(), invariants.graph
        self.shapes: dict[str, Shape] = {}
        self.values: dict[str, np.ndarray] = {}
        """Arrays of `Size`, for the integer tensors that follow from shapes and are no constants."""
        self.constants = set(invariants.fixed_values)
        self._symbols: dict[Unknown, Varying] = {}
        self.origins: dict[Size, Unknown] = {}
        self.rooms: list[Size] = []
        """What each convolution or pool has to spare along an axis. ONNX does not define less than 0."""
        binding = binding_dims(graph, invariants.values)
        # A dim's symbol is found in the first input that has it, and some targets have only floats.
        for name in (
            *graph.weights,
            *sorted(graph.inputs, key=lambda each: self._scope.type_of(each)[0] != np.float32),
        ):
            dims = declared_shape(graph.inputs[name]) if name in graph.inputs else None
            self._record(name, [str(dim) if dim in binding else None for dim in dims or ()])
        for name, value in graph.inputs.items():
            for axis, dim in enumerate(declared_shape(value) or ()):
                if parts := binding.get(str(dim)):
                    own, total = self.shapes[name], sum(self._symbols[part] for part in parts)
                    self.shapes[name] = (*own[:axis], total, *own[axis + 1 :])
        for node in graph.nodes:
            self._follow(node)

    def value(self, name: str) -> np.ndarray:
        """Raises `Declined` unless it is a few integers that are constant or follow from shapes."""
        if name not in self.constants:
            require(name in self.values, "its value depends on data")
            return self.values[name]
        value = self.constant(name)
        require(value.dtype.kind in "bi" and value.size <= MOST_SIZES, "it is no list of sizes")
        return value.astype(object)

    def constant(self, name: str) -> np.ndarray:
        value = self._scope.constant(name)
        return np.asarray(self._invariants.values[name] if value is None else value)

    def setting(self, node: NodeView, position: int, name: str, default: Sequence[int] = ()) -> list[Size]:
        given = node.optional(position)
        return list(self.value(given.name).flat if given else node.attributes.get(name, default))

    def shape(self, name: str) -> Shape:
        require(name in self.shapes, "its rank is not known")
        return self.shapes[name]

    def _follow(self, node: Node) -> None:
        graph, view, guesses = self._invariants.graph, NodeView(node.proto, self._scope), list[Guess]()
        known = all(name in self._invariants.values for name in node.writes)
        if known and self.constants.issuperset(node.reads) and not graph.is_random(node):
            self.constants.update(node.writes)
        elif not (node.proto.domain or graph.has_body(node)):
            with suppress(Declined):
                guesses = [rule(self, view)] if (rule := _SHAPES.get(node.op_type)) else self._by_onnx(view)
        for name, guess in zip(node.proto.output, [*guesses, *[()] * len(node.proto.output)], strict=False):
            self._record(name, guess)
        if known and graph.is_static(node) and node.writes[0] not in self.constants and not node.proto.domain:
            with suppress(Declined):
                value = np.asarray(self._value_of(view), object)
                if any(isinstance(each, Varying) for each in value.flat):
                    self.values[node.writes[0]] = value
                else:
                    self.constants.add(node.writes[0])

    def _record(self, name: str, guess: Guess) -> None:
        if name in self.constants and name not in self._invariants.graph.weights and name in self._invariants.values:
            self.shapes[name] = self._invariants.values[name].shape
        elif name and (inferred := self._scope.type_of(name)[1]) is not None:
            guess = guess if len(guess) == len(inferred) else [None] * len(inferred)
            self.shapes[name] = tuple(
                self._size(name, axis, guess[axis]) if fixed is None else fixed for axis, fixed in enumerate(inferred)
            )

    def _size(self, name: str, axis: int, guess: Size | Unknown | None) -> Size:
        if isinstance(guess, int | Varying):
            return guess
        guess = guess or (name, axis)
        if guess not in self._symbols:
            holders = (
                each for each, value in self._invariants.graph.inputs.items() if guess in (declared_shape(value) or ())
            )
            least = int(not all(self._scope.range_of(each).empty for each in (name, *holders)))
            self.origins[self._symbols.setdefault(guess, Varying.of(Symbol(name, axis, least)))] = guess
        return self._symbols[guess]

    def _value_of(self, node: NodeView) -> object:
        kind = node.op_type
        if kind in SHAPE_OPS:
            shape = self.shape(node.x.name)[node.attributes.get("start") : node.attributes.get("end")]
            return shape if kind == "Shape" else math.prod(shape)
        require(node.y.dtype.kind == "b" or (node.y.dtype.kind == "i" and node.y.dtype.itemsize >= 4), "it is no size")
        x, *others = (self.value(each.name) for each in node.inputs)
        if kind in ("Add", "Mul", "Sub", "Neg", "Div", "Equal"):
            return np.frompyfunc(_ARITHMETIC[kind], len(node.inputs), 1)(x, *others)
        if kind == "Concat":
            return np.concatenate([x, *others], node.axis)
        if kind == "Where":
            return np.where(x.astype(bool), *others)
        require(self.constants.issuperset(each.name for each in node.inputs[1:]), "its settings can vary")
        if kind == "Gather":
            return np.take(x, others[0].astype(np.int64), node.axis)
        if kind == "Transpose":
            return x.transpose(node.setting("perm"))
        if kind == "Slice":
            for axis, start, end, step in self.slices(node):
                x = x[(slice(None),) * axis + (slice(start, end, step),)]
            return x
        require(kind in RESHAPES or (kind == "Cast" and node.y.dtype.kind == "i"), "it has no formula")
        return x.reshape(self._invariants.values[node.y.name].shape)

    def slices(self, node: NodeView) -> list[tuple[int, Size, Size, Size]]:
        """Each axis of a Slice, with its start, end and step."""
        starts, ends = self.setting(node, 1, "starts"), self.setting(node, 2, "ends")
        axes, steps = self.setting(node, 3, "axes", range(len(ends))), self.setting(node, 4, "steps", [1] * len(ends))
        whole = [axis % node.x.rank for axis in axes if isinstance(axis, int)]
        require(len(whole) == len(axes), "its axes can vary")
        return list(zip(whole, starts, ends, steps, strict=True))

    def broadcast(self, *shapes: Shape) -> Guess:
        rank = max(map(len, shapes))
        padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
        return [self._widest(set(sizes) - {1}) for sizes in zip(*padded, strict=True)]

    def _widest(self, sizes: set[Size]) -> Size | Unknown:
        fixed = [each for each in sizes if isinstance(each, int)]
        if fixed or len(sizes) < 2:
            return next(iter([*fixed, *sizes]), 1)
        flat = (part.sizes if isinstance(part := self.origins.get(each), Widest) else {each} for each in sizes)
        return Widest(frozenset[Size]().union(*flat))

    def _by_onnx(self, node: NodeView) -> list[Guess]:
        """ONNX's inference hands the names of dims on."""
        names: dict[Size, str] = {}
        types, data = {}, {}
        for each in node.inputs:
            dims = [n if isinstance(n, int) else names.setdefault(n, str(len(names))) for n in self.shape(each.name)]
            types[each.name] = onnx.helper.make_tensor_type_proto(
                onnx.helper.np_dtype_to_tensor_dtype(each.dtype), dims
            )
            if each.name in self.constants and math.prod(self.shape(each.name)) in range(MOST_SIZES):
                data[each.name] = onnx.numpy_helper.from_array(self.constant(each.name), each.name)
        try:
            opsets = [onnx.helper.make_opsetid("", node.opset)]
            found = onnx.shape_inference.infer_node_outputs(node.schema, node.proto, types, data, opset_imports=opsets)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return []
        sizes: dict[int | str | None, Size] = {name: size for size, name in names.items()}
        shapes = (declared_shape(onnx.ValueInfoProto(type=found.get(name))) or () for name in node.proto.output)
        return [[dim if isinstance(dim, int) else sizes.get(dim) for dim in shape] for shape in shapes]


def _divided(a: Size, b: Size) -> Size:
    if (exact := quotient(a, b)) is None:
        raise Declined("it may leave a remainder")
    return exact


def _are_equal(a: Size, b: Size) -> bool:
    require(a == b or is_at_least(a, b + 1) or is_at_least(b, a + 1), "they may or may not be equal")
    return a == b


_ARITHMETIC: dict[str, Callable[..., object]] = {
    "Add": lambda a, b: a + b,
    "Div": _divided,
    "Equal": _are_equal,
    "Mul": lambda a, b: a * b,
    "Neg": lambda a: -a,
    "Sub": lambda a, b: a - b,
}


def _reshaped(sizes: SymbolicSizes, node: NodeView) -> Guess:
    own, wanted = sizes.shape(node.x.name), sizes.setting(node, 1, "shape")
    for axis, size in enumerate(wanted):
        if size == 0 and not node.attributes.get("allowzero"):
            wanted[axis] = own[axis]
        elif isinstance(size, Varying):  # It must not turn out to be -1, or a 0 that copies another size.
            is_kept = node.attributes.get("allowzero") or own[axis : axis + 1] == (size,)
            require(is_at_least(size, 0 if is_kept else 1), "one of its sizes may be 0 or -1")
    rest = quotient(math.prod(own), math.prod(each for each in wanted if each != -1))
    return [rest if each == -1 else each for each in wanted]


def bound_of(position: Size, size: Size) -> Size | None:
    """Where a Slice with a positive step takes this start or end to be. None if that depends on the sizes."""
    if isinstance(position, int) and abs(position) >= END:
        return size if position > 0 else 0
    if is_at_least(-1, position):
        position += size
    elif not is_at_least(position, 0):
        return None
    if is_at_least(position, size) or is_at_least(0, position):
        return size if is_at_least(position, size) else 0
    return position if is_at_least(position, 0) and is_at_least(size, position) else None


def _sliced(sizes: SymbolicSizes, node: NodeView) -> Guess:
    own = sizes.shape(node.x.name)
    shape: list[Size | Unknown] = list(own)
    for axis, start, end, step in sizes.slices(node):
        first, last = bound_of(start, own[axis]), bound_of(end, own[axis])
        if first is not None and last is not None and step == 1 and is_at_least(last, first):
            shape[axis] = last - first
        elif len(fixed := [each for each in (own[axis], start, end, step) if isinstance(each, int)]) == 4:
            shape[axis] = len(range(fixed[0])[slice(*fixed[1:])])
        else:
            shape[axis] = Part(own[axis], (start, end, step))
    return shape


def _windowed(sizes: SymbolicSizes, node: NodeView) -> Guess:
    own = sizes.shape(node.x.name)
    shape: list[Size | Unknown] = [own[0], sizes.shape(node.inputs[1].name)[0] if node.op_type == "Conv" else own[1]]
    for window in windows_of(node):
        room = own[window.axis] + window.before + window.after - window.span
        rounding = node.setting("auto_pad"), node.setting("ceil_mode") and (window, node.op_type)
        sizes.rooms.append(room)
        shape.append(room + 1 if window.stride == 1 else Windows(room, window.stride, rounding))
    return shape


def _multiplied(sizes: SymbolicSizes, node: NodeView) -> Guess:
    a, b = (sizes.shape(each.name) for each in node.inputs)
    return [*sizes.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[-1:][: len(b) - 1]]


def _joined(sizes: SymbolicSizes, node: NodeView) -> Guess:
    """Where the parts' sizes must agree, one that is fixed says most."""
    require(len({each.rank for each in node.inputs}) == 1, "an empty part has another rank")
    columns = zip(*(sizes.shape(each.name) for each in node.inputs), strict=True)
    return [
        sum(column) if axis == node.axis else min(column, key=lambda size: isinstance(size, Varying))
        for axis, column in enumerate(columns)
    ]


def _counted(sizes: SymbolicSizes, node: NodeView) -> Guess:
    start, end, step = (sizes.value(each.name).item() for each in node.inputs)
    require(step == 1 and is_at_least(end, start), "its length has no formula")
    return [end - start]


def _padded(sizes: SymbolicSizes, node: NodeView) -> Guess:
    require(not node.optional(3), "it pads some axes only")
    own, pads = sizes.shape(node.x.name), sizes.setting(node, 1, "pads")
    return [size + pads[axis] + pads[len(own) + axis] for axis, size in enumerate(own)]


def _resized(sizes: SymbolicSizes, node: NodeView) -> Guess:
    own = sizes.shape(node.x.name)
    require(node.opset >= 11 and not node.setting("axes"), "its sizes are not given for every axis")
    if (wanted := sizes.setting(node, 3, "sizes")) and node.setting("keep_aspect_ratio_policy", "stretch") == "stretch":
        return wanted
    require("crop" not in node.setting("coordinate_transformation_mode"), "it crops")
    scales = node.setting("scales") or [math.nan] * len(own)
    return [size * int(scale) if scale % 1 == 0 else None for size, scale in zip(own, scales, strict=True)]


def _flattened(sizes: SymbolicSizes, node: NodeView) -> Guess:
    own, axis = sizes.shape(node.x.name), node.setting("axis")
    return [math.prod(own[:axis]), math.prod(own[axis:])]


def _elementwise(sizes: SymbolicSizes, node: NodeView) -> Guess:
    return sizes.broadcast(*(sizes.shape(each.name) for each in node.inputs))


_SHAPES: dict[str, Callable[[SymbolicSizes, NodeView], Guess]] = {
    **dict.fromkeys((*BROADCASTING.split(), "Where"), _elementwise),
    **dict.fromkeys(WINDOWED, _windowed),
    "Concat": _joined,
    "ConstantOfShape": lambda sizes, node: sizes.setting(node, 0, "input"),
    "Expand": lambda sizes, node: sizes.broadcast(sizes.shape(node.x.name), tuple(sizes.setting(node, 1, "shape"))),
    "Flatten": _flattened,
    "MatMul": _multiplied,
    "Pad": _padded,
    "Range": _counted,
    "Reshape": _reshaped,
    "Resize": _resized,
    "Slice": _sliced,
    "Tile": lambda sizes, node: [
        a * b for a, b in zip(sizes.shape(node.x.name), sizes.setting(node, 1, "repeats"), strict=True)
    ],
}
