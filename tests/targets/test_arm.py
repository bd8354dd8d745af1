"""`--device arm`: the real runtimes on an emulated phone CPU, and float16's overflow where a run here hides it."""

import numpy as np
import pytest
from helpers import blamed, build, diagnose, noise, save
from hypothesis import given
from hypothesis import strategies as st

import bisect_tool
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.work import PRODUCTS_A_NODE, PRODUCTS_AN_ELEMENT, work_of
from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.checks import float16
from bisect_tool.targets.devices import emulator
from bisect_tool.targets.devices.address import Address, parse_address
from bisect_tool.targets.launch import launch

SHAPES = "g (float[1,8,4,4] x) => (float[1,8,4,4] y)"
NORM = build(
    f"""{SHAPES} {{
    c = Conv <kernel_shape=[1,1]> (x, w)  square = Mul (c, c)  m = ReduceMean <axes=[1]> (square)
    q = Sqrt (m)  y = Div (c, q) }}""",
    w=noise(8, 8, 1, 1),
)
# No rewrite knows this one: the product is no square.
PRODUCT = build(
    f"{SHAPES} {{ c = Conv <kernel_shape=[1,1]> (x, w)  a = Abs (x)  p = Mul (c, a)  y = Div (p, k) }}",
    w=noise(8, 8, 1, 1),
    k=np.float32(1000),
)
BRIGHT = {"x": np.abs(noise(1, 8, 4, 4, seed=1, scale=200))}


def on_arm(result, target, feeds):
    """What the shipped run.py gives on the emulated CPU, or else what it says."""
    with launch(target, device="arm") as launched:
        worker = launched.pool(print).first
        np.savez(worker.scratch / "in.npz", **feeds)
        code, said = worker.run_script(result.ship / "run.py", 60, ["in.npz", "out.npz"])
        return said if code else np.load(worker.scratch / "out.npz")["y"]


def assert_right_on_arm(result, model, target):
    fresh = {"x": np.abs(noise(1, 8, 4, 4, seed=2, scale=250))}
    due = run_reference(model, fresh)["y"]
    np.testing.assert_allclose(on_arm(result, target, fresh), due, atol=0.01 * np.abs(due).max())


@pytest.mark.system
def test_a_phone_with_float16_is_told_from_one_without():
    result = diagnose(NORM, "ncnn", inputs=BRIGHT, device="arm")
    assert (blamed(result), result.findings[0].proved) == ([("precision", ["square"])], True)
    assert "emulated ARM CPU (cortex-a76) with float16" in result.checked.summary
    older = diagnose(NORM, "ncnn", inputs=BRIGHT, device="ARM:Cortex-A53")
    assert (older.verdict, older.latent) == ("match", ())
    assert "(cortex-a53) without float16" in older.checked.summary


@pytest.mark.system
def test_a_square_is_rescaled_and_float16_stays():
    result = bisect_tool.convert(save(NORM), "mnn", inputs=BRIGHT, precision="fp16", device="arm")
    assert result.float16_arithmetic and [each.kind for each in result.changes] == ["rewrite"]
    assert result.package.described["settings"]["runtime_manager"]["precision"] == "low"
    assert_right_on_arm(result, NORM, "mnn")
    assert "this model's limit is at most" in on_arm(result, "mnn", {"x": BRIGHT["x"] * 100})


@pytest.mark.system
def test_single_layers_stay_in_float32_and_a_large_model_is_mostly_run_here(monkeypatch):
    monkeypatch.setattr(float16, "QUICK_TO_EMULATE", 0)
    result = bisect_tool.convert(save(PRODUCT), "ncnn", inputs=BRIGHT, precision="fp16", device="arm")
    layers = (result.ship / "model.ncnn.param").read_text().splitlines()
    kept = {line.split()[0] for line in layers if line.endswith("31=3")}
    assert result.float16_arithmetic and "BinaryOp" in kept and "Convolution" not in kept
    assert any("emulated CPU on most inputs" in line for line in result.uncovered)
    assert_right_on_arm(result, PRODUCT, "ncnn")


@pytest.mark.system
def test_float16_arithmetic_is_off_where_nothing_else_cures_it():
    result = bisect_tool.convert(save(PRODUCT), "mnn", inputs=BRIGHT, precision="fp16", device="arm")
    assert not result.float16_arithmetic and "Float16 arithmetic is off" in result.changes[-1].text
    assert_right_on_arm(result, PRODUCT, "mnn")


@pytest.mark.system
def test_a_layout_that_takes_a_second_conversion_is_settled_beside_the_converter():
    cube = build(
        "g (float[1,3,3,3] x) => (float[1,3,3,3] y) { y = Conv <kernel_shape=[1,1]> (x, w) }", w=noise(3, 3, 1, 1)
    )
    assert diagnose(cube, "tflite", device="arm").verdict == "match"


@pytest.mark.parametrize("target", ["mnn", "ncnn", "openvino", pytest.param("rknn", marks=pytest.mark.heavy)])
def test_an_overflow_is_found_where_the_run_does_not_compute_in_float16(target):
    result = diagnose(NORM, target, inputs=BRIGHT, precision="fp16")
    assert (result.verdict, blamed(result)) == ("diverges", [("precision", ["square"])])


def test_an_overflow_of_the_stock_settings_on_a_phone_is_latent_here():
    result = diagnose(NORM, "ncnn", inputs=BRIGHT)
    assert (result.verdict, [each.nodes for each in result.latent]) == ("match", [("square",)])
    assert "--device arm" in result.latent[0].advice[0] and "x86-64" in result.checked.summary


@pytest.mark.parametrize(("join", "verdict"), [("Add (x, mask)", "match"), ("Add (x, p)", "diverges")])
def test_a_mask_may_become_minus_inf_unless_it_is_multiplied_by_zero(join, verdict):
    model = build(
        f"g (float[1,4] x, float[1,4] off) => (float[1,4] y) {{ p = Mul (off, low)  s = {join}  y = Softmax (s) }}",
        low=np.float32(-1e9),
        mask=np.float32([0, 0, 0, -1e9]),
    )
    inputs = {"x": noise(1, 4), "off": np.float32([[0, 0, 0, 1]])}
    assert diagnose(model, "mnn", inputs=inputs, precision="fp16").verdict == verdict


def test_a_cpu_is_named_and_an_arm_host_is_its_own_device(monkeypatch):
    assert parse_address(" Arm:max ") == Address("arm", "max")
    with pytest.raises(UsageError, match="Expected cortex-a76, cortex-a53"):
        parse_address("arm:pentium")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert parse_address("arm") is None and parse_address("arm:cortex-a53").is_emulated


def test_where_there_can_be_no_emulator_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("BISECT_MODEL_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="install qemu-user"):
        emulator.emulated_python("max", ["numpy"], print)
    with pytest.raises(UsageError, match="no runtime for rknn"), launch("rknn", device="arm:max"):
        pass


@given(st.lists(st.integers(1, 6), min_size=3, max_size=3))
def test_the_work_of_a_product_is_its_multiplications(sizes):
    rows, inner, columns = sizes
    model = build(
        f"g (float[{rows},{inner}] x) => (float[{rows},{columns}] y) {{ y = MatMul (x, w) }}", w=noise(inner, columns)
    )
    work = work_of(Graph(model), {"x": noise(rows, inner), "y": noise(rows, columns)})
    assert work == rows * inner * columns + PRODUCTS_AN_ELEMENT * rows * max(inner, columns) + PRODUCTS_A_NODE
