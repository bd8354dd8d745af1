"""`convert --precision fp16`: float16 weights, and no setting that a phone would run otherwise than this machine."""

import subprocess

import numpy as np
import pytest
from helpers import build, diagnose, noise, save
from test_convert import python_of, run_py

import bisect_tool
from bisect_tool.errors import SetupError
from bisect_tool.reference.runtime import run_reference

WEIGHTS = noise(128, 128, 1, 1)
LAYER = build("g (float[1,128,2,3] x) => (float[1,128,2,3] y) { y = Conv <kernel_shape=[1,1]> (x, w) }", w=WEIGHTS)
FLOAT32_ARITHMETIC = {
    "tflite": lambda settings: settings["op_resolver_type"] == "AUTO",
    "mnn": lambda settings: "precision" not in settings["runtime_manager"],
    "ncnn": lambda settings: not any(settings[f"use_fp16_{each}"] for each in ("packed", "storage", "arithmetic")),
    "openvino": lambda settings: settings["properties"] == {"INFERENCE_PRECISION_HINT": "f32"},
}


@pytest.mark.parametrize("target", FLOAT32_ARITHMETIC)
def test_only_the_weights_are_float16_and_the_readme_says_what_a_phone_does(target):
    result = bisect_tool.convert(save(LAYER), target, precision="fp16")
    assert result.ship, result.obstacle
    assert FLOAT32_ARITHMETIC[target](result.package.described["settings"])
    assert "computes in float16" in (result.ship / "README.md").read_text()
    assert result.after.size < 0.55 * result.before.size
    x = noise(1, 128, 2, 3, seed=3, scale=1e5)  # Beyond what float16 holds.
    expected = np.einsum("oi,nihw->nohw", WEIGHTS[..., 0, 0].astype(np.float16).astype(float), x)
    np.testing.assert_allclose(run_py(result, {"x": x})["y"], expected, atol=5e-5 * expected.max())
    assert not np.allclose(run_reference(LAYER, {"x": x})["y"], expected, 0, 5e-5 * expected.max())


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("mnn", {"arithmetic": "float16"}),
        ("ncnn", {"use_fp16_arithmetic": "true"}),
        ("openvino", {"INFERENCE_PRECISION_HINT": "default"}),
    ],
)
def test_an_option_that_a_phone_would_run_otherwise_ships_nothing(target, options, tmp_path):
    with pytest.raises(SetupError, match="only what it has run"):
        bisect_tool.convert(save(LAYER), target, precision="fp16", options=options, tolerance=0.1, out="out")
    assert not (tmp_path / "out" / "ship").exists()


def test_a_reproducer_on_tflite_has_the_float16_weights_too():
    result = diagnose(LAYER, "tflite", precision="fp16", tolerance=1e-5)
    folder = result.folder / result.findings[0].reproducer
    done = subprocess.run([python_of("tflite"), "reproduce.py"], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr and "AssertionError" not in done.stderr) == (1, False)
