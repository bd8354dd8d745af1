"""On x86 without VNNI, int8 kernels add pairs of products in 16 bits, which full-range weights overflow."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.graph.protos import declare
from bisect_tool.targets.contract import Job, Outcome, spec_of
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised
from bisect_tool.thresholds import OVERFLOWED_ERROR

CHANNELS = 16


def needs_7_bit_weights(run: Callable[[Job], Outcome], scratch: Path, symmetric: bool, timeout: float) -> bool:
    """Tried on the target, since its kernels, its options and the device all count."""
    job, due = _largest_sums(timeout)
    calibration = Calibration.of([job.feeds], "minmax", scratch)

    def is_right(seven_bits: bool) -> bool | None:
        outcome = run(replace(job, model=quantised(job, calibration, scratch, symmetric, seven_bits)))
        got = outcome.values.get("y")
        return None if got is None or got.shape != due.shape else np.allclose(got, due, rtol=OVERFLOWED_ERROR)

    return is_right(seven_bits=False) is False and bool(is_right(seven_bits=True))


def _largest_sums(timeout: float) -> tuple[Job, np.ndarray]:
    """A convolution in which every input and weight is at the top of its range, and its result."""
    x = np.ones((1, CHANNELS, 4, 4), np.float32)
    y = x * CHANNELS
    weights = onnx.numpy_helper.from_array(np.ones((CHANNELS, CHANNELS, 1, 1), np.float32), "w")
    node = onnx.helper.make_node("Conv", ["x", "w"], ["y"], kernel_shape=[1, 1])
    graph = onnx.helper.make_graph([node], "sums", [declare("x", x)], [declare("y", y)], [weights])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 13)])
    return Job(model, {"x": x}, [spec_of("y", y)], timeout=timeout), y
