"""`convert` on real converters. What it ships is run as its user would, and compared with the original."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import wild
from helpers import build, command, noise, save

import bisect_tool
from bisect_tool.convert import packing
from bisect_tool.reference.runtime import run_reference
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

IMAGE = "float[1,3,6,6]"
NET = build(
    f"g ({IMAGE} x) => ({IMAGE} y) {{ c = Conv <kernel_shape=[1,1]> (x, w)  y = Tanh (c) }}", w=noise(3, 3, 1, 1)
)
HARDMAX = build("g (float[4,6] x) => (float[4,6] y) { y = Hardmax (x) }")


def python_of(target):
    return environments.python_of(parse_target(target))


def run_py(result, feeds):
    """In a copy that has no ONNX model to fall back on."""
    alone = Path(shutil.copytree(result.ship, "alone", ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True))
    np.savez(alone / "in.npz", **feeds)
    line = [python_of(result.target.split()[0]), "run.py", "in.npz", "out.npz"]
    done = subprocess.run(line, cwd=alone, capture_output=True, text=True)
    return done.stderr if done.returncode else dict(np.load(alone / "out.npz"))


def shipped(model, target, fresh, **settings):
    result = bisect_tool.convert(save(model), target, **settings)
    assert result.ship, result.obstacle
    actual, expected = run_py(result, fresh), run_reference(model, fresh)
    for name, value in expected.items():
        assert actual[name].dtype == value.dtype
        np.testing.assert_allclose(actual[name], value, atol=result.tolerance * np.abs(value).max())
    return result


@pytest.mark.parametrize("target", ["tflite", "mnn", "ncnn", "openvino"])
def test_a_healthy_model_ships_as_it_is(target):
    result = shipped(NET, target, {"x": noise(1, 3, 6, 6, seed=5)})
    # Itself, its operators, and where the stock settings differ, the stock file to time.
    assert (result.changes, result.stats.conversions <= 2 + (target in ("ncnn", "openvino"))) == ((), True)
    assert min(each.seconds for each in (result.after, result.stock, result.onnxruntime)) > 0
    assert result.after.size == sum((result.ship / name).stat().st_size for name in result.package.files)
    assert json.loads((result.folder / "convert.json").read_text())["format"] == 1
    assert ("channel-last" in (result.ship / "README.md").read_text()) == (target == "tflite")


def test_outputs_that_are_inputs_constants_or_duplicates_come_from_run_py():
    outputs = f"{IMAGE} x, {IMAGE} y, {IMAGE} again, float[2,3] k, int64[2] same"
    text = f"g ({IMAGE} x, int64[2] n) => ({outputs}) {{ y = Tanh (x)  again = Identity (y)  same = Identity (n) }}"
    result = shipped(build(text, k=noise(2, 3)), "ncnn", {"x": noise(1, 3, 6, 6, seed=5), "n": np.array([7, -2])})
    assert [each["name"] for each in result.package.described["outputs"]] == ["y"]
    assert "constant0.bin" in (result.ship / "README.md").read_text()


def test_ends_of_over_four_axes_are_reshaped_by_run_py():
    model = build("g (float[2,3,2,3,2,2] x) => (float[2,2,3,2,3,2] y) { y = Transpose <perm=[0,4,1,2,3,5]> (x) }")
    result = shipped(model, "ncnn", {"x": noise(2, 3, 2, 3, 2, 2, seed=5)})
    assert "leading axes merged" in (result.ship / "README.md").read_text()


def test_an_operator_is_written_out_and_then_computed_in_floats():
    model = build("g (float[3,4] x) => (int64[3,1] y) { y = ArgMax <axis=1, select_last_index=1> (x) }")
    shipped(model, "ncnn", {"x": np.float32([[1, 2, 2, 0], [5, 5, 5, 5], [-1, -2, -3, -4]])})


def test_a_logarithm_of_zero_is_minus_inf():
    result = bisect_tool.convert(save(build("g (float[16] x) => (float[16] y) { a = Abs (x)  y = Log (a) }")), "ncnn")
    np.testing.assert_allclose(run_py(result, {"x": np.float32([0, 1] * 8)})["y"], [-np.inf, 0] * 8, atol=1e-6)


def test_a_float16_model_computes_in_float32_and_says_its_limit():
    text = "g (float16[1,3,4,4] x) => (float16[1,3,4,4] y) { c = Conv (x, w)  y = Tanh (c) }"
    model = build(text, w=noise(3, 3, 1, 1).astype(np.float16))
    result = shipped(model, "ncnn", {"x": noise(1, 3, 4, 4, seed=5).astype(np.float16)})
    assert "computes in float32" in result.changes[0].text
    assert max(each.error for each in result.checks) <= result.tolerance == 1e-2


def test_a_zipmap_gives_way_to_the_tensor_that_it_reads():
    steps = "s = Softmax (x)  p = ai.onnx.ml.ZipMap <classlabels_int64s=[4,7]> (s)"
    model = build(f"g (float[n,2] x) => (seq(map(int64, float)) p) {{ {steps} }}")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    assert bisect_tool.bisect(save(model), target="openvino").verdict == "match"
    result = bisect_tool.convert(save(model), "openvino")
    assert any("ZipMap" in note for note in result.notes)
    np.testing.assert_allclose(run_py(result, {"x": np.log(np.float32([[1, 3]]))})["p"], [[0.25, 0.75]], 1e-5)


def test_a_3d_model_keeps_its_free_dims_on_mnn():
    steps = """c = Conv <kernel_shape=[3,3,3], pads=[1,1,1,1,1,1]> (x, w)  r = Relu (c)
        p = AveragePool <kernel_shape=[3,3,3], pads=[1,1,1,1,1,1], count_include_pad=1> (r)
        y = Resize <mode="linear"> (p, , s)"""
    weights = {"w": noise(4, 2, 3, 3, 3), "s": np.float32([1, 1, 2, 2, 2])}
    model = build(f"g (float[1,2,4,h,w] x) => (float[1,4,8,H,W] y) {{ {steps} }}", **weights)
    shipped(model, "mnn", {"x": noise(1, 2, 4, 5, 9)}, inputs={"x": noise(1, 2, 4, 4, 6)}, keep_dynamic=True)


def test_the_stock_command_makes_the_same_files():
    result = bisect_tool.convert(save(NET), "ncnn", precision="fp16")
    Path("again").mkdir()
    shutil.copy(result.ship / "model.onnx", "again")
    pnnx = next(python_of("ncnn").parent.parent.glob("lib/*/site-packages/pnnx/pnnx"))
    subprocess.run([pnnx, *result.package.commands[0].split()[1:]], cwd="again", check=True, capture_output=True)
    for name in result.package.files:
        assert Path("again", name).read_bytes() == (result.ship / name).read_bytes()


def test_several_refused_operators_are_cured_together_and_a_mask_becomes_a_float():
    steps = """e = Gather <axis=0> (table, ids)  t = Transpose <perm=[0,2,1]> (e)  s = MatMul (e, t)
        keep = Cast <to=9> (mask)  bias = Where (keep, zero, low)  m = Add (s, bias)  p = Softmax (m)
        bad = IsNaN (p)  y = Where (bad, zero, p)"""
    weights = {"table": noise(20, 4), "zero": np.float32(0), "low": np.float32(-np.inf)}
    model = build(f"g (int64[1,5] ids, int64[1,5] mask) => (float[1,5,5] y) {{ {steps} }}", **weights)
    inputs = {"ids": np.array([[1, 2, 3, 4, 0]]), "mask": np.array([[1, 1, 1, 0, 0]])}
    result = shipped(model, "ncnn", {"ids": np.array([[8, 7, 0, 5, 5]]), "mask": inputs["mask"] * 0}, inputs=inputs)
    assert [each["dtype"] for each in result.package.described["inputs"]] == ["int32", "float32"]


def test_scores_that_were_divided_by_a_constant_can_be_masked():
    steps = "d = Div (x, root)  keep = Cast <to=9> (mask)  m = Where (keep, d, low)  y = Softmax (m)"
    weights = {"root": np.float32(8), "low": np.finfo(np.float32).min}
    model = build(f"g (float[1,5,5] x, int64[1,1,5] mask) => (float[1,5,5] y) {{ {steps} }}", **weights)
    inputs, fresh = ({"x": noise(1, 5, 5, seed=n), "mask": np.int64(np.arange(5) < n)[None, None]} for n in (3, 4))
    assert shipped(model, "ncnn", fresh, inputs=inputs).changes


def test_a_rewrite_is_preferred_to_a_setting_that_slows_the_model():
    steps = "d = Div (x, root)  e = Erf (d)  a = Add (e, one)  m = Mul (x, a)  g = Mul (m, half)  y = Sub (g, x)"
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = build(f"g (float[4,64] x) => (float[4,64] y) {{ {steps} }}", **numbers)
    result = shipped(model, "mnn", {"x": noise(4, 64, seed=3)}, tolerance=2e-5)
    assert [each.kind for each in result.changes] == ["rewrite"]
    assert "useGeluApproximation" not in result.package.commands[0]


def test_a_model_is_narrowed_only_if_allowed_and_then_refuses_other_inputs():
    model = build(
        """g (float[1,N] x, int64 rate) => (float[1,M] y) { fast = Equal (rate, high)
            y = If <then_branch = t () => (float[1,N] a) { a = Tanh (x) },
                    else_branch = e () => (float[1,M] b) { b = Concat <axis=1> (x, x) }> (fast) }""",
        high=np.array(16),
    )
    inputs = {"x": noise(1, 8), "rate": np.array(16)}
    result = shipped(model, "ncnn", {**inputs, "x": noise(1, 11, seed=2)}, inputs=inputs)
    assert "does less than the original" in (result.ship / "README.md").read_text()
    assert "'rate' = 16 alone" in run_py(result, {**inputs, "rate": np.array(8)})
    assert not bisect_tool.convert(save(model), "ncnn", inputs=inputs, keep_dynamic=True, timeout=8).ship


def test_what_cannot_be_cured_leaves_the_rest_cured_and_a_tail_can_be_cut():
    text = "g (float[1,2,2,2] x) => (float[1,1,2,2] y) { h = Hardmax (x)  a = Add (h, x)  y = DeformConv (a, w, a) }"
    model = save(build(text, 19, w=noise(1, 2, 1, 1)))
    done = command("convert", model, "-t", "mnn", "--out", "out")
    assert (done.returncode, "--cut-tail" in done.stdout) == (1, True)
    assert {each.name for each in Path("out").iterdir()} == {"convert.json", "left", "partly-cured.onnx", "report.html"}
    assert "Hardmax" not in {node.op_type for node in onnx.load("out/partly-cured.onnx").graph.node}
    assert [node.op_type for node in onnx.load("out/left/reproducers/1/model.onnx").graph.node] == ["DeformConv"]
    result = bisect_tool.convert(model, "mnn", cut_tail=True)
    feeds = {"x": noise(1, 2, 2, 2)}
    head = run_py(result, feeds)
    assert list(head) == ["a"]
    np.savez("INPUTS.npz", **feeds)
    np.savez("OUTPUTS.npz", **head)
    shutil.copy(result.ship / "tail.onnx", ".")
    names = {}
    exec(re.search(r"```python\n(.*?)```", (result.ship / "README.md").read_text(), re.DOTALL)[1], names)
    np.testing.assert_allclose(names["outputs"][0], run_reference(onnx.load(model), feeds)["y"], atol=1e-6)


@pytest.mark.parametrize("target", ["mnn", "openvino"])
def test_a_remainder_is_exact_just_below_a_multiple_of_its_divisor(target):
    model = build("g (float[4,6] x) => (float[4,6] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(0.3))
    shipped(model, target, {"x": np.arange(24, dtype=np.float32).reshape(4, 6) / 2}, inputs={"x": np.abs(noise(4, 6))})


def test_a_fault_that_the_sample_hides_is_cured_in_a_few_nodes():
    model = build("g (float[4,6] x) => (float[4,6] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(0.25))
    result = shipped(model, "mnn", {"x": noise(4, 6, seed=1)}, inputs={"x": np.abs(noise(4, 6))})
    assert len(onnx.load(result.ship / "model.onnx").graph.node) <= 5
    assert "negative values" in result.changes[0].reason


def test_a_rewrite_that_compares_is_put_into_floats_for_a_target_with_no_booleans():
    model = build("g (float[1,4,6] x) => (float[1,4,6] y) { y = Shrink <lambd=1.5, bias=0.5> (x) }")
    assert len(shipped(model, "ncnn", {"x": noise(1, 4, 6, scale=3)}).changes) == 1


def test_a_max_pool_that_stops_at_a_large_value_is_cured_where_a_mask_gets_there():
    steps = "m = Add (x, mask)  y = MaxPool <kernel_shape=[2,2], strides=[2,2]> (m)"
    model = build(f"g (float[1,3,6,w] x, float[1,1,1,w] mask) => (float[1,3,3,W] y) {{ {steps} }}")
    sample = {"x": noise(1, 3, 6, 6), "mask": np.float32([[[[0, 0, 0, 0, 0, -1e9]]]])}
    shipped(model, "mnn", {"x": noise(1, 3, 6, 5), "mask": np.float32([[[[-1e9, -1e9, 0, 0, 0]]]])}, inputs=sample)


def test_a_loop_that_the_runtime_cannot_skip_keeps_its_count_free_from_one_on():
    model = build(
        """g (int64 n, float[2] x) => (float[2] y, float[N,2] all) {
            y, all = Loop (n, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool more, float[2] w, float[2] s) {
                more = Identity (c)  f = Cast <to=1> (i)  w = Add (v, f)  s = Neg (w) }> }""",
        yes=np.array(True),
    )
    inputs = {"n": np.array(5), "x": noise(2)}
    result = shipped(model, "mnn", {"n": np.array(3), "x": noise(2, seed=1)}, inputs=inputs)
    assert "at least 1" in run_py(result, {**inputs, "n": np.array(0)})


def test_a_remainder_is_right_in_the_values_that_do_not_fill_a_register():
    model = build("g (float[1,4,H,W] x) => (float[1,4,H,W] y) { y = Mod <fmod=1> (x, two) }", two=np.float32(2))
    shipped(model, "ncnn", {"x": np.full((1, 4, 7, 5), 2, np.float32)}, inputs={"x": noise(1, 4, 8, 8)})


@pytest.mark.parametrize("divisor", ["1,4,8,8", "1,4,1,1"])
def test_an_inf_that_the_runtime_loses_is_refused_and_never_passed_on(divisor):
    model = build(f"g (float[1,4,8,8] x, float[{divisor}] z) => (float[1,4,8,8] y) {{ y = Div (x, z) }}")
    shape = [int(size) for size in divisor.split(",")]
    result = shipped(model, "ncnn", {"x": noise(1, 4, 8, 8, seed=1), "z": noise(*shape, seed=2)})
    got = run_py(result, {"x": np.ones((1, 4, 8, 8), np.float32), "z": np.zeros(shape, np.float32)})
    assert "division by zero" in got if isinstance(got, str) else np.isposinf(got["y"]).all()  # It depends on the CPU.


def test_an_earned_tie_ships_and_is_stated():
    model = build("g (float[1,24] x) => (int64[1,24] at) { s = Abs (x)  best, at = TopK (s, k) }", k=np.array([24]))
    result = shipped(model, "mnn", {"x": noise(1, 24)}, inputs={"x": np.tile(np.float32([1, 2]), (1, 12))})
    assert (result.changes, "TopK" in result.ties[0], result.checks[0].reordered) == ((), True, True)
    assert max(each.error for each in result.checks) <= result.tolerance


@pytest.mark.parametrize(("target", "seeds"), [("mnn", [*range(5), 85]), ("ncnn", [2]), ("openvino", range(6, 8))])
def test_random_graphs_are_right_on_wild_inputs(target, seeds, tmp_path_factory):
    outcomes = [wild.attempt(wild.draw(seed), target, tmp_path_factory.mktemp("wild")) for seed in seeds]
    assert [each for each in outcomes if each[0] not in ("right", "refused")] == []


def test_a_folder_that_fails_its_check_is_not_shipped(monkeypatch):
    templates = Path(shutil.copytree(packing.TEMPLATES, "templates")).absolute()
    script = templates / "run.py"
    script.write_text(script.read_text().replace("return value.astype", "return (value * 1.1).astype"))
    monkeypatch.setattr(packing, "TEMPLATES", templates)
    result = bisect_tool.convert(save(NET), "mnn", out="out")
    assert (result.ship, "fail their check" in result.obstacle, Path("out/ship").exists()) == (None, True, False)


def test_it_keeps_to_its_timeout_and_a_second_run_reuses_the_probes():
    model = save(HARDMAX)
    assert "--timeout ran out" in bisect_tool.convert(model, "mnn", timeout=0.001).obstacle
    first, second = (bisect_tool.convert(model, "mnn") for _ in range(2))
    assert (first.stats.conversions > 1, second.stats.conversions <= 1, bool(second.ship)) == (True, True, True)


@pytest.mark.parametrize(("flags", "said"), [(["-t", "qnn"], "cannot pack"), (["-t", "mnn", "--out", "."], "holds")])
def test_bad_arguments(flags, said):
    done = command("convert", save(HARDMAX), *flags)
    assert (done.returncode, said in done.stderr) == (2, True)
