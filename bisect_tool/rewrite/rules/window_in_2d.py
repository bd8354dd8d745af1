"""A 1-D convolution or pool = the 2-D one on a picture of one row, for converters whose own step fixes the length."""

from bisect_tool.rewrite.builder import Builder, Operand
from bisect_tool.rewrite.rule import NodeView, require, rewrite
from bisect_tool.rewrite.windows import windows_of


@rewrite("window-in-2d", "it works in 2-D, on one row", "AveragePool Conv ConvTranspose MaxPool")
def window_in_2d(node: NodeView, g: Builder) -> str:
    require(node.x.rank == 3 and None in node.x.sizes, "it is not 1-D, or its sizes are fixed")
    require(len(node.proto.output) == 1, "it gives indices too")
    (window,) = windows_of(node)
    settings = {name: [1, *value] for name in ("strides", "dilations") if (value := node.attributes.get(name))}
    settings |= {"kernel_shape": [1, window.kernel], "pads": [0, window.before, 0, window.after]}
    if extra := node.attributes.get("output_padding"):
        settings["output_padding"] = [0, *extra]
    weights: list[Operand] = []
    if kernel := node.optional(1):
        weights = [kernel.array[:, :, None] if kernel.is_constant else g.Unsqueeze(kernel, axes=[2]), node.optional(2)]
    y = g.again(node, g.Unsqueeze(node.x, axes=[2]), *weights, auto_pad=None, output_shape=None, **settings)[0]
    return g.Squeeze(y, axes=[2])
