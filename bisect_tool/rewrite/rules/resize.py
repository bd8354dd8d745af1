"""Resize(x) = x @ M along each axis, or a Gather where every column of M is one-hot.

M is what the reference makes of the identity matrix, so every mode, rounding rule and filter is covered.
"""

from collections.abc import Iterator

import numpy as np

from bisect_tool.rewrite.builder import Builder, require_small
from bisect_tool.rewrite.rule import NodeView, require, rewrite


@rewrite("resize-as-gather", "it is a Gather along each axis", "Resize Upsample")
def resize_as_gather(node: NodeView, g: Builder) -> str:
    require(node.setting("mode") == "nearest", "it interpolates")
    y = node.x.name
    for axis, matrix in _matrices(node, g):
        y = g.Gather(y, matrix.argmax(axis=0), axis=axis)
    return y


@rewrite("resize-as-matmul", "it is a MatMul along each axis", "Resize Upsample")
def resize_as_matmul(node: NodeView, g: Builder) -> str:
    require(node.x.dtype.kind == "f", "its input is not a float")
    g.require_finite(node.x)
    y = node.x.name
    for axis, matrix in _matrices(node, g):
        y = g.mix(y, node.x.rank, axis, matrix)
    return y


def _matrices(node: NodeView, g: Builder) -> Iterator[tuple[int, np.ndarray]]:
    require(node.setting("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops")
    scales, sizes = node.setting("scales"), node.setting("sizes")
    require(scales or node.setting("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the aspect ratio")
    axes = node.setting("axes") or range(node.x.rank)
    for axis, wanted in zip(axes, scales or sizes, strict=True):
        if wanted != (1 if scales else node.x.size(axis)):
            yield axis % node.x.rank, _matrix(node, g, node.x.size(axis), wanted, bool(scales))


def _matrix(node: NodeView, g: Builder, size: int, wanted: float, is_scale: bool) -> np.ndarray:
    require_small(size * int(max(size, size * wanted if is_scale else wanted)))
    identity = np.eye(size, dtype=np.float32).reshape(1, size, 1, size)
    if is_scale:
        scales = [1.0, 1.0, 1.0, wanted]
        settings = {"scales": scales if "scales" in node.attributes else np.array(scales, np.float32)}
    else:
        settings = {"sizes": np.array([1, size, 1, wanted], np.int64)}
    if 11 <= node.opset < 13:  # These inputs could not be left out yet.
        settings = dict.fromkeys(("roi", "scales"), np.zeros(0, np.float32)) | settings
    return g.measure(lambda probe: probe.again(node, identity, axes=None, **settings)).reshape(size, -1)
