"""op(x, pads) = op(pad(x)), and ConvTranspose(x, pads) = crop(ConvTranspose(x)).

MaxPool is padded with its border values, or with -inf. AveragePool is then scaled by taps / taps counted.
"""

import numpy as np

from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import divisors, overhang, pads_of, windows_of


@rewrite("separate-pad", "its padding is a node of its own", "AveragePool Conv ConvTranspose LpPool MaxPool")
def separate_pad(node: NodeView, g: Builder) -> str:
    require(not any(map(node.scope.is_used, node.proto.output[1:])), "its indices are used")
    windows = windows_of(node)
    extra = [overhang(node, each) for each in windows]
    require(any(pads_of(windows) + extra), "it has no padding")
    bare = {
        **dict.fromkeys(("auto_pad", "ceil_mode", "output_shape")),
        "pads": [0] * 2 * len(windows),
        "strides": [each.stride for each in windows],
    }
    if node.op_type == "ConvTranspose":
        starts, ends = [each.before for each in windows], [-each.after or END for each in windows]
        return g.Slice(g.again(node, **bare)[0], starts=starts, ends=ends, axes=[each.axis for each in windows])
    pads = [0, 0, *(each.before for each in windows), 0, 0]
    pads += [each.after + more for each, more in zip(windows, extra, strict=True)]
    if node.op_type == "MaxPool":
        g.require_finite(node.x)
    if node.op_type != "MaxPool":
        padded = g.pad(node.x, pads)
    elif all(each.dilation == 1 for each in windows):
        padded = g.pad(node.x, pads, "edge")  # A window that reaches past the border holds the border too.
    else:
        padded = g.pad(node.x, pads, fill=-np.inf if node.x.dtype.kind == "f" else np.iinfo(node.x.dtype).min)
    y = g.again(node, padded, *node.proto.input[1:], **bare)[0]
    if node.op_type != "AveragePool" or (node.setting("count_include_pad") and not any(extra)):
        return y
    factor = np.ones((1, 1))
    for each in windows:
        factor = factor[..., None] * (each.kernel / divisors(node, each))
    return g.Mul(y, factor.astype(node.x.dtype))
