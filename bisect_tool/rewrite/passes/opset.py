"""The same model in an older opset, by onnx's version converter."""

from contextlib import suppress

import onnx
import onnx.version_converter

from bisect_tool.graph.protos import all_nodes
from bisect_tool.rewrite.rule import Declined

ASIDE = "bisect.unchanged"
NEW_IN_18 = ("antialias", "axes", "keep_aspect_ratio_policy", "num_outputs")


def in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """With the oldest file format that holds it, too. Raises `Declined` if an operator has no older form."""
    source = onnx.ModelProto()
    source.CopyFrom(model)
    source.opset_import.append(onnx.helper.make_opsetid(ASIDE, 1))
    for node in filter(_is_as_in_16, all_nodes(source)) if opset >= 16 else ():
        node.domain = ASIDE
    with suppress(RuntimeError, ValueError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        older = onnx.version_converter.convert_version(source, opset)
        del older.graph.value_info[:]
        for node in (each for each in all_nodes(older) if each.domain == ASIDE):
            node.ClearField("domain")
        older.opset_import.remove(next(each for each in older.opset_import if each.domain == ASIDE))
        least = onnx.helper.find_min_ir_version_for(list(older.opset_import), ignore_unknown=True)
        older.ir_version = min(older.ir_version, max(least, 8))  # Functions came with 8.
        return older
    raise Declined(f"onnx cannot convert it to opset {opset}")


def _is_as_in_16(node: onnx.NodeProto) -> bool:
    """The converter has no way down for these operators, even where a node uses nothing that is new."""
    if node.domain or node.op_type not in ("Pad", "Resize", "ScatterElements", "ScatterND", "Split"):
        return False
    is_new = (
        each.name in NEW_IN_18 or each.s in (b"half_pixel_symmetric", b"max", b"min", b"wrap")
        for each in node.attribute
    )
    return not (any(is_new) or (node.op_type == "Pad" and any(node.input[3:])))
