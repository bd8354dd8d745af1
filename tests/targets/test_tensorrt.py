"""TensorRT. `make try-tensorrt` runs the tests that need a GPU, which have never run."""

import ctypes.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import blamed, build, diagnose, noise, save
from small_runs import X, faults, healthy, keep_artifact

import bisect_tool
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.opening import open_run
from bisect_tool.spec import RunSpec
from bisect_tool.targets.backends import tensorrt
from bisect_tool.targets.backends.base import Unfit
from bisect_tool.targets.backends.scripts.tensorrt import in_float16
from bisect_tool.targets.contract import Job
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.qdq import quantised
from bisect_tool.targets.registry import BACKENDS

HAS_GPU = ctypes.util.find_library("cuda") is not None and any(
    map(Path.exists, map(Path, ("/dev/nvidiactl", "/dev/dxg")))
)
TENSORRTS = ["tensorrt", "tensorrt==10.16.1.11"]
FREE = build("g (float[n,4] x) => (float[n,4] y) { y = Relu (x) }")


def test_tensorrt_is_not_installed_where_it_cannot_run(own_cache, monkeypatch):
    monkeypatch.setattr(tensorrt, "DRIVER", "no-such-driver")
    (own_cache / "environments").unlink()
    result = diagnose(healthy(), "tensorrt")
    assert (result.verdict, "needs an NVIDIA GPU" in result.reason) == ("inconclusive", True)
    assert not (own_cache / "environments").exists()


@pytest.mark.parametrize(("cuda", "package"), [(None, "tensorrt"), (12, "tensorrt-cu12"), (13, "tensorrt")])
def test_the_wheels_suit_the_driver(cuda, package, monkeypatch):
    monkeypatch.setattr(tensorrt, "cuda_of_driver", lambda: cuda)
    assert tensorrt.requirements("11.4.0.106")[0] == f"{package}==11.4.0.106"


def test_a_driver_that_is_too_old_is_named_with_its_cure(monkeypatch):
    Path("tensorrt_cu13_libs-11.4.0.106.dist-info").mkdir()
    monkeypatch.setattr(tensorrt, "cuda_of_driver", lambda: 12)
    with pytest.raises(Unfit, match=r"driver 580 or later.*tensorrt-cu12"):
        tensorrt.check_wheels(["."])
    monkeypatch.setattr(tensorrt, "cuda_of_driver", lambda: 11)
    with pytest.raises(Unfit, match="525 or later"):
        tensorrt.preflight()


def test_what_convert_does_for_a_target_like_tensorrt(monkeypatch):
    """onnxruntime, declared to be as slow and as bound to one size. It shows nothing of TensorRT itself."""
    like = {field: getattr(tensorrt.BACKEND, field) for field in ("patience", "resizes", "caveat")}
    monkeypatch.setitem(BACKENDS, "onnxruntime", replace(BACKENDS["onnxruntime"], **like))
    with open_run(RunSpec.of(model=save(FREE), target="onnxruntime")) as run:
        prober = run.prober(run.reference(run.samples[0].load()))
        assert prober.bounded(Job(FREE, {}, ())).timeout > 20 * 60
    result = bisect_tool.convert(save(FREE), "onnxruntime", inputs={"x": noise(2, 4)})
    assert result.package.described["accepts"][0]["shape"] == [2, 4]
    assert "never been run on a GPU" in (result.ship / "README.md").read_text()


def test_tensorrt_11_is_given_a_graph_in_float16():
    onnx.save(healthy(), "model.onnx")
    narrow = onnx.load(in_float16("model.onnx"))
    assert {tensor.data_type for tensor in narrow.graph.initializer} == {onnx.TensorProto.FLOAT16}
    [want], [got] = (run_reference(model, {"x": X}, None).values() for model in (healthy(), narrow))
    assert (got.dtype, 0 < np.abs(got - want).max() < 0.02) == (np.float32, True)


@pytest.mark.hardware
@pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("target", TENSORRTS)
class TestOnAGpu:
    @pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
    def test_it_conforms(self, target, precision):
        assert faults(target, precision=precision) == []

    def test_fp16_is_not_silently_fp32(self, target):
        assert diagnose(healthy(), target, precision="fp16").outputs[0].error > 1e-5

    def test_a_saved_engine_runs(self, target):
        assert diagnose(healthy(), target, converted=keep_artifact(target, ".engine")).verdict == "match"

    def test_a_shape_that_depends_on_the_data(self, target):
        model = build("g (float[n] x) => (int64[1,m] y) { r = Relu (x)  y = NonZero (r) }")
        assert diagnose(model, target).verdict == "match"

    def test_an_operator_that_it_lacks_is_named(self, target):
        model = build("g (float[2,3,3] x) => (float[2] y) { a = Sin (x)  d = Det (a)  y = Neg (d) }")
        assert blamed(diagnose(model, target)) == [("unsupported", ["d"])]

    def test_its_timings_are_kept_and_a_damaged_file_is_replaced(self, target, own_cache):
        assert diagnose(healthy(), target).verdict == "match"
        [file] = (own_cache / "timings").iterdir()
        file.write_bytes(b"damaged")
        assert (diagnose(healthy(), target).verdict, file.read_bytes() != b"damaged") == ("match", True)

    @pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
    def test_it_ships(self, target, precision):
        Path("samples").mkdir()
        for seed in range(40 if precision == "int8" else 1):
            np.save(f"samples/{seed}.npy", np.sin(noise(1, 3, 6, 8, seed=seed)))
        result = bisect_tool.convert(save(healthy()), target, inputs="samples", precision=precision)
        assert result.ship, result.obstacle

    def test_free_dims_ship_at_the_samples_size(self, target):
        result = bisect_tool.convert(save(FREE), target, inputs={"x": noise(2, 4)})
        assert result.package.described["accepts"][0]["shape"] == [2, 4], result.obstacle


def test_tensorrts_int8_has_no_zero_points_and_no_integer_bias(tmp_path):
    model = quantised(Job(healthy(), {"x": X}, ()), Calibration.of([{"x": X}], "minmax", tmp_path), tmp_path, True)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zeros = [constants[node.input[2]] for node in model.graph.node if node.op_type == "DequantizeLinear"]
    assert {(zero.dtype.name, bool(zero.any())) for zero in zeros} == {("int8", False)}
    [want], [got] = (run_reference(each, {"x": X}, None).values() for each in (healthy(), model))
    assert np.abs(got - want).max() < 0.1
