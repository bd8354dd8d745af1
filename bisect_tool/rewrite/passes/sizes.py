"""Arithmetic on shapes worked out, in a model whose dims stay free. Converters for phones can follow little of it.

What is the same at all sizes becomes a constant, and a Reshape with one size that can vary gets a -1. With z(n), a row
of n zeros:    Range(a, a + n) = CumSum(z(n) + 1) + a - 1    Expand(x, n) = x + z(n)
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bisect_tool.graph.model import Node
from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import END, Builder, Operand
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.tidy import Rewritten, everywhere
from bisect_tool.rewrite.rule import Declined, NodeView, Replacement, Rewrite, Value, require
from bisect_tool.rewrite.rules.broadcast import BROADCASTING
from bisect_tool.rewrite.sizes.expression import Size, Varying, is_at_least, terms_of
from bisect_tool.rewrite.sizes.inference import RESHAPES, SymbolicSizes, bound_of
from bisect_tool.rewrite.sizes.rows import ONE, ZERO, Rows, along

IN_FLOAT32 = Range(-(2**24), 2**24)


def with_plain_sizes(invariants: Invariants) -> Rewritten:
    graph, sizes = invariants.graph, SymbolicSizes(invariants)
    known = sizes.constants | sizes.values.keys()

    def is_needed(node: Node) -> bool:
        """Of a chain of sizes, only the end is worth working out."""
        is_read = any(not known.issuperset(each.writes) for each in graph.consumers_of(node))
        return is_read or not known.issuperset(node.writes) or node.writes[0] in graph.outputs

    nodes = (node for node in graph.operators if not invariants.fixed_values.issuperset(node.writes))
    nodes = (node for node in nodes if is_needed(node) or node.writes[0] in sizes.constants)
    writer = _Writer(invariants, sizes)
    return everywhere(invariants, with_rows(writer.rows, writer.rewritten), nodes)


def with_rows(rows: Rows, apply: Callable[[NodeView, Builder], Replacement]) -> Rewrite:
    def guarded(node: NodeView, g: Builder) -> Replacement:
        before = dict(rows.made)
        try:
            require(node.schema and 0 not in node.y.sizes, "it is not a standard operator, or is empty")
            return apply(node, g)
        except Declined:
            rows.made = before
            raise

    return Rewrite("sizes", "", frozenset(), guarded)


def in_float32(g: Builder, value: Value) -> Operand:
    if value.dtype.kind in "iu":
        g.require_within(value, IN_FLOAT32, "may not fit a float")
    require(value.dtype.kind != "f" or value.dtype == np.float32, "it has floats of another width")
    return g.as_float(value)


def typed_as(g: Builder, y: Operand, like: Value) -> str:
    return g.name_of(y) if like.dtype == np.float32 else g.cast(y, like.dtype)


def is_uniform(value: Value) -> bool:
    """Whether all its elements have one value, which float32 holds."""
    seen = value.range
    return value.dtype.kind in "biuf" and seen.is_finite and seen.low == seen.high == float(np.float32(seen.low))


class _Writer:
    def __init__(self, invariants: Invariants, sizes: SymbolicSizes) -> None:
        self._graph, self._sizes, self.rows = invariants.graph, sizes, Rows(sizes, invariants.scope())
        self._axes: dict[Size, list[tuple[str, int]]] = {}
        for name, shape in sizes.shapes.items():
            is_data = name not in self._graph.static and invariants.scope().type_of(name)[0] == np.float32
            for axis, size in enumerate(shape) if is_data else ():
                self._axes.setdefault(size, []).append((name, axis))

    def rewritten(self, node: NodeView, g: Builder) -> Replacement:
        sizes, kind = self._sizes, node.op_type
        if sizes.constants.issuperset(node.proto.output):
            return [g.name_of(sizes.constant(name)) for name in node.proto.output]
        require(node.y.name not in sizes.values, "it is a size")
        if self._is_filled(node):
            return typed_as(g, self.rows.spread(g, np.float32(node.y.range.low), sizes.shape(node.y.name)), node.y)
        if kind in BROADCASTING.split():
            return self._with_sizes_as_values(node, g)
        require(kind in _FORMS, "it has no plainer form")
        return _FORMS[kind](self, node, g)

    def _is_filled(self, node: NodeView) -> bool:
        """Whether it is a ConstantOfShape, or is made of one and has sizes that came before it."""
        if node.y.name not in self._graph.static or node.op_type in RESHAPES or node.proto.output[1:]:
            return False
        return _are_known_before(node, self._sizes.shape(node.y.name)) and is_uniform(node.y)

    def reshape(self, node: NodeView, g: Builder) -> str:
        wanted = self._sizes.shape(node.y.name)
        free = [axis for axis, size in enumerate(wanted) if isinstance(size, Varying)]
        require(len(free) <= 1 or "queeze" not in node.op_type, "it is plainer than a Reshape")
        open_axis = next((axis for axis in free if not self._holder(node, wanted[axis])), free[-1] if free else None)
        rest = [-1 if axis == open_axis else size for axis, size in enumerate(wanted)]
        require(all(size == -1 or is_at_least(size, 1) for size in rest), "it may be empty")
        require(_are_known_before(node, rest), "several of its sizes depend on data")
        if node.op_type == "Reshape" and node.inputs[1].is_constant:
            require(len(free) <= 1 and node.inputs[1].array.tolist() != rest, "its shape is plain already")
        return g.Reshape(node.x, self._listed(node, g, rest))

    def slice(self, node: NodeView, g: Builder) -> str:
        require(not all(each.is_constant for each in node.inputs[1:]), "its bounds are constants already")
        own, y, slices = self._sizes.shape(node.x.name), node.x.name, self._sizes.slices(node)
        for axis, start, end, step in slices:
            require(isinstance(step, int) and step > 0, "it goes backwards")
            first, last, whole = _from_an_end(start, own[axis]), _from_an_end(end, own[axis]), own[axis]
            is_head = first == 0 and step == 1 and isinstance(last, Varying) and is_at_least(last, 1)
            if is_head and isinstance(whole, int) and len(slices) == 1:
                y = typed_as(g, self.rows.head(g, in_float32(g, node.x), own, axis, last), node.y)
            elif (first, last, step) != (0, END, 1):
                starts, ends = (self._listed(node, g, [each]) for each in (first, last))
                y = g.Slice(y, starts=starts, ends=ends, axes=[axis], steps=[step])
        return y

    def resize(self, node: NodeView, g: Builder) -> list[str]:
        require((given := node.optional(3)) and not given.is_constant, "it has no sizes that are computed")
        return g.again(node, *node.proto.input[:3], self._listed(node, g, self._sizes.setting(node, 3, "sizes")))

    def expand(self, node: NodeView, g: Builder) -> str | Value:
        require(not node.inputs[1].is_constant, "its shape is a constant already")
        own, wanted = self._sizes.shape(node.x.name), self._sizes.setting(node, 1, "shape")
        rank = max(len(own), len(wanted))
        pairs = zip([1] * (rank - len(own)) + list(own), [1] * (rank - len(wanted)) + wanted, strict=True)
        # A fixed size other than 1 is that of the result too.
        more = [1 if size == has or (isinstance(has, int) and has != 1) else size for has, size in pairs]
        if all(isinstance(size, int) for size in more):
            return node.x if set(more) == {1} and rank == len(own) else g.Expand(node.x, self._listed(node, g, more))
        return typed_as(g, self.rows.spread(g, in_float32(g, node.x), more), node.y)

    def count(self, node: NodeView, g: Builder) -> str:
        start, end, step = (self._sizes.value(each.name).item() for each in node.inputs)
        require(step == 1, "it has a step")
        return typed_as(
            g, g.Reshape(g.Add(self._from_one(g, end - start), self.rows.value(g, start - 1)), [-1]), node.y
        )

    def _from_one(self, g: Builder, count: Size) -> Operand:
        if isinstance(count, int):
            return np.arange(1, count + 1, dtype=np.float32)[None]
        return g.CumSum(g.Add(self.rows.zeros(g, count), ONE), np.array(1))

    def triangle(self, node: NodeView, g: Builder) -> str:
        shape, (diagonal,) = self._sizes.shape(node.x.name), self._sizes.setting(node, 1, "k", [0])
        require(isinstance(math.prod(shape[-2:]), Varying), "its sizes are fixed")
        rows, columns = (along(g, self._from_one(g, shape[at]), at, len(shape)) for at in range(len(shape))[-2:])
        shifted = g.Add(rows, g.Reshape(self.rows.value(g, diagonal), [1]))
        is_dropped = g.op("Less" if node.setting("upper") else "Greater", columns, shifted)
        return typed_as(g, g.Where(is_dropped, ZERO, in_float32(g, node.x)), node.y)

    def gather(self, node: NodeView, g: Builder) -> str:
        """One that takes all there is, in order, as exporters read a mask."""
        sizes, indices = self._sizes, node.inputs[1]
        while (source := indices.writer) and source.op_type in (*RESHAPES, "Add"):
            rest = source.inputs[1:] if source.op_type == "Add" else []
            are_zero = (
                each.name in sizes.constants and sizes.value(each.name).ravel().tolist() == [0] for each in rest
            )
            require(all(are_zero), "its indices are shifted")
            indices = source.x
        require(source and source.op_type == "Range", "its indices do not count up")
        bounds = [sizes.value(each.name).item() for each in (source.inputs if source else ())]
        require(bounds == [0, sizes.shape(node.x.name)[node.axis], 1], "it does not take all")
        return self.reshape(node, g)

    def cast(self, node: NodeView, g: Builder) -> str:
        value = self._sizes.value(node.x.name)
        require(node.y.dtype == np.float32 and value.size == 1, "it does not make a float of one size")
        require(any(each.y.name not in self._graph.static for each in node.y.readers), "it computes a size")
        return g.Reshape(self.rows.value(g, value.item()), [1] * value.ndim)

    def _with_sizes_as_values(self, node: NodeView, g: Builder) -> list[str]:
        def operand(given: Value) -> Operand:
            if (value := self._sizes.values.get(given.name)) is None:
                return given
            require(value.size == 1, "it reads several sizes")
            return typed_as(g, g.Reshape(self.rows.value(g, value.item()), [1] * (value.ndim or min(rank, 1))), given)

        rank = node.y.rank
        require(any(each.name in self._sizes.values for each in node.inputs), "it reads no size")
        require(node.y.name not in self._graph.static or None in node.y.sizes, "it computes a size")
        return g.again(node, *map(operand, node.inputs))

    def _holder(self, node: NodeView, size: Size) -> tuple[str, int] | None:
        """The nearest tensor before `node` that has this size, with the axis."""
        producers = self._graph.producer
        index = producers[node.y.name].index
        held = reversed(self._axes.get(size, ()))
        return next((each for each in held if each[0] not in producers or producers[each[0]].index < index), None)

    def _listed(self, node: NodeView, g: Builder, sizes: Sequence[Size]) -> Operand:
        def part(size: Size) -> Operand:
            if isinstance(size, int):
                return [size]
            name, axis = self._holder(node, size) or (self.rows.zeros(g, size), 1)
            return g.Unsqueeze(g.Gather(g.Shape(name), np.array(axis), axis=0), axes=[0])

        fixed = [size for size in sizes if isinstance(size, int)]
        return fixed if len(fixed) == len(sizes) else g.joined([g.name_of(part(size)) for size in sizes], 0)


def _are_known_before(node: NodeView, sizes: Sequence[Size]) -> bool:
    return all(each.tensor != node.y.name for size in sizes for product in terms_of(size) for each in product)


def _from_an_end(position: Size, size: Size) -> Size:
    """A Slice's start or end, as a constant if it has a fixed distance from either end of its axis."""
    if (bound := bound_of(position, size)) is None:
        return position
    if bound == size:
        return END
    return bound - size if isinstance(bound, Varying) and isinstance(bound - size, int) else bound


_FORMS: dict[str, Callable[[_Writer, NodeView, Builder], Replacement]] = {
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), _Writer.reshape),
    "Cast": _Writer.cast,
    "Expand": _Writer.expand,
    "Gather": _Writer.gather,
    "Range": _Writer.count,
    "Resize": _Writer.resize,
    "Slice": _Writer.slice,
    "Trilu": _Writer.triangle,
}
