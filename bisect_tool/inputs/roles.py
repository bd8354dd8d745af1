"""What each input is for, which says how it may be varied without breaking the model's conventions."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from enum import Enum, auto

import numpy as np
from onnx import TensorProto

from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.thresholds import LEAST_MASK, MOST_SETTING_SIZE


class Role(Enum):
    DATA = auto()
    """Pixels, samples or features, which can take any value."""
    BOUNDED_DATA = auto()
    """Data that decides a size, or is cast to a narrow integer, and so must stay in the samples' range."""
    IDS = auto()
    MASK = auto()
    """Of ones and zeros."""
    ADDITIVE_MASK = auto()
    POSITIONS = auto()
    SETTING = auto()
    """A flag, a rate, a length or a scale."""
    STRUCTURE = auto()
    """Boxes, shapes or places to write to, whose values are legal only together."""


ANY_DATA = (Role.DATA, Role.BOUNDED_DATA)
MASKS = (Role.MASK, Role.ADDITIVE_MASK)
Roles = Mapping[str, Role]
Operands = Mapping[str, Collection[int]]

REST = range(1, 9)
SIZING: Operands = {
    **dict.fromkeys(("Expand", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK", "Upsample"), REST),
    **{"ConstantOfShape": [0], "Loop": [0], "OneHot": [1], "Pad": [1], "Range": [0, 1, 2]},
}
STRUCTURAL: Operands = {
    **SIZING,
    **dict.fromkeys(("DequantizeLinear", "MaxRoiPool", "MaxUnpool", "QuantizeLinear", "RoiAlign"), REST),
    **{name: [1] for name in ("ReverseSequence", "Scatter", "ScatterElements", "ScatterND")},
    **{name: [4] for name in ("BatchNormalization", "GRU", "LSTM", "RNN")},
    "NonMaxSuppression": [0, 2, 3, 4],
}
DIVISORS: Operands = {"Div": [1], "Mod": [1]}
CHOOSING = frozenset({"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "NonZero"})
LEARNED = frozenset({"Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN", "TopK"})
BOUNDING = frozenset({"Clip", "HardSigmoid", "Sigmoid", "Softmax", "Tanh"})
NARROW = (TensorProto.INT8, TensorProto.INT16, TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32)
STRUCTURE_NAMES = re.compile(r"(?<![a-z])(b?box(es)?|rois?|anchors?|shapes?|sizes?|len(gth)?s?)(?![a-z])")


def roles_of(graph: Graph, sample: Tensors) -> dict[str, Role]:
    has_data = any(value.size > MOST_SETTING_SIZE or value.ndim > 1 for value in sample.values())
    return {name: _role(graph, name, value, has_data) for name, value in sample.items()}


def _role(graph: Graph, name: str, value: np.ndarray, has_data: bool) -> Role:
    kind, word = value.dtype.kind, name.lower()
    near = list(_uses(graph, name, CHOOSING | LEARNED))
    is_index = any(node.op_type == "Gather" and place == 1 for node, place in near)
    if kind in "iu" and value.ndim and "pos" in word and (np.diff(value) == 1).all():
        return Role.POSITIONS
    is_short = value.ndim <= 1 and value.size <= MOST_SETTING_SIZE
    if is_short and (has_data or kind != "f") and not is_index:
        return Role.SETTING
    is_binary = value.ndim and value.size and np.isin(value, (0, 1)).all()
    if kind == "f" and value.size and ((value == 0) | (value <= -LEAST_MASK)).all() and (value.any() or "mask" in word):
        return Role.ADDITIVE_MASK
    if is_binary and (kind == "b" or "mask" in word or (value.any() and not is_index)):
        return Role.MASK
    if STRUCTURE_NAMES.search(word) or _fills(near, STRUCTURAL) or (kind != "f" and _fills(near, DIVISORS)):
        return Role.STRUCTURE
    if kind in "iu" and (is_index or value.dtype.itemsize > 2):
        return Role.IDS
    casts = (node for node, _ in _uses(graph, name, CHOOSING | BOUNDING) if node.op_type == "Cast")
    is_bounded = _fills(_uses(graph, name, CHOOSING), SIZING) or any(each.attribute("to") in NARROW for each in casts)
    return Role.BOUNDED_DATA if is_bounded else Role.DATA


def _fills(uses: Iterable[tuple[Node, int]], operands: Operands) -> bool:
    return any(place in operands.get(node.op_type, ()) for node, place in uses)


def _uses(graph: Graph, name: str, stops: Collection[str]) -> Iterator[tuple[Node, int]]:
    """Each node that the tensor's values reach, and the operand. They go no further than `stops`, or an index."""
    pending, seen = [name], {name}
    while pending:
        for node in graph.consumers.get(tensor := pending.pop(), ()):
            places = [place for place, read in enumerate(node.proto.input) if read == tensor]
            yield from ((node, place) for place in places)
            ends = node.op_type in stops or node.op_type in SHAPE_OPS or (node.op_type == "Gather" and places == [1])
            following = [] if ends else [each for each in node.writes if each not in seen]
            seen.update(following)
            pending += following
