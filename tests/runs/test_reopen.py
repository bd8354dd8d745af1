"""Later commands start from the spec that the run stored."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import build, command, diagnose, noise

import bisect_tool
from bisect_tool.runs.folder import read_run
from bisect_tool.runs.reopen import spec_of


def remainder():
    return build("g (float[4,6] x) => (float[4,6] y) { a = Mod <fmod=1> (x, m)  y = Add (a, x) }", m=np.float32(0.3))


def test_the_stored_spec_has_the_runs_options_and_its_own_copies_of_the_samples():
    Path("data").mkdir()
    for seed in range(3):
        np.save(f"data/{seed}.npy", noise(4, 6, seed=seed))
    settings = {"precision": "int8", "keep_float": ("a",), "calibration": "entropy", "metric": "sqnr", "tolerance": 20}
    result = diagnose(remainder(), "onnxruntime", inputs="data", options={"level": "basic"}, **settings)
    shutil.rmtree("data")
    spec = spec_of(read_run(result.folder))
    assert {key: getattr(spec, key) for key in settings} == settings | {"keep_float": ["a"]}
    assert (spec.options, len(list(spec.calibrate_on.iterdir()))) == ({"level": "basic"}, 3)
    assert command("show", result.folder, "y", "--measure").returncode == 0


def test_fix_judges_by_the_runs_metric():
    """Float16 keeps these values to a thousandth of their scale, and not to 0.001 in absolute terms."""
    model = build("g (float[4,6] x) => (float[4,6] y) { y = Mul (x, k) }", k=np.float32(100))
    assert diagnose(model, "onnxruntime", precision="fp16").verdict == "match"
    run = diagnose(model, "onnxruntime", precision="fp16", metric="abs")
    assert run.verdict == "diverges"
    assert "nothing to cure" not in bisect_tool.fix(run.folder, "fixed.onnx").obstacle


def test_fix_serves_an_int8_run():
    pool = "MaxPool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>"
    model = build(f"g (float[1,3,16,16] x) => (float[1,3,8,8] y) {{ r = Relu (x)  y = {pool} (r) }}")
    run = diagnose(model, "tflite", precision="int8")
    assert run.verdict != "match"
    assert bisect_tool.fix(run.folder, "fixed.onnx").model
    assert bisect_tool.bisect("fixed.onnx", "tflite", precision="int8").verdict == "match"


def test_a_recipe_is_run_again_only_on_the_machine_that_made_the_run(own_cache):
    Path("tool.py").write_text(
        "import numpy, onnx, onnxruntime\n"
        "assert 'Softsign' not in [node.op_type for node in onnx.load('renamed.onnx').graph.node]\n"
        "session = onnxruntime.InferenceSession('renamed.onnx')\n"
        "numpy.save('output0.npy', session.run(None, {'input0': numpy.load('input0.npy')})[0])\n"
    )
    tensors = 'file = "$name.npy"\nencoding = "npy"'
    program = f"['{sys.executable}', '$here/tool.py']"
    Path("mine.toml").write_text(f"format = 1\n[run]\ncommand = {program}\n[inputs]\n{tensors}\n[outputs]\n{tensors}")
    run = diagnose(build("g (float[4,6] x) => (float[4,6] y) { y = Softsign (x) }"), "mine.toml")
    assert bisect_tool.fix(run.folder, "fixed.onnx").model
    assert command("bundle", run.folder, "--scrub", "--output", "bug.zip").returncode == 0
    shutil.rmtree(own_cache / "own-runs")
    with pytest.raises(bisect_tool.UsageError, match="Name that with --target"):
        bisect_tool.fix(run.folder, "again.onnx")
    assert bisect_tool.fix(run.folder, "again.onnx", target="mine.toml").model
