"""Models whose dims must stay free, on the converters that fix them if left alone."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, command, noise, save
from test_convert import NET, python_of, run_py, shipped

import bisect_tool
from bisect_tool.reference.runtime import run_reference

DECODER = """g (int64[1,new] ids, float[1,1,old,8] past_key, int64[1,total] mask)
    => (float[1,1,new,8] y, float[1,1,total,8] present_key) {
    rows = Gather (table, ids)  q = Unsqueeze (rows, ones)  present_key = Concat <axis=2> (past_key, q)
    before = Shape (past_key)  after = Shape (present_key)  first = Gather (before, two)  end = Gather (after, two)
    own = Range (first, end, one)  all = Range (zero, end, one)  column = Unsqueeze (own, ones)
    is_later = Greater (all, column)  bias = Where (is_later, low, nothing)
    keys = Transpose <perm=[0,1,3,2]> (present_key)  scores = MatMul (q, keys)  causal = Add (scores, bias)
    kept = Cast <to=1> (mask)  weights = Softmax (causal)  masked = Mul (weights, kept)
    y = MatMul (masked, present_key)
}"""


def decoder():
    numbers = {"zero": 0, "one": 1, "two": 2, "ones": [1], "low": np.float32(-1e4), "nothing": np.float32(0)}
    model = build(DECODER, table=noise(40, 8), **numbers)
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "old + new"
    return model


def step(new, old):
    mask = np.ones((1, old + new), np.int64)
    return {"ids": np.arange(new)[None] * 7 % 40, "past_key": noise(1, 1, old, 8, seed=old), "mask": mask}


@pytest.mark.parametrize("target", ["ncnn", "tflite"])
def test_a_decoder_takes_any_prompt_and_goes_on_from_its_own_cache(target):
    result = shipped(model := decoder(), target, step(1, 29), inputs=step(5, 0), capacity=64)
    assert not [each for each in result.changes if each.kind == "narrowing"]
    assert result.state == {"present_key": "past_key"} and "8 steps on its own state" in result.covered
    assert "its parts are [3, 2]" in run_py(result, step(2, 3) | {"mask": np.ones((1, 6), np.int64)})
    if target == "ncnn":
        assert "capacity for its dim 2 is 64" in run_py(result, step(1, 65))
        np.testing.assert_allclose(
            run_py(result, step(64, 64))["y"], run_reference(model, step(64, 64))["y"], atol=1e-4
        )

    loop = re.search(r"```python\n(.*?)```", (result.ship / "README.md").read_text(), re.S)[1]
    steps = """import numpy as np
steps = [{"ids": [[3, 9]], "mask": [[1, 1]], "past_key": np.zeros((1, 1, 0, 8))}, {"ids": [[4]], "mask": [[1] * 3]}]
"""
    script = f"{steps}{loop}print(*outputs['present_key'].shape)"
    said = subprocess.run([python_of(target), "-B", "-c", script], cwd=result.ship, capture_output=True, text=True)
    assert said.stdout.split() == ["1", "1", "3", "8"], said.stderr


def test_a_slice_along_a_free_dim_is_not_dropped():
    model = build(
        "g (float[1,3,n] x) => (float[1,3,m] y) { t = Tanh (x)  y = Slice (t, a, b, c) }", a=[0], b=[-1], c=[2]
    )
    shipped(model, "ncnn", {"x": noise(1, 3, 12)}, inputs={"x": noise(1, 3, 6)})


def test_an_input_that_a_window_does_not_fit_is_refused():
    model = build("g (float[1,2,h,w] x) => (float[1,2,H,W] y) { y = MaxPool <kernel_shape=[2,3], strides=[1,1]> (x) }")
    result = shipped(model, "openvino", {"x": noise(1, 2, 2, 3)}, inputs={"x": noise(1, 2, 6, 6)})
    assert "at least [0, 0, 2, 3]" in run_py(result, {"x": noise(1, 2, 2, 2)})


def test_a_folder_of_models_converts_in_one_command():
    folder = save(NET, "encoder.onnx").parent
    onnx.save(build("g (float[2] z) => (float[2] y) { y = Relu (z) }"), folder / "Decoder.ONNX")
    Path("samples").mkdir()
    np.savez("samples/encoder.npz", x=noise(1, 3, 6, 6))
    done = command("convert", folder, "--target", "onnxruntime", "--input", "samples", "--out", "all")
    assert done.returncode == 0 and "2 of 2 models shipped" in done.stdout
    assert sorted(each.parent.name for each in Path("all").glob("*/ship")) == ["Decoder", "encoder"]

    np.savez("samples/decoder.npz", wrong=noise(2))
    done = command("convert", folder, "--target", "onnxruntime", "--input", "samples", "--out", "some")
    assert done.returncode == 2 and "1 of 2 models shipped" in done.stdout and Path("some/encoder/ship").exists()


def test_layers_that_one_setting_cures_of_one_failure_are_one_finding():
    steps = "c = Conv <pads=[1,1]> (x, w)  t = Tanh (c)  y = ConvTranspose <strides=[2], pads=[1,1]> (t, v)"
    model = build(f"g (float[1,4,n] x) => (float[1,4,m] y) {{ {steps} }}", w=noise(4, 4, 3), v=noise(4, 4, 4))
    [finding] = bisect_tool.bisect(save(model), target="tflite", find_all=True).findings
    assert sorted(finding.sites) == [("c",), ("y",)]
