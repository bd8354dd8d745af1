"""Which tensors say what an operator does, and which are the user's data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.errors import SetupError
from bisect_tool.graph.protos import all_graphs, all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.report.scrub.values import is_integral

MOST_VALUES = 32
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
# Inputs, by position, that earlier opsets had as attributes or that could as well be.
DEFINING_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "If"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "CumSum", "Expand", "Pow", "Reshape", "Split"), (1,)),
    **dict.fromkeys(("SplitToSequence", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    **dict.fromkeys((f"Reduce{each}" for each in REDUCTIONS.split()), (1,)),
    **dict.fromkeys(("Clip", "Col2Im", "DFT", "Dropout", "OneHot"), (1, 2)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "NonMaxSuppression": (2, 3, 4),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}
# Only these take several floats that are no data: scales, a region, and the values of off and on.
FLOAT_LISTS = frozenset({"OneHot", "Resize", "Upsample"})


@dataclass(frozen=True)
class Keepable:
    """The tensors whose real values a scrubbed model may keep."""

    defining: frozenset[str]
    """Always kept."""
    integers: tuple[str, ...]
    """Short integer constants, such as indices, or the pieces of a shape. Kept only if the fault needs them."""
    scalars: tuple[str, ...]
    """Constants of one float value, such as an epsilon. Kept only if the fault needs them."""


def keepable(model: onnx.ModelProto, feeds: Tensors) -> Keepable:
    constants = [(name, value) for name, value in constants_of(model) if may_keep(value)]
    small = dict(constants) | {name: value for name, value in feeds.items() if value.size <= MOST_VALUES}
    defining = set()
    for node in all_nodes(model):
        for position in DEFINING_INPUTS.get(node.op_type, ()) if node.domain in ("", "ai.onnx") else ():
            name = node.input[position] if position < len(node.input) else ""
            if (value := small.get(name)) is None:
                continue
            if is_integral(value) or node.op_type in FLOAT_LISTS or (name not in feeds and is_uniform(value)):
                defining.add(name)
    others = {name: value for name, value in constants if name not in defining}
    return Keepable(
        frozenset(defining),
        tuple(name for name, value in others.items() if is_integral(value) and value.dtype.itemsize > 1),
        tuple(n for n, v in others.items() if is_uniform(v) and not (is_integral(v) and v.dtype.itemsize > 1)),
    )


def may_keep(value: np.ndarray) -> bool:
    return value.size <= MOST_VALUES or is_uniform(value)


def is_uniform(value: np.ndarray) -> bool:
    return value.size > 0 and bool((value == value.flat[0]).all())


def constants_of(model: onnx.ModelProto) -> Iterator[tuple[str, np.ndarray]]:
    yield from ((node.output[0], constant_value(node)) for node in all_nodes(model) if is_constant(node))
    yield from ((each.name, array_of(each)) for graph in all_graphs(model) for each in graph.initializer)


def is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and node.domain in ("", "ai.onnx") and not node.attribute[0].ref_attr_name


def constant_value(node: onnx.NodeProto) -> np.ndarray:
    [attribute] = node.attribute
    if attribute.name == "value":
        return array_of(attribute.t)
    if attribute.name.startswith(("value_float", "value_int")):
        return np.array(onnx.helper.get_attribute_value(attribute), "f4" if "float" in attribute.name else "i8")
    raise cannot_scrub("a sparse or string constant")


def array_of(tensor: onnx.TensorProto) -> np.ndarray:
    if tensor.data_type in (tensor.STRING, tensor.COMPLEX64, tensor.COMPLEX128):
        raise cannot_scrub("a string or complex constant")
    if tensor.external_data:
        raise cannot_scrub("more weights than a bundle can hold")
    return onnx.numpy_helper.to_array(tensor)


def cannot_scrub(what: str) -> SetupError:
    return SetupError(f"--scrub cannot replace {what}, which the reproducer has. Nothing was written.")
