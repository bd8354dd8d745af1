"""A model's float16 and float64 tensors as float32, for a runtime that has no other float. Only rounding changes."""

import numpy as np
import onnx
from onnx import TensorProto

from bisect_tool.graph.protos import all_graphs, all_nodes, all_tensors
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.rewrite.invariants import Invariants, Path, places_of
from bisect_tool.rewrite.passes.tidy import Rewritten
from bisect_tool.rewrite.rule import NodeView, require

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE)
NAME_A_TYPE = ("to", "dtype", "stash_type", "output_dtype", "output_datatype", "precision", "softmax_precision")
EXACT_INTEGERS = Range(-(2**24), 2**24)


def has_type(invariants: Invariants, names: tuple[str, ...], *dtypes: type) -> bool:
    return any((found := invariants.scope().type_of(name)[0]) and found.type in dtypes for name in names)


def in_float32(invariants: Invariants) -> Rewritten:
    """Its inputs and outputs change their type too. Raises `Declined` where more than rounding would be lost."""
    limits, model = _limits(invariants), onnx.ModelProto()
    model.CopyFrom(invariants.graph.model)
    require(all(node.op_type != "BitCast" for node in all_nodes(model)), "it reads the bits of a value")
    tensors = [each for each in all_tensors(model) if each.data_type in OTHER_FLOATS]
    for tensor in tensors:
        old = onnx.numpy_helper.to_array(tensor, str(invariants.graph.data_folder or ""))
        with np.errstate(over="ignore", under="ignore"):
            new = old.astype(np.float32)
        is_kept = np.array_equal(np.isinf(old), np.isinf(new)) and np.array_equal(old == 0, new == 0)
        require(is_kept, "a weight is too large or too small for float32")
        tensor.CopyFrom(onnx.numpy_helper.from_array(new, tensor.name))
    attributes = (each for node in all_nodes(model) for each in node.attribute if each.name in NAME_A_TYPE)
    named = [each for each in attributes if each.i in OTHER_FLOATS]
    for attribute in named:
        attribute.i = TensorProto.FLOAT
    values = [each for graph in all_graphs(model) for each in (*graph.input, *graph.output, *graph.value_info)]
    declared = [each.type.tensor_type for each in values if each.type.tensor_type.elem_type in OTHER_FLOATS]
    for tensor_type in declared:
        tensor_type.elem_type = TensorProto.FLOAT
    return Rewritten(model, limits, len(tensors) + len(named) + len(declared))


def _limits(invariants: Invariants) -> Limits:
    """Within which the integers that become float64, or come from it, are exact in float32 too."""
    needs: dict[tuple[Path, str], Range] = {}
    for path, key in places_of(invariants.graph).values():
        scope = invariants.scope(path)
        if (node := NodeView(scope.nodes[key], scope)).op_type in ("Cast", "CastLike"):
            ends = (node.x.dtype, node.y.dtype)
            if np.dtype(np.float64) in ends and any(each.kind in "iu" for each in ends):
                needs[path, node.x.name] = EXACT_INTEGERS
    limits = invariants.limits_for(needs)
    require(limits is not None, "its integers may not fit float32")
    return limits or {}
