"""Quantised operators in float arithmetic.

DequantizeLinear(q) = (q - zero) scale    QuantizeLinear(x) = clip(round(x / scale) + zero)
MatMulInteger(a, b) = (a - its zero) @ (b - its zero), and so for ConvInteger
MatMulNBits(a) = a @ its unpacked weight
DynamicQuantizeLinear quantises with the scale and zero that map min(x, 0)..max(x, 0) to 0..255.
"""

from collections.abc import Callable

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder, Operand, require_small
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite

QUANTISED = ("ConvInteger", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "QuantizeLinear")
AsFloat = Callable[[Value], Operand]


@rewrite("plain-quantisation", "it is written out in float arithmetic", " ".join(QUANTISED))
def plain_quantisation(node: NodeView, g: Builder) -> list[str]:
    types = [Value(name, node.scope).dtype for name in node.proto.output]
    results = zip(quantised_in_floats(node, g, g.as_float), types, strict=True)
    return [result if dtype == np.float32 else g.cast(result, dtype) for result, dtype in results]


def quantised_in_floats(node: NodeView, g: Builder, as_float: AsFloat) -> list[str]:
    """The node's outputs, all as float32."""
    if node.op_type.endswith("Integer"):
        return [_product(node, g, as_float)]
    if node.op_type == "DynamicQuantizeLinear":
        return _dynamic(node, g)
    x, scale, zero = node.x, node.inputs[1], node.optional(2)
    stored, real = (node.y.dtype, x.dtype) if node.op_type == "QuantizeLinear" else (x.dtype, node.y.dtype)
    require(stored.kind in "iu" and scale.dtype == real == np.float32, "it is not between integers and float32")
    require(not node.setting("block_size"), "it has a scale for each block")

    def laid_out(value: Value) -> Operand:
        is_single = all(size == 1 for size in value.sizes)
        shape = [] if is_single else [-1 if axis == node.axis else 1 for axis in range(x.rank)]
        return _reshaped(g, as_float(value), shape) if value.rank else as_float(value)

    if node.op_type == "DequantizeLinear":
        return [g.Mul(g.Sub(as_float(x), laid_out(zero)) if zero else as_float(x), laid_out(scale))]
    g.require_not_nan(x)
    g.require_within(scale, Range(low=float(np.finfo(np.float32).tiny)).finite, "may not be a positive number")
    y = _held(g, g.Div(x, laid_out(scale)), -(2**17), 2**17)  # So that what is rounded is finite.
    y = g.Add(g.Round(y), laid_out(zero)) if zero else g.Round(y)
    return [_held(g, y, np.iinfo(stored).min, np.iinfo(stored).max)]


def _reshaped(g: Builder, operand: Operand, shape: list[int]) -> Operand:
    return operand.reshape(shape) if isinstance(operand, np.ndarray) else g.Reshape(operand, shape)


def _held(g: Builder, x: str, low: float, high: float) -> str:
    return g.Min(g.Max(x, np.float32(low)), np.float32(high))


def _dynamic(node: NodeView, g: Builder) -> list[str]:
    g.require_finite(node.x)
    g.require_not_empty(node.x)
    low, high = g.Min(g.ReduceMin(node.x, keepdims=0), 0), g.Max(g.ReduceMax(node.x, keepdims=0), 0)
    scale = g.Div(g.Sub(high, low), 255)
    scale = g.Max(g.Add(scale, g.Sub(1, g.Sign(scale))), np.finfo(np.float32).tiny)  # 1 for a tensor of zeros.
    zero = g.Round(_held(g, g.Div(g.Neg(low), scale), 0, 255))
    return [_held(g, g.Add(g.Round(_held(g, g.Div(node.x, scale), -256, 256)), zero), 0, 255), scale, zero]


def _product(node: NodeView, g: Builder, as_float: AsFloat) -> str:
    weight, is_conv = node.inputs[1], node.op_type == "ConvInteger"
    terms = np.prod(weight.shape[1:]) if is_conv else weight.size(-min(weight.rank, 2))
    casts = all(each.op_type == "Cast" and each.y.dtype.kind == "f" for each in node.y.readers)
    becomes_float = casts and not node.scope.is_output(node.y.name)
    require(becomes_float or terms * 255**2 <= 2**24, "its sums are needed as integers, and may not fit a float")
    factors = []
    for at in range(2):
        factor = as_float(node.inputs[at])
        if zero := node.optional(at + 2):
            require((at and not is_conv) or all(size == 1 for size in zero.sizes), "it has a zero for each row")
            offset = as_float(zero)
            are_arrays = isinstance(factor, np.ndarray) and isinstance(offset, np.ndarray)
            factor = np.subtract(factor, offset) if are_arrays else g.Sub(factor, offset)  # type: ignore[arg-type]
        factors.append(factor)
    return g.op("Conv" if is_conv else "MatMul", *factors, **node.attributes)


@rewrite("unpacked-weights", "its weight is unpacked into floats", "MatMulNBits", contrib=True)
def unpacked_weights(node: NodeView, g: Builder) -> str:
    depth, width, block = (node.attributes[key] for key in ("K", "N", "block_size"))
    bits, zero = node.attributes.get("bits", 4), node.optional(3)
    require(bits in (2, 4, 8) and not node.optional(4), "its weight is packed in an unusual way")
    require_small(depth * width)
    scales = node.inputs[2].array.reshape(width, -1, 1)

    def unpacked(packed: np.ndarray) -> np.ndarray:
        if packed.dtype.kind != "f":
            packed = (packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return packed.reshape(width, -1).astype(np.float32)

    zeros = unpacked(zero.array)[:, : scales.shape[1], None] if zero else 2 ** (bits - 1)
    weight = (unpacked(node.inputs[1].array).reshape(width, -1, block) - zeros) * scales
    y = g.MatMul(node.x, np.ascontiguousarray(weight.reshape(width, -1)[:, :depth].T, node.x.dtype))
    return g.Add(y, node.optional(5)) if node.optional(5) else y
