"""ONNX's own evaluator, asked when the reference and the target disagree about one node."""

import warnings

import numpy as np
import onnx

from bisect_tool.graph.protos import default_opset
from bisect_tool.graph.slicing import Tensors

MOST_ELEMENTS = 200_000  # Many of its operators are Python loops.
# Before opset 13 these flatten their input from the axis on. The evaluator does not.
FLATTENING = frozenset({"Hardmax", "LogSoftmax", "Softmax"})


class NoOpinion(Exception):
    """Why the evaluator cannot be asked, or cannot be believed."""


def third_opinion(model: onnx.ModelProto, feeds: Tensors) -> dict[str, np.ndarray]:
    from onnx.reference import ReferenceEvaluator

    operators = {node.op_type for node in model.graph.node}
    if sum(value.size for value in feeds.values()) > MOST_ELEMENTS:
        raise NoOpinion("the tensors are too large for it")
    if "Erf" in operators and any(value.dtype == np.float64 for value in feeds.values()):
        raise NoOpinion("it computes Erf in float32 only")
    try:
        if operators & FLATTENING and default_opset(model) < 13:
            model = onnx.version_converter.convert_version(model, 13)  # That spells the flattening out.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            values = ReferenceEvaluator(model).run(None, dict(feeds))
    except Exception as error:
        raise NoOpinion(f"it cannot run the node ({type(error).__name__})") from None
    return {output.name: np.asarray(value) for output, value in zip(model.graph.output, values, strict=True)}
