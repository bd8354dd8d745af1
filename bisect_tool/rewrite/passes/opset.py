"""The same model in an older opset, by onnx's version converter."""

from contextlib import suppress

import onnx
import onnx.version_converter

from bisect_tool.rewrite.rule import Declined


def in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """With the oldest file format that holds it, too. Raises `Declined` if an operator has no older form."""
    with suppress(RuntimeError, ValueError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError):
        older = onnx.version_converter.convert_version(model, opset)
        del older.graph.value_info[:]
        least = onnx.helper.find_min_ir_version_for(list(older.opset_import), ignore_unknown=True)
        older.ir_version = min(older.ir_version, max(least, 8))  # Functions came with 8.
        return older
    raise Declined(f"onnx cannot convert it to opset {opset}")
