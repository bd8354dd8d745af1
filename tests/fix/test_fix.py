"""`fix` on real converters."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, command, diagnose, noise, save

import bisect_tool
from bisect_tool.compare.judge import Judge
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.fix.fixing import require_equal
from bisect_tool.graph.model import Graph
from bisect_tool.reference.runtime import Reference, run_reference
from bisect_tool.repair.result import Stuck
from bisect_tool.repair.task import Options, Task
from bisect_tool.repair.variant import Variant
from bisect_tool.report.wording import finding_of
from bisect_tool.rewrite.equivalence import compare_models
from bisect_tool.runs.opening import open_run
from bisect_tool.spec import RunSpec

IMAGE = "float[1,3,6,8]"
M = {"m": np.float32(0.3)}


def fixed(model, target, *flags, **settings):
    run = diagnose(model, target, **settings)
    assert run.verdict != "match"
    done = command("fix", run.folder, "--output", "fixed.onnx", *flags)
    return done.returncode, " ".join(done.stdout.replace("│", " ").split())


@pytest.mark.parametrize(
    ("target", "steps", "weights", "settings"),
    [
        ("tflite", "y = Elu <alpha=0.25> (x)", {}, {}),
        ("ncnn", 'y = AveragePool <auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[1,1]> (x)', {}, {}),
        ("mnn", "a = Hardmax <axis=-1> (x)  b = Add (a, x)  y = Mod <fmod=1> (b, m)", M, {}),
        ("mnn", "y = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (x)", {}, {}),
        (
            "mnn",
            "c = Conv <kernel_shape=[1,1]> (x, w, b)  r = Relu (c)  y = Add (r, s)",
            {"w": noise(3, 3, 1, 1), "b": noise(3), "s": noise(1, 3, 1, 1, seed=2)},
            {},
        ),
        (
            "onnxruntime",
            "a = Mul (x, k)  b = Mul (a, a)  y = Sqrt (b)",
            {"k": np.float32(1000)},
            {"precision": "fp16"},
        ),
        ("ncnn", "y = Slice (x, a, b, c, a)", {"a": [-1], "b": [-99], "c": [3]}, {}),
        ("ncnn", "c = Greater (x, m)  n = Neg (x)  y = Where (c, m, n)", M, {}),
    ],
    ids=["operator", "attribute", "two faults", "crash", "fusion", "precision", "no gather", "no booleans"],
)
def test_the_new_model_computes_the_same_and_the_target_agrees(target, steps, weights, settings):
    old = build(f"g ({IMAGE} x) => ({IMAGE} y) {{ {steps} }}", **weights)
    onnx.helper.set_model_props(old, {"names": "cat"})
    code, screen = fixed(old, target, **settings)
    assert (code, "FIXED" in screen, "Latency" in screen) == (0, True, True)
    new = onnx.load("fixed.onnx")
    assert (new.graph.input, new.graph.output, new.metadata_props) == (
        old.graph.input,
        old.graph.output,
        old.metadata_props,
    )
    feeds = {"x": noise(1, 3, 6, 8, seed=7)}
    np.testing.assert_allclose(run_reference(new, feeds)["y"], run_reference(old, feeds)["y"], rtol=1e-4, atol=1e-5)
    assert bisect_tool.bisect("fixed.onnx", target, seed=1, **settings).verdict == "match"


def test_a_setting_that_cures_it_is_named_first():
    steps = "pad = Pad (x, pads)  y = MaxPool <kernel_shape=[3,3]> (pad)"
    model = build(f"g ({IMAGE} x) => ({IMAGE} y) {{ {steps} }}", pads=np.array([0, 0, 1, 1] * 2))
    code, screen = fixed(model, "onnxruntime==1.31.1", ranges={"": (-2, -1)})
    assert (code, screen.startswith("A setting cures this"), "Pad_Fusion" in screen) == (0, True, True)


def test_with_no_cure_it_lists_what_it_tried_and_writes_nothing():
    model = build("g (float[1,2,2,2] x) => (float[1,1,2,2] y) { y = DeformConv (x, w, x) }", 19, w=noise(1, 2, 1, 1))
    code, screen = fixed(model, "mnn")
    assert (code, "Tried" in screen, Path("fixed.onnx").exists()) == (1, True, False)


def test_a_tie_is_not_cured_and_the_model_can_be_cut_before_it():
    model = build("g (float[1,24] x) => (int64[1,24] at) { s = Abs (x)  best, at = TopK (s, k) }", k=np.array([24]))
    inputs = {"x": np.tile(np.float32([1, 2]), (1, 12))}
    code, screen = fixed(model, "mnn", inputs=inputs)
    assert (code, "agrees once rows are matched regardless of order" in screen, "--cut-ties" in screen) == (
        1,
        True,
        True,
    )
    assert fixed(model, "mnn", "--cut-ties", inputs=inputs)[0] == 0
    assert [each.name for each in onnx.load("fixed.onnx").graph.output] == ["s"]


def test_a_rewrite_that_only_agrees_on_the_runs_inputs_is_rejected():
    old, new = (build(f"g (float[8] x) => (float[8] y) {{ y = {each} (x) }}") for each in ("Abs", "Relu"))
    with open_run(RunSpec.of(model=save(old), target="onnxruntime", inputs={"x": np.abs(noise(8))})) as run:
        variant = Variant.of(Task.of(run, Options(), finding_of))
        with pytest.raises(Stuck, match="does not equal"):
            require_equal(variant.rewritten(new, {}))


def test_it_never_overwrites_and_needs_the_same_model():
    run = diagnose(build("g (float[4,6] x) => (float[4,6] y) { y = Mod <fmod=1> (x, m) }", **M), "mnn")
    done = command("fix", run.folder, "--output", run.model.path)
    assert (done.returncode, "exists already" in done.stderr) == (2, True)
    Path(run.model.path).write_bytes(b"changed")
    assert "is not the model" in command("fix", run.folder, "--output", "fixed.onnx").stderr


@pytest.mark.parametrize(("first_score", "is_equal"), [(1.000002, True), (2, False)])
def test_a_tie_does_not_count_against_a_rewrite(first_score, is_equal, tmp_path):
    text = "g (float[1,3] x) => (int64[1,1] y) { s = Add (x, base)  y = ArgMax <axis=1> (s) }"
    old, new = (
        Reference(Graph(build(text, base=np.float32([first, 1.000001, 0]))), {"x": noise(1, 3) * 0}, tmp_path, 2**28)
        for first in (1, first_score)
    )
    assert old.outputs["y"] != new.outputs["y"]
    assert compare_models(old, new, Judge(Tolerance(1e-3))).agrees == is_equal
