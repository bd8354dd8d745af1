"""`bundle --scrub`: the fault survives, and nothing else does."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from bundles import contents, found_in, reproduces, unpacked
from helpers import build, command, diagnose, noise, save
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from reported_runs import fusion, near_tie, refused, run_of, tie

import bisect_tool
from bisect_tool.errors import SetupError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.report.scrub.rediagnose import same_fault
from bisect_tool.report.scrub.rewrite import scrubbed
from bisect_tool.report.scrub.values import Style, random_like
from bisect_tool.search.result import Cause, Kind

ZIP = Path("bundle.zip")


def scrub(result):
    return command("bundle", result.folder, "--output", ZIP, "--scrub")


def kept_values(done):
    return sorted(re.findall(r"^  tensor_\w+: \S+ = (.*)$", done.stdout, re.M))


def traces_of(values):
    """Each value as the bytes of two neighbours, and as the digits that any of our texts would print."""
    flat = values.ravel()
    pairs = [flat[at : at + 2].tobytes() for at in range(flat.size - 1) if flat[at] and flat[at + 1]]
    return pairs + [digits[:-1] for each in flat if len(digits := f"{abs(each):.7g}") >= 9]


def test_no_value_or_name_is_left_anywhere_in_the_zip():
    weights = {"acme_w": noise(4, 4, 3, 3, scale=0.3), "acme_b": noise(4, seed=1), "acme_c": noise(1, 4, 1, 1, seed=2)}
    model = build(
        """acme_graph (float[acme_batch,4,7,6] acme_in) => (float[acme_batch,4,7,6] acme_out) {
        acme_1 = Conv<pads=[1,1,1,1]>(acme_in, acme_w, acme_b) acme_2 = Relu(acme_1)
        acme_3 = Add(acme_2, acme_c) acme_out = Erf(acme_3) }""",
        **weights,
    )
    for part in (model, *model.graph.node, *model.graph.initializer):
        part.doc_string = "acme"
    np.savez("acme_input.npz", acme_in=(image := noise(1, 4, 7, 6, seed=5)))
    original = bisect_tool.bisect(save(model, "acme.onnx"), "mnn", inputs="acme_input.npz", out="acme_run")
    computed = [np.load(file) for file in (original.folder / ".error").glob("*.npy")]
    secrets = ["acme", original.model.sha256, *(t for v in (*weights.values(), image, *computed) for t in traces_of(v))]
    pictures = re.findall(r"data:image/png[^\"]+", (original.folder / "report.html").read_text())
    assert command("bundle", original.folder, "--output", "plain.zip").returncode == 0
    telling = {name for name, _ in found_in("plain.zip", secrets[2:] + pictures)}
    assert {"report.json", "report.md", "report.html", "reproducers/1/model.onnx", "acme_in.npy"} <= telling

    done = scrub(original)
    assert done.returncode == 0
    assert found_in(ZIP, [*secrets, *pictures, "Erf", str(Path.cwd())]) == []
    assert (kept_values(done), "Conv: pads = 1, 1, 1, 1" in done.stdout) == ([], True)
    result = unpacked(ZIP)
    assert [(f.kind, [each.op_type for each in f.operators]) for f in result.findings] == [
        ("fusion", ["Conv", "Relu", "Add"])
    ]
    assert reproduces(result, "mnn")
    assert command("show", result.folder, result.findings[0].nodes[0]).returncode == 0


def test_the_constants_that_a_fusion_needs_are_kept_and_listed():
    text = """g (float[4,16] x) => (float[4,16] y) {
        d = Div(x, root2) e = Erf(d) p = Add(e, one) m = Mul(x, p) g = Mul(m, half) r = Relu(x) y = Sub(g, r) }"""
    model = build(text, root2=np.float32(2**0.5), one=np.float32(1), half=np.float32(0.5))
    done = scrub(diagnose(model, "mnn", inputs={"x": noise(4, 16, scale=2)}))
    assert done.returncode == 0
    assert "1.4142135" in kept_values(done)
    assert set(kept_values(done)) <= {"1.4142135", "1.0", "0.5"}
    assert "useGeluApproximation=0" in [each.option for each in unpacked(ZIP).findings[0].causes]


def test_two_faults_both_survive_and_a_scalar_that_neither_needs_goes():
    text = """g (float[1,2,6,6] x) => (float[1,2,6,6] rest, float[1,2,9,9] y) {
        rest = Mod<fmod=1>(x, divisor) a = Neg(x) y = Resize<mode="nearest", nearest_mode="ceil">(a, , , sizes) }"""
    model = build(text, divisor=np.float32(0.31415927), sizes=np.array([1, 2, 9, 9]))
    original = diagnose(model, "mnn", find_all=True)
    done = scrub(original)
    assert (len(original.findings), done.returncode) == (2, 0), done.stderr
    assert kept_values(done) == ["1, 2, 9, 9"]
    assert found_in(ZIP, ["0.314159", np.float32(0.31415927).tobytes()]) == []
    assert sorted(each.operators[0].op_type for each in unpacked(ZIP).findings) == ["Mod", "Resize"]


def test_a_refusal_survives():
    assert scrub(run_of(refused)).returncode == 0
    assert (unpacked(ZIP).findings[0].kind, b"Hardmax" in dict(contents(ZIP))["target.log"]) == ("unsupported", True)


def test_a_fault_that_needs_its_values_writes_nothing():
    done = scrub(run_of(near_tie))
    assert (done.returncode, "does not survive" in done.stderr, ZIP.exists()) == (3, True, False)


def test_another_fault_of_the_same_nodes_does_not_pass_for_it():
    [found], [exact] = run_of(fusion).findings, run_of(tie).findings
    assert same_fault(found, replace(found, nodes=("a", "b", "c")))
    assert not same_fault(found, replace(found, kind=Kind.PRECISION))
    assert not same_fault(found, replace(found, operators=found.operators[1:]))
    assert not same_fault(replace(found, causes=(Cause("attribute", "It is wrong only with pads=[1]."),)), found)
    assert not same_fault(replace(exact, tie=replace(exact.tie, gap=1e-4)), exact)


def test_bodies_functions_and_constant_nodes_are_scrubbed_too():
    text = """acme (float[acme_n] acme_x, bool acme_flag) => (float[acme_n] acme_y) {
        acme_k = Constant<value_floats=[1.2345678, 2.3456789]>()
        acme_y = If(acme_flag) <
            then_branch = acme_t () => (float[2] acme_a) { acme_a = local.acme_f<acme_alpha=0.25>(acme_x, acme_k) },
            else_branch = acme_e () => (float[2] acme_b) <float[2] acme_w = {3.4567891, 4.5678912}> {
                acme_b = Mul(acme_x, acme_w) }> }
        <domain: "local", opset_import: ["": 17]> acme_f <acme_alpha> (acme_p, acme_q) => (acme_r) {
            acme_c = Constant<value = float[2] acme_v {5.6789123, 6.7891234}>()
            acme_s = Sum(acme_p, acme_q, acme_c) acme_r = Elu<alpha: float = @acme_alpha>(acme_s) }"""
    feeds = {"acme_x": np.float32([7.8912345, 8.9123456]), "acme_flag": np.array(True)}
    made = scrubbed(build(text), feeds, {"acme_flag"}, Style.NORMAL, 1)
    onnx.checker.check_model(made.model, full_check=True)
    assert [each.shape for each in run_reference(made.model, made.feeds).values()] == [(2,)]
    data = (
        made.model.SerializeToString() + repr(made.feeds).encode() + b"".join(v.tobytes() for v in made.feeds.values())
    )
    values = [np.float32(each).tobytes() for each in re.findall(r"\d\.\d{7}", text + str(feeds))]
    assert len(values) >= 6
    assert [each for each in (b"acme", b"local", *values) if each in data] == []
    assert [line.split(" = ")[1] for line in made.kept] == ["0.25", "True"]


def test_a_model_whose_attributes_are_its_weights_is_refused():
    model = build("g (float[1,2] x) => (float[1,1] y) { y = ai.onnx.ml.LinearRegressor<coefficients=[0.1, 0.2]>(x) }")
    with pytest.raises(SetupError, match="cannot replace the attributes of 'LinearRegressor'"):
        scrubbed(model, {"x": noise(1, 2)}, (), Style.NORMAL, 1)


@given(
    arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i1", "i4", "i8", "u8"]), arrays.array_shapes(min_dims=0)),
    st.sampled_from(Style),
)
def test_random_values_fit_where_the_real_ones_did_and_ignore_their_order(value, style):
    drawn = random_like(value, style, np.random.default_rng(1))
    assert (drawn.dtype, drawn.shape, np.isfinite(drawn).all()) == (value.dtype, value.shape, True)
    assert np.array_equal(drawn, random_like(np.flip(value), style, np.random.default_rng(1)))
    if value.dtype.kind != "f" and value.itemsize > 1:
        assert min(value.min(), 0) <= drawn.min() <= drawn.max() <= max(value.max(), 0)
        assert drawn.all() or not value.all()
