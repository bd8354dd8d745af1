"""Integer arithmetic in a type that the target gets right.

8 and 16 bits: op(a, b) = narrow(wrap(op(int32(a), int32(b)))), with the wrap written out as a remainder.
A product that only becomes a float: float(a b) = float(a) float(b), while a b fits the integer type.
"""

import numpy as np

from bisect_tool.inputs.limits import Range
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import Declined, NodeView, require, rewrite


@rewrite("wide-integers", "it computes in int32, and wraps explicitly", "Abs Add Div Max Min Mul Neg Sub")
def wide_integers(node: NodeView, g: Builder) -> str:
    dtype = node.x.dtype
    require(dtype.kind in "iu" and dtype.itemsize <= 2, "its inputs are not 8 or 16-bit integers")
    low, span = np.int32(np.iinfo(dtype).min), np.int32(256**dtype.itemsize)
    y = g.again(node, *(g.cast(each, np.int32) for each in node.inputs))[0]
    # Taken twice, a remainder is positive whichever way the target rounds.
    wrapped = g.Mod(g.Add(g.Mod(y, span), span - low), span)
    return g.cast(g.Add(wrapped, low) if low else wrapped, dtype)


@rewrite("cast-before-product", "its inputs become floats before they are multiplied", "Mul", changes_readers=True)
def cast_before_product(node: NodeView, g: Builder) -> dict[str, str]:
    require(node.x.dtype == np.int64, "its inputs are not int64, and a narrower product may be meant to wrap")
    cast = node.y.only_reader
    if cast is None or cast.op_type != "Cast" or cast.y.dtype.kind != "f" or cast.y.dtype.itemsize < 4:
        raise Declined("its product is needed as an integer")
    g.require_within(node.y, Range(-(2**62), 2**62), "may overflow")
    dtype = cast.y.dtype
    factors = (each.array.astype(dtype) if each.is_constant else g.cast(each, dtype) for each in node.inputs)
    return {cast.y.name: g.Mul(*factors)}
