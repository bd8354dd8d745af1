"""For each rewrite, a way to draw a small model that it applies to. The node to rewrite writes `y`."""

import math

import numpy as np
import onnx
from helpers import build

from bisect_tool.rewrite.booleans import COMPARISONS
from bisect_tool.rewrite.rules import formulas

CASES = {}


class Fed:
    """An input of the model. A plain array is a weight."""

    def __init__(self, value):
        self.value = np.asarray(value)


class Dice:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def int(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def shape(self, least=1, most=4):
        return self.ints(self.int(least, most), 1, 5)

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, shape):
        chosen = self.random.permutation(len(shape))[: self.int(1, len(shape))]
        return [int(axis) - self.pick(0, len(shape)) for axis in chosen]

    def floats(self, shape, scale=1.0):
        return np.asarray(self.random.normal(size=shape) * scale, np.float32)

    def whole(self, shape, low, high, dtype=np.int64):
        return np.asarray(self.random.integers(low, high, shape, endpoint=True), dtype)

    def x(self, shape, scale=1.0):
        return Fed(self.floats(shape, scale))

    def either(self, value):
        return self.pick(Fed(value), value)

    def smaller(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(size, 1) for size in shape[self.int(0, len(shape)) :]]


def one(op_type, *operands, opset=17, outputs=1, then=(), **attributes):
    """A model of one node, and of the nodes `then`, whose last gives the output. Returns it with its feeds."""
    names = ["" if each is None else f"in{at}" for at, each in enumerate(operands)]
    names = [names[next(i for i, e in enumerate(operands) if e is each)] for each in operands]
    given = {name: each for name, each in zip(names, operands, strict=True) if name}
    made = ["y", *(f"y{at}" for at in range(1, outputs))]
    nodes = [onnx.helper.make_node(op_type, names, made, **attributes), *then]
    feeds = {name: each.value for name, each in given.items() if isinstance(each, Fed)}
    graph = onnx.helper.make_graph(
        nodes,
        "case",
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in (then[-1].output if then else made)],
        [onnx.numpy_helper.from_array(np.asarray(each), name) for name, each in given.items() if name not in feeds],
    )
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=[onnx.helper.make_opsetid("", opset)]), feeds


def case(*names):
    return lambda draw: CASES.update(dict.fromkeys(names, draw)) or draw


def node(op_type, inputs, output, **attributes):
    return onnx.helper.make_node(op_type, inputs.split(), [output], **attributes)


def constant(name, value):
    return node("Constant", "", name, value=onnx.numpy_helper.from_array(np.asarray(value)))


def windowed(d, op_type, automatic=None, plain=False):
    count = d.int(1, 2)
    kernel, groups = d.ints(count, 2, 3), d.int(1, 2)
    settings = {"strides": d.ints(count, 1, 2)}
    if d.pick(True, False) if automatic is None else automatic:
        settings["auto_pad"] = d.pick("SAME_UPPER", "SAME_LOWER")
    else:
        settings |= {"pads": [1, *d.ints(2 * count - 1, 0, 1)], "dilations": d.ints(count, 1, 2)}
        settings |= {"ceil_mode": d.int(0, 1)} if "Pool" in op_type else {}
    x = d.x([d.int(1, 2), 4, *d.ints(count, 5, 8)])
    if "Pool" in op_type:
        settings |= {"count_include_pad": d.int(0, 1)} if op_type == "AveragePool" else {}
        return one(op_type, x, kernel_shape=kernel, opset=19, **settings)
    if op_type == "ConvTranspose" and "pads" in settings:
        settings["output_padding"] = [d.int(0, stride - 1) for stride in settings["strides"]]
    groups = 2 if plain else groups
    weight = d.floats([4, 4 // groups, *kernel])
    return one(op_type, x, weight, d.floats([4]), group=groups, opset=d.pick(11, 17), **settings)


WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
case("explicit-pads")(lambda d: windowed(d, d.pick(*WINDOWED), automatic=True))
case("separate-pad")(lambda d: windowed(d, d.pick(*WINDOWED, "LpPool")))
case("pool-by-axis")(lambda d: windowed(d, d.pick("MaxPool", "AveragePool")))
case("plain-kernel")(lambda d: windowed(d, d.pick("Conv", "ConvTranspose"), plain=True))
case("transposed-as-conv")(lambda d: windowed(d, "ConvTranspose"))


@case("barrier-max", "barrier-neg", "barrier-flat", "barrier-copy", "barrier-before")
def _any_node(d):
    shape, opset = d.shape(), d.pick(9, 11, 13, 18)
    return d.pick(
        one("Add", d.x(shape), d.either(d.floats(d.smaller(shape))), opset=opset),
        one("Abs", Fed(d.whole(shape, -9, 9)), opset=13),
        one("Transpose", d.x(shape), opset=opset),
    )


@case("spell-defaults")
def _defaults(d):
    shape, opset = d.shape(2), d.pick(11, 13, 18)
    return d.pick(
        one(
            d.pick("LogSoftmax", "Softmax", "Elu", "ArgMax", "Transpose", "ReduceMax", "Flatten"),
            d.x(shape),
            opset=opset,
        ),
        one("MaxPool", d.x([1, 2, 5, 5]), kernel_shape=d.ints(2, 1, 3), opset=opset),
        one("Conv", d.x([1, 2, 5, 5]), d.floats([3, 2, *d.ints(2, 1, 3)]), opset=opset),
        one("Slice", d.x(shape), np.array([0]), np.array([3]), None, np.array([2]), opset=opset),
        one("Squeeze", d.x([1, *shape]), opset=opset),
        one("Concat", d.x(shape), d.x(shape), axis=-d.int(1, 2), opset=opset),
    )


@case("function-body")
def _defined(d):
    shape = d.shape(2)
    return d.pick(
        one(d.pick("Elu", "Selu", "LeakyRelu", "Celu", "HardSigmoid"), d.x(shape), alpha=d.pick(0.2, 1.5)),
        one(d.pick("Softsign", "HardSwish", "Relu", "Shrink"), d.x(shape), opset=d.pick(14, 17, 18)),
        one("LogSoftmax", d.x(shape), axis=d.axis(shape), opset=d.pick(13, 18)),
        one("GreaterOrEqual", d.x(shape), d.x(shape)),
    )


@case("formula")
def elementwise(d, op_type=None):
    op_type, shape = op_type or d.pick(*formulas.FORMULAS), d.shape()
    x = Fed(np.round(d.floats(shape, 3) * 2) / 2 if d.int(0, 1) else d.floats(shape, 3))
    operands = {
        "Clip": [d.pick(None, np.float32(-1)), d.either(np.float32(0.5))],
        "Pow": [np.float32(d.pick(-2, -1, 0.5, 2, 3))],
        **{name: [d.either(d.floats(d.smaller(shape)))] for name in ("Max", "Mean", "Min", "PRelu", "Sub", "Sum")},
    }
    if op_type == "Mean":  # The reference does not broadcast it.
        operands[op_type] = [d.x(shape), d.x(shape)]
    settings = {name: d.pick(0.3, 1.7) for name in onnx.defs.get_schema(op_type, 20).attributes}
    settings = {"approximate": d.pick("none", "tanh")} if op_type == "Gelu" else settings
    return one(op_type, x, *operands.get(op_type, ()), opset=20, **settings)


@case("logic")
def _logic(d):
    shape = d.shape()
    odd = Fed(d.random.choice(np.array([0, 1, np.nan, np.inf, -np.inf], np.float32), shape))
    truths = [Fed(d.floats(shape) > 0) for _ in range(2)]
    return d.pick(
        one(d.pick("And", "Or", "Xor"), *truths),
        one("Not", truths[0]),
        one(d.pick("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), odd, np.float32(1)),
        one("IsNaN", odd),
        one("IsInf", odd, **d.pick({}, {"detect_negative": 0}, {"detect_positive": 0})),
    )


case("stable-softplus")(lambda d: one("Softplus", d.x([8, *d.shape()], d.pick(1, 200)), opset=d.pick(9, 17)))


def reduction(d, op_type, x):
    axes, keepdims = d.pick(d.axes(x.value.shape), None), d.int(0, 1)
    if d.int(0, 1):
        return one(op_type, x, *([np.array(axes)] if axes else []), keepdims=keepdims, opset=18)
    return one(op_type, x, axes=axes, keepdims=keepdims, opset=11)


case("stable-logsumexp")(lambda d: reduction(d, "ReduceLogSumExp", d.x(d.shape(), d.pick(1, 200))))


@case("plain-reduce")
def _reduce(d):
    kind = d.pick("L1", "L2", "LogSum", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
    x = d.x(d.shape())
    return d.pick(
        *[reduction(d, f"Reduce{kind}", Fed(np.abs(x.value) + 1) if kind == "LogSum" else x)] * 3,
        one("ReduceSum", x, noop_with_empty_axes=1),
        one(d.pick("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool"), d.x(d.shape(3))),
    )


@case("stable-softmax")
def _softmax(d):
    shape = d.shape()
    return one(
        d.pick("Softmax", "LogSoftmax"), d.x(shape, d.pick(1, 100)), axis=d.axis(shape), opset=d.pick(11, 13, 18)
    )


@case("stable-variance")
def _variance(d):
    shape = d.shape()
    x = d.x(shape, d.pick(0.01, 1, 500))
    mean = node(d.pick("ReduceMean", "ReduceSum"), "y", "v", axes=d.axes(shape), keepdims=d.int(0, 1))
    epsilon = [constant("e", np.float32(1e-3)), node("Add", d.pick("v e", "e v"), "w"), node("Sqrt", "w", "z")]
    then = [mean, *d.pick([], [node("Sqrt", "v", "z")], epsilon)]
    return d.pick(one("Mul", x, x, then=then, opset=11), one("Pow", x, np.float32(2), then=then, opset=11))


@case("argmax-by-comparison")
def _argmax(d):
    shape = d.shape()
    x = Fed(d.whole(shape, -2, 2, np.float32))  # With many equals.
    settings = {"axis": d.axis(shape), "opset": d.pick(12, 13, 18)}
    extreme = one(d.pick("ArgMax", "ArgMin"), x, keepdims=d.int(0, 1), select_last_index=d.int(0, 1), **settings)
    return d.pick(extreme, one("Hardmax", x, **settings))


@case("explicit-cast")
def _cast(d):
    x = d.floats(d.shape(), 3)
    return one(
        "Cast", Fed(x * (np.abs(x) > 0.5)), to=d.pick(*map(onnx.TensorProto.DataType.Value, ["BOOL", "INT32", "INT64"]))
    )


@case("unsigned-division")
def _division(d):
    shape, dtype = d.shape(), d.pick(np.int32, np.int64)
    a, b = Fed(d.whole(shape, -20, 20, dtype)), d.either(np.asarray(d.random.choice([-7, -2, 1, 3], shape), dtype))
    floats = one("Mod", d.x(shape, 9), d.either(d.floats(d.smaller(shape))), fmod=1)
    return d.pick(floats, one("Mod", a, b, fmod=d.int(0, 1)), one("Div", a, b))


@case("gemm-as-matmul")
def _gemm(d):
    (m, k, n), (turn_a, turn_b) = d.ints(3, 1, 4), d.ints(2, 0, 1)
    a, b = d.x([k, m] if turn_a else [m, k]), d.either(d.floats([n, k] if turn_b else [k, n]))
    bias = d.pick([], [d.floats(d.smaller([m, n]))])
    return one("Gemm", a, b, *bias, transA=turn_a, transB=turn_b, alpha=d.pick(1.0, 0.5), beta=d.pick(0.0, 1.0, 2.0))


@case("vector-as-matrix")
def _vector(d):
    k, batch = d.int(1, 5), d.shape(0, 2)
    a, b = d.pick(([k], [k]), ([*batch, 3, k], [k]), ([k], [*batch, k, 3]))
    return one("MatMul", d.x(a), d.either(d.floats(b)), opset=d.pick(11, 17))


@case("matmul-as-sum")
def _matmul(d):
    (m, k, n), batch = d.ints(3, 1, 4), d.shape(0, 2)
    return one("MatMul", d.x([*batch, m, k]), d.either(d.floats([*d.smaller(batch), k, n])), opset=d.pick(11, 17))


@case("einsum-as-sum")
def _einsum(d):
    sizes = dict(zip("bijk", d.ints(4, 1, 4), strict=True))
    equation = d.pick("bij,bjk->bik", "ij,kj", "bij->jb", "i,j->ji", "ij,jk,kb->bi", "ji,ij->")
    terms = equation.partition("->")[0].split(",")
    return one("Einsum", *(d.x([sizes[letter] for letter in term]) for term in terms), equation=equation)


@case("batchnorm-as-affine")
def _batch_norm(d):
    shape = d.shape(2)
    scale, bias, mean, variance = (d.floats(shape[1:2]) for _ in range(4))
    return one(
        "BatchNormalization", d.x(shape), d.either(scale), bias, mean, variance**2 + 0.1, epsilon=d.pick(1e-5, 0.1)
    )


@case("plain-normalisation")
def _normalisation(d):
    shape = d.ints(4, 2, 5)
    x, axis = d.x(shape), d.axis(shape)
    return d.pick(
        one("LayerNormalization", x, *(d.floats(shape[axis:]) for _ in range(d.int(1, 2))), axis=axis, epsilon=0.01),
        one("LayerNormalization", x, d.floats(shape[axis:]), axis=axis, outputs=3),
        one("InstanceNormalization", x, d.floats(shape[1:2]), d.either(d.floats(shape[1:2]))),
        one("LpNormalization", x, axis=axis, p=d.int(1, 2)),
        one("LRN", x, size=d.pick(1, 3, 5), alpha=0.7, beta=d.pick(0.5, 0.75), bias=2.0),
    )


@case("full-rank", "broadcast-constants", "flat-elementwise")
def _broadcast(d):
    shape = d.ints(d.int(2, 6), 2, 3)
    small = d.floats(d.smaller(shape[1:]))
    return d.pick(
        one(d.pick("Add", "Div", "PRelu", "Greater"), d.x(shape), small, opset=d.pick(11, 17)),
        one("Where", Fed(d.floats(shape) > 0), small, d.x(d.smaller(shape))),
    )


def nd_indices(d, shape, rows):
    depth = d.int(1, len(shape))
    indices = np.stack([d.whole([rows], -size, size - 1) for size in shape[:depth]], axis=1)
    indices[0, 0] = -1
    return indices, [rows, *shape[depth:]]


@case("positive-indices")
def _indices(d):
    shape = d.shape()
    axis = d.axis(shape)
    along = d.whole(shape, -shape[axis], shape[axis] - 1, d.pick(np.int32, np.int64))
    along.flat[0] = -1
    rows, updates = nd_indices(d, shape, 3)
    return d.pick(
        one(d.pick("Gather", "GatherElements"), d.x(shape), d.either(along), axis=axis),
        one("GatherND", d.x(shape), d.either(rows)),
        one("ScatterND", d.x(shape), d.either(rows), d.x(updates), reduction="add"),
    )


@case("scatter-as-gather")
def _scatter(d):
    shape, reduction = d.shape(), d.pick("add", "mul", "max", "min")
    axis, (rows, updates) = d.axis(shape), nd_indices(d, shape, 4)
    along = d.whole(shape, -shape[axis], shape[axis] - 1)
    return d.pick(
        one("ScatterND", d.x(shape), rows, d.either(d.floats(updates)), reduction=reduction, opset=18),
        one("ScatterElements", d.x(shape), along, d.x(shape), axis=axis, reduction=reduction, opset=18),
        one("ScatterElements", d.x(shape), d.floats(shape).argsort(axis), d.x(shape), axis=axis),
    )


@case("scatter-as-matmul")
def _scatter_sum(d):
    shape = d.shape()
    rows, updates = nd_indices(d, shape, d.int(1, 5))
    return one("ScatterND", d.x(shape), Fed(rows), d.either(d.floats(updates)), reduction="add")


def resize(d, mode, named=False):
    shape, axes = [d.int(1, 2), 2, *d.ints(2, 4, 8)], d.pick([2, 3], [3, 2])
    named = named or d.int(0, 1)
    scales, sizes = [d.pick(0.6, 1.45, 2.0), d.pick(0.75, 1.0, 3.0)], [d.int(9, 13), d.int(2, 3)]
    if not named:
        scales, sizes = [1, 1, *scales], [*shape[:2], *sizes]
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": d.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        "exclude_outside": d.int(0, 1) if mode == "cubic" else 0,
        "antialias": d.int(0, 1) if mode == "linear" else 0,
    }
    operands = d.pick([None, np.array(scales, np.float32)], [None, None, np.array(sizes)])
    return one("Resize", d.x(shape), *operands, axes=axes if named else None, opset=18, **settings)


def old_resize(d, mode):
    x, scales = d.x([1, 2, 3, 4]), np.array([1, 1, 2, d.pick(2, 3)], np.float32)
    return d.pick(
        one("Upsample", x, scales=scales.tolist(), mode=mode, opset=7),
        one("Resize", x, scales, mode=mode, opset=10),
        one("Resize", x, np.zeros(0, np.float32), scales, mode=mode, opset=11),
    )


case("resize-as-gather")(lambda d: d.pick(resize, resize, old_resize)(d, "nearest"))
case("resize-as-matmul")(lambda d: d.pick(resize(d, d.pick("nearest", "linear", "cubic")), old_resize(d, "linear")))


def with_free_axis(drawn, axis):
    drawn[0].graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "length"
    return drawn


@case("resize-by-axis")
def _resize_by_axis(d):
    shape, mode = d.pick(([1, 2, *d.ints(3, 2, 5)], d.pick("linear", "nearest")), ([2, 2, d.int(3, 6)], "nearest"))
    scales = np.array([1, 1, *(d.pick(0.6, 1.5, 2.0) for _ in shape[2:])], np.float32)
    sizes = np.array([*shape[:2], *d.ints(len(shape) - 2, 1, 7)])
    where = d.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    if d.int(0, 1):
        drawn = one("Resize", d.x(shape), None, scales, mode=mode, coordinate_transformation_mode=where)
    else:  # The last size follows the input's.
        drawn = one("Resize", d.x(shape), None, None, sizes[:-1], mode=mode, coordinate_transformation_mode=where)
        drawn[0].graph.node[0].input[3] = "sizes"
        steps = [node("Shape", "in0", "n", start=-1), node("Add", "n n", "m"), node("Concat", "in3 m", "sizes", axis=0)]
        for each in reversed(steps):
            drawn[0].graph.node.insert(0, each)
    return with_free_axis(drawn, -1)


case("stft-as-2d-conv")(lambda d: with_free_axis(CASES["stft-as-conv"](d), d.int(0, 1)))


@case("window-in-2d")
def _window_in_2d(d):
    while (drawn := windowed(d, d.pick(*WINDOWED), automatic=False))[1]["in0"].ndim != 3:
        pass
    return with_free_axis(drawn, -1)


def loop(count, goes_on="Identity (go)"):
    body = f"""b (int64 i, bool go, float[2] s) => (bool on, float[2] t, float[2] u) {{
        on = {goes_on}  f = Cast <to=1> (i)  u = Add (s, f)  t = Mul (u, x) }}"""
    text = f"g (float[2] x) => (float[2] y, float[n,2] all) {{ y, all = Loop <body = {body}> (count, go0, x) }}"
    return build(text, count=np.array(count), go0=np.array(True)), {"x": np.float32([0.5, -1])}


case("unrolled-loop")(lambda d: loop(d.int(1, 4)))


@case("all-axes")
def _all_axes(d):
    shape = d.shape()
    axes = d.axes(shape)
    padded = one("Pad", d.x(shape), d.whole([2 * len(axes)], 0, 2), np.float32(3), np.array(axes), opset=18)
    return d.pick(padded, resize(d, d.pick("nearest", "linear"), named=True))


@case("pad-as-slice")
def _pad(d):
    shape = d.ints(d.int(1, 3), 5, 6)
    pads = [-1, *d.ints(2 * len(shape) - 1, -1, 2)]
    return d.pick(
        one("Pad", d.x(shape), np.array(pads), d.pick(None, np.float32(2))),
        one("Pad", d.x(shape), pads=pads, value=2.0, opset=10),
        one("Pad", d.x(shape), np.abs(pads), mode=d.pick("edge", "reflect", "wrap"), opset=19),
    )


@case("slice-as-gather")
def _slice(d):
    shape = d.ints(d.int(1, 3), 4, 7)
    axes = d.axes(shape)
    spans = [d.pick((0, 99, 2), (1, -1, 1), (-1, -99, -1), (99, 0, -2), (-99, 3, 1)) for _ in axes]
    starts, ends, steps = np.array(spans).T
    return one("Slice", d.x(shape), starts, ends, np.array(axes), steps)


@case("split-as-slices")
def _split(d):
    shape, parts = d.shape(), d.ints(d.int(2, 3), 1, 3)
    shape[axis := d.axis(shape)] = sum(parts)
    return one("Split", d.x(shape), np.array(parts), axis=axis, outputs=len(parts))


@case("moves-as-gather")
def _moves(d):
    shape = d.shape(2)
    return d.pick(
        one("DepthToSpace", d.x([1, 8, 2, 3]), blocksize=2, mode=d.pick("DCR", "CRD")),
        one("SpaceToDepth", d.x([2, 2, 4, 6]), blocksize=2),
        one("Trilu", d.x(shape), np.array(d.int(-1, 1)), upper=d.int(0, 1)),
        one("Tile", Fed(d.whole(shape, -5, 5)), d.whole([len(shape)], 1, 2)),
        one("Pad", d.x(shape), d.whole([2 * len(shape)], 0, 2)),
        one("Transpose", d.x(shape), perm=d.random.permutation(len(shape)).tolist()),
        one("ReverseSequence", d.x(shape), d.whole(shape[1:2], 1, shape[0])),
    )


@case("sampling-as-matmul")
def _sampling(d):
    x, count = d.x([1, 3, *d.ints(2, 3, 6)]), d.int(1, 3)
    boxes = np.sort(np.abs(d.floats([count, 2, 2], 3)), axis=1).reshape(count, 4)
    settings = {"padding_mode": d.pick("zeros", "border", "reflection"), "align_corners": d.int(0, 1)}
    return d.pick(
        one("RoiAlign", x, boxes, np.zeros(count, np.int64), output_height=2, output_width=d.int(1, 3)),
        one("GridSample", x, d.floats([1, 2, count, 2]), mode=d.pick("bilinear", "nearest", "bicubic"), **settings),
    )


@case("cumsum-as-matmul")
def _cumsum(d):
    shape = d.shape()
    return one("CumSum", d.x(shape), np.array(d.axis(shape)), exclusive=d.int(0, 1), reverse=d.int(0, 1))


case("det-by-cofactors")(lambda d: one("Det", d.x([*d.shape(0, 2), *[d.int(1, 5)] * 2]), opset=d.pick(11, 17)))


@case("one-hot-by-comparison")
def _one_hot(d):
    shape = d.shape(1, 3)
    return one("OneHot", Fed(d.whole(shape, -6, 6)), np.array(d.int(1, 5)), d.floats([2]), axis=d.axis([*shape, 1]))


@case("smallest-as-largest")
def _smallest(d):
    shape = d.shape()
    axis = d.axis(shape)
    return one("TopK", d.x(shape), np.array([d.int(1, shape[axis])]), axis=axis, largest=0, outputs=2)


@case("plain-quantisation")
def _quantisation(d):
    shape, dtype = d.shape(), d.pick(np.uint8, np.int8)
    axis = d.axis(shape)
    image = Fed(d.whole([1, 2, 4, 5], 0, 255, np.uint8))
    each = d.pick([], [shape[axis]])
    settings = [np.abs(d.floats(each, 0.02)) + np.float32(0.01), d.whole(each, 0, 100, dtype)]
    return d.pick(
        one("QuantizeLinear", d.x(shape, 3), *settings, axis=axis),
        one(
            "DequantizeLinear",
            Fed(d.whole(shape, 0, 127, dtype)),
            d.either(settings[0]),
            d.pick(None, settings[1]),
            axis=axis,
        ),
        one("DynamicQuantizeLinear", d.x(shape, 3), outputs=3),
        one("MatMulInteger", image, d.whole([5, 3], 0, 50, dtype), Fed(np.uint8(9)), d.whole([3], 0, 9, dtype)),
        one("ConvInteger", image, d.whole([3, 2, 2, 2], 0, 255, np.uint8), np.uint8(9), np.uint8(99), pads=[1] * 4),
    )


case("fold-constant")(lambda d: d.pick(one("Exp", d.floats(d.shape())), one("Shape", d.x(d.shape()))))


@case("wide-integers")
def _integers(d):
    shape, dtype = d.shape(), d.pick(np.uint8, np.int8, np.int16, np.uint16)
    operands = (Fed(d.whole(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)) for _ in range(2))
    return one(d.pick("Add", "Sub", "Mul"), *operands)


@case("cast-before-product")
def _product(d):
    shape = d.shape()
    a, b = d.whole(shape, -(10**8), 10**8), d.whole(d.smaller(shape), -(10**8), 10**8)
    return one("Mul", Fed(a), d.either(b), then=[node("Cast", "y", "z", to=onnx.TensorProto.FLOAT)])


@case(*(f"widen-{reach}" for reach in (1, 2, 3, 4, 5, 6, 8)))
def _chain(d):
    shape, dtype = d.shape(), d.pick(np.float16, np.float32)
    then, last = [], "y"
    for at in range(8):
        op_type, other = d.pick(("Abs", ""), ("Tanh", ""), ("Add", "in0"), ("Max", "y"), ("Neg", ""))
        then.append(node(op_type, f"{last} {other}", last := f"t{at}"))
    return one("Mul", Fed(d.floats(shape).astype(dtype)), np.array(math.pi, dtype), then=then)


@case("if-as-where")
def _branches(d):
    shape = d.shape()

    def branch(op_type):
        output = onnx.helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)
        weight = onnx.numpy_helper.from_array(d.floats(shape), "w")
        return onnx.helper.make_graph([node(op_type, "x w", "out")], op_type, [], [output], [weight])

    model, feeds = one(
        "If", d.either(np.array(d.pick(True, False))), then_branch=branch("Add"), else_branch=branch("Mul")
    )
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape))
    return model, {**feeds, "x": d.floats(shape)}


@case("gather-as-slices", "gather-as-matmul")
def _gather(d):
    shape = d.shape()
    axis = d.axis(shape)
    return one("Gather", d.x(shape), d.whole(d.shape(0, 2), -shape[axis], shape[axis] - 1), axis=axis)


@case("tile-as-concat")
def _tile(d):
    shape = d.shape()
    return d.pick(
        one("Tile", d.x(shape), d.whole([len(shape)], 1, 3)),
        one("Expand", d.x(d.smaller(shape)), np.array(shape)),
    )


@case("blocks-as-conv")
def _blocks(d):
    block, channels = d.int(2, 3), d.int(1, 3)
    return d.pick(
        one("DepthToSpace", d.x([2, channels * block**2, 2, 3]), blocksize=block, mode=d.pick("DCR", "CRD")),
        one("SpaceToDepth", d.x([2, channels, block, 2 * block]), blocksize=block),
    )


@case("flat-concat")
def _concat(d):
    shape = d.shape(3)
    other = list(shape)
    other[axis := d.axis(shape)] = d.int(0, 3)
    return one("Concat", d.x(shape), d.either(d.floats(other)), axis=axis)


@case("float-mask")
def _mask(d):
    shape = d.shape()
    a, b = (d.floats(each).round() for each in (shape, d.smaller(shape)))
    otherwise = constant("otherwise", np.float32(d.pick(0, 0.5, np.inf, -np.inf)))
    side = node(*d.pick(("Neg", "in0"), ("Sqrt", "in0"), ("Reciprocal", "in0")), "side")
    readers = [node("Cast", "y", "m", to=onnx.TensorProto.FLOAT), node("Where", "y side otherwise", "w")]
    then = [otherwise, side, *readers, node("Add", "m w", "z")]
    return one(d.pick(*COMPARISONS), Fed(a), d.pick(Fed(b), b, np.float32(d.pick(np.inf, -np.inf))), then=then)


@case("unrolled")
def _recurrent(d):
    op_type, gates = d.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction = d.pick("forward", "reverse", "bidirectional")
    sides, (steps, batch, size, width) = 1 + (direction == "bidirectional"), d.ints(4, 1, 4)
    states = 2 if op_type == "LSTM" else 1
    operands = [
        d.x([steps, batch, size]),
        *(d.floats([sides, gates * width, each], 0.5) for each in (size, width)),
        d.pick(None, d.floats([sides, 2 * gates * width])),
        d.pick(None, np.full(batch, steps, np.int32)),
        *(d.pick(None, d.either(d.floats([sides, batch, width]))) for _ in range(states)),
        *([d.pick(None, d.floats([sides, 3 * width]))] if op_type == "LSTM" else []),
    ]
    settings = {"linear_before_reset": d.int(0, 1)} if op_type == "GRU" else {}
    settings |= {"activations": ["Relu", "Tanh"][:sides]} if op_type == "RNN" else {}
    return one(op_type, *operands, hidden_size=width, direction=direction, outputs=d.int(1, 1 + states), **settings)


@case("dft-as-matmul")
def _dft(d):
    shape, parts = [d.int(1, 2), *d.ints(d.int(1, 2), 2, 6)], d.int(1, 2)
    x, axis, length = d.x([*shape, parts], 0.1), d.int(1, len(shape) - 1), d.pick(None, np.array(8))
    settings = d.pick({"inverse": d.int(0, 1)}, {"onesided": int(parts == 1)})
    return d.pick(one("DFT", x, length, axis=axis, **settings), one("DFT", x, length, np.array(axis), opset=20))


@case("stft-as-conv")
def _stft(d):
    length = d.pick(4, 6, 8)
    framing = d.pick([d.floats([length])], [None, np.array(length)])
    return one("STFT", d.x([d.int(1, 2), d.int(8, 20), 1], 0.1), np.array(d.int(1, 4)), *framing, onesided=d.int(0, 1))


@case("grid-as-matmul")
def _grid(d):
    sizes = d.ints(d.int(2, 3), 2, 4)
    theta = d.x([2, len(sizes), len(sizes) + 1])
    return one("AffineGrid", theta, np.array([2, 1, *sizes]), align_corners=d.int(0, 1), opset=20)


@case("lp-pool-as-average")
def _lp_pool(d):
    count = d.int(1, 2)
    window = {"kernel_shape": d.ints(count, 2, 3), "strides": d.ints(count, 1, 2), "pads": d.ints(2 * count, 0, 1)}
    return one("LpPool", d.x([1, 2, *d.ints(count, 4, 6)]), p=d.int(1, 3), opset=d.pick(11, 19), **window)


@case("mod-by-floor")
def _fmod(d):
    shape = d.shape()
    return one("Mod", d.x(shape, 3), np.float32(d.pick(0.1, 0.25, 0.7, -1.3)), fmod=1)


@case("float-exponent")
def _exponent(d):
    shape = d.shape()
    return one("Pow", d.x(shape), d.either(d.whole(d.smaller(shape), 0, 4, d.pick(np.int32, np.int64))))


def contrib(op_type, *operands, **settings):
    model, feeds = one(op_type, *operands, domain="com.microsoft", **settings)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, feeds


@case("drop-no-op")
def _no_op(d):
    shape = d.shape()
    return d.pick(
        one("Max", np.float32(-np.inf), d.x(shape)),
        one("Mul", d.x(shape), np.ones(d.smaller(shape), np.float32)),
        one("Expand", d.x(shape), np.array([1])),
        one("Where", np.array(False), d.floats(d.smaller(shape)), d.x(shape)),
        one("Pad", d.x(shape), np.zeros(2 * len(shape), np.int64)),
    )


case("omit-defaults")(lambda d: one("Gather", d.floats([5, 3]), Fed(d.whole(d.shape(1, 2), 0, 4)), axis=0))
case("odd-erf")(lambda d: one(d.pick("Erf", "Tanh"), d.x(d.shape(), 2)))
case("squeeze-as-reshape")(lambda d: one("Squeeze", d.x([d.int(1, 3), 1, 4]), np.array([d.pick(1, -2)])))


case("mean-as-sum")(lambda d: one("ReduceMean", d.x([2, 3, 4]), axes=d.axes([2, 3, 4]), keepdims=d.int(0, 1)))


@case("sum-as-mean", "reduce-as-matmul")
def _sum(d):
    shape = d.shape()
    return one("ReduceSum", d.x(shape), np.array(d.axes(shape)), keepdims=d.int(0, 1))


@case("slice-by-rows")
def _strided(d):
    steps = [d.int(2, 3), d.int(1, 2)]
    starts = [d.int(0, 6), d.int(0, 1)]
    return one("Slice", d.x([2, 12, 3, 6]), *map(np.array, (starts, [99, 99], [1, -1], steps)))


@case("max-of-slices")
def _dense_pool(d):
    model, feeds = windowed(d, "MaxPool")
    plain = {"dilations": 1} if d.int(0, 1) else {"pads": 0, "ceil_mode": 0}
    for each in (each for each in model.graph.node[0].attribute if each.name in plain):
        each.ints[:], each.i = [plain[each.name]] * len(each.ints), 0
        each.ClearField("i" if each.ints else "ints")
    return model, feeds


@case("zero-apart")
def _with_zeros(d):
    x = Fed(np.abs(d.floats(d.shape())) * d.int(0, 1))
    return d.pick(one("Log", x), one("Pow", x, np.float32(d.pick(0.25, 1.5, 3))))


@case("rotation-as-matmul")
def _rotary(d):
    batch, length, heads, rotated = d.int(1, 2), d.int(1, 4), d.int(1, 3), d.pick(0, 4)
    x = d.x(d.pick([batch, heads, length, 6], [batch, length, heads * 6]))
    positions = d.pick(None, d.whole([batch, length], 0, 4))
    caches = (d.floats([*([batch, length] if positions is None else [5]), (rotated or 6) // 2]) for _ in "cs")
    settings = {"num_heads": heads, "rotary_embedding_dim": rotated, "interleaved": d.int(0, 1)}
    return one("RotaryEmbedding", x, *caches, *[positions] * (positions is not None), opset=23, **settings)


@case("slice-two-axes")
def _free_slice(d):
    shape = d.ints(d.int(1, 4), 1, 4)
    shape[axis := d.int(0, len(shape) - 1)] = 6
    bounds = [np.array([each]) for each in (d.pick(0, 1, -4), d.pick(-1, 5, 2**31 - 1), axis)]
    model, feeds = one("Slice", d.x(shape), *bounds)
    model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "n"
    return model, feeds


@case("reduce-two-axes")
def _one_axis(d):
    shape, kind = d.ints(d.int(1, 3), 1, 3), d.pick("Sum", "Max", "Mean", "L2")
    axes = np.array([d.int(-len(shape), len(shape) - 1)])
    return one(f"Reduce{kind}", d.x(shape), axes, keepdims=d.int(0, 1), opset=18)


@case("pad-by-concat")
def _padded_pool(d):
    pads = [1, *d.ints(3, 0, 1)]
    return one("MaxPool", d.x([1, 2, *d.ints(2, 5, 8)]), kernel_shape=[3, 3], pads=pads, strides=d.ints(2, 1, 2))


@case("einsum-as-matmul")
def _einsum_of_two(d):
    equation = d.pick("bchw,bkc->bkhw", "bij,bjk->bki", "ij,jk", "...qd,...kd->...qk", "i,j->ij", "abc,cbd->da")
    sizes = {letter: d.int(1, 4) for letter in sorted(set(equation))}
    terms = equation.partition("->")[0].replace("...", "..").split(",")
    return one("Einsum", *(d.x([sizes[letter] for letter in term]) for term in terms), equation=equation)


def _sampled(d, modes, *paddings):
    settings = {"mode": d.pick(*modes), "padding_mode": d.pick(*paddings), "align_corners": d.int(0, 1)}
    count = d.int(1, 2)
    return one("GridSample", d.x([count, 2, *d.ints(2, 2, 5)]), d.x([count, 3, 4, 2], 1.5), **settings)


case("reflected-grid")(lambda d: _sampled(d, ["bilinear"], "reflection"))
case("sampling-as-gather")(lambda d: _sampled(d, ["bilinear", "nearest", "bicubic"], "reflection", "zeros", "border"))


@case("triangle-as-product")
def _triangle(d):
    return one("Trilu", d.x(d.ints(d.int(2, 4), 1, 4)), d.pick(None, np.array(d.int(-5, 5))), upper=d.int(0, 1))


@case("average-as-conv")
def _full_windows(d):
    count, padded = d.int(1, 3), d.int(0, 1)
    window = {name: d.ints(count, *ends) for name, ends in (("kernel_shape", (2, 3)), ("strides", (1, 2)))}
    window |= {"dilations": d.ints(count, 1, 2), "pads": d.ints(2 * count, 0, padded), "count_include_pad": padded}
    return one("AveragePool", d.x([1, 2, *d.ints(count, 5, 6)]), opset=19, **window)


@case("linear-as-matmul")
def _linear(d):
    return d.pick(
        one("Compress", d.x([3, 2]), np.array([False, True, True])),
        one("ScatterElements", d.x([2, 5]), d.whole([2, 2], -5, 4), d.x([2, 2]), axis=1, reduction="add"),
        one("Pad", d.x([2, 3]), d.whole([4], 0, 2), np.float32(2)),
        one("NegativeLogLikelihoodLoss", d.x([3, 4]), d.whole([3], 0, 3), reduction=d.pick("mean", "none")),
        one("TensorScatter", d.x([2, 1, 4, 3]), d.x([2, 1, 1, 3]), np.array([1, 2]), opset=24),
    )


@case("columns-as-conv")
def _columns(d):
    count = d.int(1, 3)
    image, block, strides, dilations = (np.array(d.ints(count, *ends)) for ends in ((5, 7), (1, 2), (1, 3), (1, 2)))
    pads, dilations = d.ints(2 * count, 0, 1), dilations if count < 3 else dilations // dilations
    steps = (image + np.reshape(pads, (2, -1)).sum(axis=0) - dilations * (block - 1) - 1) // strides + 1
    columns = d.x([d.int(1, 2), d.int(1, 2) * int(block.prod()), int(steps.prod())])
    window = {"strides": strides.tolist(), "dilations": dilations.tolist(), "pads": pads}
    return one("Col2Im", columns, image, block, opset=18, **window)


def scan(steps, axis=0, backwards=0):
    body = "b (float[2] s, float[2] item) => (float[2] t, float[2] u) { t = Add (s, item)  u = Mul (t, item) }"
    layout = f"scan_input_directions=[{backwards}], scan_output_directions=[{backwards}], scan_output_axes=[{axis}]"
    scanned = f"y, all = Scan <body = {body}, num_scan_inputs=1, {layout}> (start, x)"
    model = build(f"g (float[2] start, float[{steps},2] x) => (float[2] y, float[?,?] all) {{ {scanned} }}")
    return model, {"start": np.float32([0.5, -1]), "x": np.arange(2 * steps, dtype=np.float32).reshape(-1, 2)}


case("unrolled-scan")(lambda d: scan(d.int(1, 4), d.pick(0, 1, -1), d.int(0, 1)))


@case("low-rank")
def _high_rank(d):
    shape = d.ints(d.int(5, 6), 1, 3)
    x, axis, rank = d.x(shape), d.axis(shape), len(shape)
    return d.pick(
        one("Transpose", x, perm=d.random.permutation(rank).tolist()),
        one("Transpose", x, perm=d.random.permutation(rank).tolist()),
        one("Add", d.x([d.pick(size, 1) for size in shape]), d.either(d.floats(d.smaller(shape)))),
        one("MatMul", x, d.either(d.floats([*d.smaller(shape[:-2]), shape[-1], 2]))),
        one("Softmax", x, axis=axis),
        one("Concat", x, d.floats(shape), axis=axis),
        one("Gather", x, d.whole(d.shape(0, 2), 0, 0), axis=axis),
        one("Slice", x, *map(np.array, ([-1], [9], [axis]))),
        one("ReduceMean", x, axes=d.axes(shape), keepdims=d.int(0, 1)),
        one("Expand", d.x([d.pick(size, 1) for size in shape]), np.array(shape)),
        one("Tile", x, np.array(d.ints(rank, 1, 2))),
        one("Pad", x, np.array(d.ints(2 * rank, 0, 1))),
    )


def guarded(d, fill):
    """Attention's weights, with one row all masked."""
    mask = np.where(d.floats([4, 5]) > 0, 0, fill).astype(np.float32)
    mask[0] = fill
    steps = "s = MatMul (x, w)  m = Add (s, mask)  p = Softmax (m)  y = IsNaN (p)  z = Where (y, zero, p)"
    weights = {"w": d.floats([3, 5]), "mask": mask, "zero": np.float32(0)}
    return build(f"g (float[4,3] x) => (float[4,5] z) {{ {steps} }}", **weights), {"x": d.floats([4, 3])}


case("drop-nan-guard")(lambda d: guarded(d, np.finfo(np.float32).min))
case("guarded-softmax")(lambda d: guarded(d, d.pick(-np.inf, np.finfo(np.float32).min)))


@case("contrib-formula")
def _fused(d):
    x, image = d.x([2, 3, 4]), d.x([1, 2, 4, 4])
    return d.pick(
        contrib(d.pick("Gelu", "FastGelu", "QuickGelu"), x),
        contrib(d.pick("BiasGelu", "FastGelu"), x, d.floats([4])),
        contrib("FusedMatMul", x, d.x([2, 5, 4]), transB=1, alpha=0.5),
        contrib(
            "FusedGemm", d.x([3, 4]), d.floats([4, 2]), d.floats([2]), activation="LeakyRelu", activation_alpha=0.3
        ),
        contrib("FusedConv", image, d.floats([2, 2, 3, 3]), activation="Clip", activation_params=[0.0, 1.0]),
    )


@case("contrib-normalisation")
def _fused_norm(d):
    x, vectors = d.x([2, 3, 8]), [d.floats([8]) for _ in range(3)]
    ids, kinds = (Fed(d.whole([2, 3], 0, 1, np.int32)) for _ in range(2))
    tables = [d.floats([5, 8]) for _ in range(3)]
    return d.pick(
        contrib("SkipLayerNormalization", x, d.x([2, 3, 8]), *vectors[: d.int(1, 3)], epsilon=1e-3),
        contrib("SkipSimplifiedLayerNormalization", x, d.x([2, 3, 8]), *vectors[: d.int(1, 2)]),
        contrib(
            "EmbedLayerNormalization", ids, kinds, *tables, *vectors[:2], Fed(np.tri(2, 3, dtype=np.int32)), outputs=2
        ),
        one("SimplifiedLayerNormalization", x, vectors[0], epsilon=1e-3),
    )


@case("contrib-attention")
def _fused_attention(d):
    mask = d.pick(None, Fed(np.int32([3, 2])), Fed(np.int32([[1, 1, 1], [1, 0, 1]])))
    x, bias, settings = d.x([2, 3, 8]), d.floats([24]), {"num_heads": 2, "unidirectional": d.int(0, 1)}
    return d.pick(
        contrib("Attention", x, d.floats([8, 24], 0.3), bias, mask, None, d.pick(None, d.x([2, 2, 3, 3])), **settings),
        contrib("MultiHeadAttention", x, d.x([2, 3, 8]), d.x([2, 3, 8]), bias, mask, **settings),
    )


@case("spare-batch")
def _along_first_axis(d):
    shape = d.shape(2, 3)
    return d.pick(
        one("Concat", d.x(shape), d.x(shape), axis=0),
        one("Slice", d.x(shape), np.array([-1]), np.array([9])),
        one("Transpose", d.x(shape)),
        one("ReduceMax", d.x(shape), axes=[0]),
    )


case("always-finite")(lambda d: one(d.pick("IsInf", "IsNaN"), d.x(d.shape())))


@case("stride-as-slice", "average-over-ones")
def _same_pool(d):
    window = {"kernel_shape": d.ints(2, 3, 5), "strides": d.ints(2, 2, 3)}
    x = d.x([1, 2, *d.ints(2, 5, 8)])
    return one("AveragePool", x, auto_pad=d.pick("SAME_LOWER", "SAME_UPPER"), **window)


@case("boxes-as-corners")
def _suppression(d):
    boxes = Fed(d.floats([1, 12, 4]) + np.float32([0, 0, 2, 2]))
    return one("NonMaxSuppression", boxes, d.floats([1, 2, 12]), np.array([9]), np.float32([0.3]), center_point_box=1)


@case("unpacked-weights")
def _packed(d):
    depth, bits = d.pick(32, 40), d.pick(4, 8)
    blocks = -(-depth // 16)
    weight, zeros = (d.whole(each, 0, 255, np.uint8) for each in ([3, blocks, 2 * bits], [3, -(-blocks * bits // 8)]))
    operands = d.x([2, depth]), weight, d.floats([3, blocks], 0.001), d.pick(None, zeros)
    return contrib("MatMulNBits", *operands, K=depth, N=3, bits=bits, block_size=16)


case("exp-as-square")(lambda d: one("Exp", d.x(d.shape())))
