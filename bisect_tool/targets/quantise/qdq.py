"""A model with Q/DQ nodes, from onnxruntime's quantiser."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bisect_tool.graph.files import save_model
from bisect_tool.graph.protos import default_opset
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.reference.runtime import onnxruntime  # type: ignore[attr-defined]  # With telemetry off.
from bisect_tool.targets.contract import Job
from bisect_tool.targets.keys import hash_of
from bisect_tool.targets.quantise.calibration import Calibration, QuantiserRefusal
from bisect_tool.text import printable

PER_CHANNEL_OPSET = 13
HISTOGRAM_BINS = 512  # With the default, 128, entropy has only the full range to choose from.


class _OneSample:
    """The data reader that onnxruntime's calibrator expects."""

    def __init__(self, sample: dict[str, np.ndarray]) -> None:
        self._samples = iter([sample])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._samples, None)


def quantised(
    job: Job, calibration: Calibration, scratch: Path, symmetric: bool = False, seven_bits: bool = False
) -> onnx.ModelProto:
    """Results stay with the calibration, since the search asks for the same model more than once."""
    key = hash_of(job.model.SerializeToString(), calibration.method)
    result = calibration.folder.path / f"{hash_of(key, calibration.keep_float, symmetric, seven_bits)}.onnx"
    if not result.exists():
        folder = TemporaryFolder(scratch)
        model = _with_unique_names(job.model)
        save_model(model, folder.path / "float.onnx", job.data_folder)
        excluded = [node.name for node in model.graph.node if not set(node.output).isdisjoint(calibration.keep_float)]
        settings = {
            "per_channel": default_opset(model) >= PER_CHANNEL_OPSET,
            "reduce_range": seven_bits,
            "nodes_to_exclude": excluded,
            "extra_options": {"ActivationSymmetric": symmetric, "QuantizeBias": not symmetric},
        }
        try:
            with _quiet():
                _quantise(folder.path / "float.onnx", result, calibration, key, settings)
        except (MemoryError, OSError):
            raise
        except Exception as error:  # Its errors share no base class.
            raise QuantiserRefusal(printable(f"onnxruntime's quantiser: {error!r}", 600)) from None
    return onnx.load(result)


def _quantise(source: Path, result: Path, calibration: Calibration, key: str, settings: dict[str, Any]) -> None:
    from onnxruntime.quantization import CalibrationMethod, calibrate, quantize_static

    method = {"minmax": CalibrationMethod.MinMax, "entropy": CalibrationMethod.Entropy}[calibration.method]
    ranges = calibration.folder.path / f"{key}.json"
    if not ranges.exists():
        calibrator = calibrate.create_calibrator(
            source, None, str(source.with_name("tapped.onnx")), method, extra_options={"num_bins": HISTOGRAM_BINS}
        )
        for sample in calibration.samples():  # One at a time, since it holds every tensor of all that it is given.
            calibrator.collect_data(_OneSample(sample))
        calibrate.save_tensors_data(calibrator.compute_data(), ranges)
    quantize_static(source, result, calibrate_method=method, calibration_cache_path=ranges, **settings)


def _with_unique_names(source: onnx.ModelProto) -> onnx.ModelProto:
    """The quantiser knows nodes by name."""
    model = onnx.ModelProto()
    model.CopyFrom(source)
    taken = {""}
    for position, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}#{position}" if node.name in taken else node.name
        taken.add(node.name)
    return model


@contextmanager
def _quiet() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable()
    onnxruntime.set_default_logger_severity(4)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
