"""Negative pads = a Slice, then a Pad with the rest. Pads that mirror, wrap or repeat = a Gather on each axis."""

import numpy as np

from bisect_tool.rewrite.builder import END, Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("pad-as-slice", "negative pads are a Slice, and copied borders a Gather", "Pad")
def pad_as_slice(node: NodeView, g: Builder) -> str:
    x, mode, y = node.x, node.setting("mode"), node.x.name
    pads = np.zeros((2, x.rank), np.int64)
    pads[:, node.setting("axes", slice(None))] = np.reshape(node.setting("pads"), (2, -1))
    require(mode != "constant" or (pads < 0).any(), "it only adds a constant")
    g.require_not_empty(x)
    for axis, (before, after) in enumerate(pads.T.tolist()):
        if mode != "constant" and max(before, after) > 0:
            kept = np.arange(max(-before, 0), x.size(axis) + min(after, 0))
            require(kept.size, "it crops everything")
            y = g.Gather(y, np.pad(kept, (max(before, 0), max(after, 0)), mode), axis=axis)
        elif min(before, after) < 0:
            y = g.slice(y, axis, max(-before, 0), after if after < 0 else END)
    if mode != "constant" or not (pads > 0).any():
        return y
    rest = np.maximum(pads, 0).ravel()
    return g.again(node, y, pads=rest.tolist())[0] if node.opset < 11 else g.Pad(y, rest, node.optional(2))
