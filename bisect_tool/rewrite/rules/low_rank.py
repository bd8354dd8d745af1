"""op(x) = reshape(op(x with neighbouring axes merged)), in at most four dims, which is all that several runtimes have.

Each node starts and ends with a Reshape. Once those between nodes are merged, no tensor of a higher rank is left.
"""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, Sizes, Value, require, rewrite
from bisect_tool.rewrite.rules.broadcast import BROADCASTING
from bisect_tool.rewrite.rules.formulas import FORMULAS
from bisect_tool.rewrite.rules.reduce import KINDS

MOST_RANK = 4
ELEMENTWISE = {*BROADCASTING.split(), *FORMULAS, "Cast", "Cos", "Exp", "Floor", "Identity", "IsNaN", "Log", "Neg"}
ELEMENTWISE |= {"Not", "Sin", "Softplus", "Sqrt", "Tanh"}
Shape = Sequence[int | None]


def _merged(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def _to(g: Builder, operand: Operand, sizes: Shape) -> str:
    require(list(sizes).count(None) <= 1 and 0 not in sizes, "more than one of its sizes can vary, or it is empty")
    shape = [-1 if size is None else size for size in sizes]
    if isinstance(operand, Value) and operand.is_constant:
        return g.name_of(operand.array.reshape(shape))
    return g.Reshape(operand, shape)


def _around(sizes: Shape, axis: int) -> Shape:
    return [1, _merged(sizes[:axis]), sizes[axis], _merged(sizes[axis + 1 :])]


def _transposed(node: NodeView, g: Builder) -> list[Operand]:
    """Each step moves the next run of axes to its place: [done, skipped, run, rest] -> [done, run, skipped, rest]."""
    sizes, y = node.x.sizes, node.x.name
    wanted = [axis for axis in node.setting("perm") or reversed(range(len(sizes))) if sizes[axis] != 1]
    order = sorted(wanted)
    while order != wanted:
        done = next(at for at, axis in enumerate(order) if axis != wanted[at])
        start = end = order.index(wanted[done])
        while end < len(order) and order[end] == wanted[done + end - start]:
            end += 1
        groups = [order[:done], order[done:start], order[start:end], order[end:]]
        y = g.Transpose(_to(g, y, [_merged([sizes[axis] for axis in each]) for each in groups]), perm=[0, 2, 1, 3])
        order = [*groups[0], *groups[2], *groups[1], *groups[3]]
    return [y]


def _repeated(g: Builder, operand: Operand, sizes: Shape, wanted: Shape) -> Operand:
    now = [*[1] * (len(wanted) - len(sizes)), *sizes]
    for axis, size in enumerate(wanted):
        if now[axis] != size:
            require(size and now[axis] == 1, "it is broadcast to a size that can vary")
            operand, now[axis] = g.Tile(_to(g, operand, _around(now, axis)), [1, 1, size or 0, 1]), size
    return operand


def _broadcast(g: Builder, values: Sequence[Value], wanted: Sizes, tail: int = 0) -> list[Operand]:
    """The values in few dims that broadcast as they did. Their last `tail` axes stay as they are."""
    shapes = [[*[1] * (len(wanted) - each.rank), *each.sizes] for each in values]
    lead = len(wanted) - tail
    axes = [axis for axis in range(lead) if wanted[axis] != 1]
    runs = [list(run) for _, run in itertools.groupby(axes, lambda axis: [each[axis] == 1 for each in shapes])]
    operands: list[Operand] = list(values)
    if (excess := len(runs) + tail - MOST_RANK) > 0:
        runs[: excess + 1] = [[axis for run in runs[: excess + 1] for axis in run]]
        for at, shape in enumerate(shapes):
            if any(shape[axis] != 1 for axis in runs[0]):
                shapes[at] = [wanted[axis] if axis in runs[0] else size for axis, size in enumerate(shape)]
                operands[at] = _repeated(g, operands[at], shape, shapes[at])
    ones = [1] * (MOST_RANK - len(runs) - tail)
    return [
        value
        if value.rank <= tail
        else _to(g, operand, [*ones, *(_merged([shape[axis] for axis in run]) for run in runs), *shape[lead:]])
        for value, operand, shape in zip(values, operands, shapes, strict=True)
    ]


def _elementwise(node: NodeView, g: Builder) -> list[Operand]:
    operands = dict(zip(node.inputs, _broadcast(g, node.inputs, node.y.sizes), strict=True))
    return [g.again(node, *(operands.get(Value(name, node.scope)) for name in node.proto.input))[0]]


def _matmul(node: NodeView, g: Builder) -> list[Operand]:
    require(min(each.rank for each in node.inputs) >= 2, "an input is a vector")
    return [g.MatMul(*_broadcast(g, node.inputs, node.y.sizes, tail=2))]


def _along_axis(node: NodeView, g: Builder) -> list[Operand]:
    kind, axis = node.op_type, node.axis
    require(node.opset >= 13 or "Softmax" not in kind or axis == node.x.rank - 1, "it spans several axes")
    require(kind != "LayerNormalization" or axis == node.x.rank - 1, "it spans several axes")
    data = node.inputs if kind == "Concat" else node.inputs[:1]
    rest: list[Operand] = list(node.inputs[len(data) :])
    if kind == "Gather" and node.inputs[1].rank != 1:
        rest = [_to(g, node.inputs[1], [None])]
    if axis == node.x.rank - 1:
        flat = [_to(g, each, [1, _merged(each.sizes[:-1]), each.sizes[-1]]) for each in data]
    else:
        flat = [_to(g, each, _around(each.sizes, axis)) for each in data]
    return list(g.again(node, *flat, *rest, axis=2))


def _sliced(node: NodeView, g: Builder) -> list[Operand]:
    starts, sizes, y = node.setting("starts"), list(node.x.sizes), node.x.name
    axes, steps = node.setting("axes", range(len(starts))), node.setting("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, node.setting("ends"), steps, strict=True):
        y = g.slice(_to(g, y, _around(sizes, axis % len(sizes))), 2, start, end, step)
        sizes[axis] = node.y.sizes[axis]
    return [y]


def _reduced(node: NodeView, g: Builder) -> list[Operand]:
    axes, sizes, y = node.reduced_axes, list(node.x.sizes), node.x.name
    repeatable = node.op_type.removeprefix("Reduce") not in ("LogSum", "SumSquare")
    require(axes and (len(axes) == 1 or (repeatable and node.x.dtype.kind == "f")), "it cannot go axis by axis")
    for axis in axes:
        y, sizes[axis] = g.op(node.op_type, _to(g, y, _around(sizes, axis)), axes=[2], keepdims=1), 1
    return [y]


def _tiled(node: NodeView, g: Builder) -> list[Operand]:
    sizes, y = list(node.x.sizes), node.x.name
    for axis, count in enumerate(node.inputs[1].array.tolist()):
        if count != 1:
            y, sizes[axis] = g.Tile(_to(g, y, _around(sizes, axis)), [1, 1, count, 1]), node.y.sizes[axis]
    return [y]


def _padded(node: NodeView, g: Builder) -> list[Operand]:
    require(node.opset >= 11 and not node.setting("axes"), "its pads are not an input for every axis")
    sizes, y = list(node.x.sizes), node.x.name
    for axis, (before, after) in enumerate(np.reshape(node.setting("pads"), (2, -1)).T.tolist()):
        if before or after:
            y = g.again(node, _to(g, y, _around(sizes, axis)), [0, 0, before, 0, 0, 0, after, 0], node.optional(2))[0]
            sizes[axis] = node.y.sizes[axis]
    return [y]


FORMS: dict[str, Callable[[NodeView, Builder], list[Operand]]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), lambda node, g: [node.x]),
    **dict.fromkeys(("Concat", "Gather", "LayerNormalization", "LogSoftmax", "Softmax", "Split"), _along_axis),
    **dict.fromkeys((f"Reduce{kind}" for kind in KINDS), _reduced),
    "Expand": lambda node, g: [_repeated(g, node.x, node.x.sizes, node.y.sizes)],
    "MatMul": _matmul,
    "Pad": _padded,
    "Slice": _sliced,
    "Tile": _tiled,
    "Transpose": _transposed,
}


@rewrite("low-rank", f"it works on tensors of at most {MOST_RANK} dims", " ".join(FORMS))
def low_rank(node: NodeView, g: Builder) -> list[str]:
    require(max(each.rank for each in (*node.inputs, node.y)) > MOST_RANK, f"it has at most {MOST_RANK} dims already")
    return reformed(node, g)


def reformed(node: NodeView, g: Builder) -> list[str]:
    results = zip(FORMS[node.op_type](node, g), node.proto.output, strict=True)
    return [_to(g, result, Value(name, node.scope).sizes) if name else "" for result, name in results]
