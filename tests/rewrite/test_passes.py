"""The changes to a whole model compute the same, and leave none of what they are there to remove."""

import numpy as np
import onnx
import pytest
from helpers import build, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from rewrite_cases import Dice
from rewrite_checks import assert_exact, invariants_of

from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import FINITE
from bisect_tool.reference.runtime import run_reference
from bisect_tool.repair.biases import bias_shift
from bisect_tool.rewrite.interface import Interface, with_fixed_sizes, with_float_ends
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.passes.float32 import in_float32
from bisect_tool.rewrite.passes.floats import in_floats
from bisect_tool.rewrite.passes.opset import in_opset
from bisect_tool.rewrite.passes.tidy import everywhere, tidied
from bisect_tool.rewrite.rule import Declined, NodeView
from bisect_tool.rewrite.rules import BY_NAME

WHOLE_STEPS = {
    "arithmetic": "s = Sub (a, b)  m = Mul (s, a)  y = Max (m, b)",
    "quotient": "y = Div (a, k)",
    "remainder": "n = Neg (k)  r = Mod (a, k)  y = Mod (r, n)",
    "logic": "g = Greater (a, b)  e = LessOrEqual (a, k)  o = Xor (g, e)  n = Not (o)  y = Where (n, a, b)",
    "positions": "m = Cast <to=9> (a)  c = Cast <to=7> (m)  s = CumSum (c, one)  y = Mul (s, c)",
    "lookup": "s = Add (a, b)  y = Gather (table, s)",
    "elements": "s = Mod (a, k)  n = Sub (s, one)  y = GatherElements <axis=1> (b, n)",
    "truncated remainder": "y = Mod <fmod=1> (a, k)",
    "quantised": "f = Cast <to=1> (a)  q = QuantizeLinear (f, part)  r = DequantizeLinear (q, part)"
    "  m = Cast <to=9> (r)  y = Cast <to=7> (m)",
    "rounding": "f = Cast <to=1> (a)  h = Mul (f, part)  y = Cast <to=7> (h)",
}


@pytest.mark.parametrize("steps", WHOLE_STEPS.values(), ids=WHOLE_STEPS)
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32))
def test_integers_become_floats_throughout(steps, seed):
    weights = {"k": np.array(3), "one": np.array(1), "table": np.arange(41) ** 2, "part": np.float32(0.7)}
    old = build(f"g (int64[2,6] a, int64[2,6] b) => (int64[2,6] y) {{ {steps} }}", **weights)
    feeds, fresh = (
        dict(zip("ab", each, strict=True)) for each in np.random.default_rng(seed).integers(-9, 9, (2, 2, 2, 6))
    )
    done = assert_exact(Dice(seed), in_floats, old, feeds)
    fresh = {name: np.clip(value, feeds[name].min(), feeds[name].max()) for name, value in fresh.items()}
    invariants = invariants_of(done.model, feeds)
    new, interface = with_float_ends(invariants, Interface())
    values = invariants_of(new, interface.feeds(Graph(new), fresh)).values
    np.testing.assert_array_equal(values["y"], run_reference(old, fresh)["y"])
    assert {values[name].dtype.name for name in Graph(new).producer if name not in Graph(new).static} == {"float32"}


@pytest.mark.parametrize("guard", ["z = Where (off, zero, p)", "n = IsNaN (p)  z = Where (n, zero, p)"])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_a_fully_masked_row_gives_zeros_in_floats(guard, seed):
    steps = f"off = Equal (mask, none)  s = Where (off, low, x)  p = Softmax (s)  {guard}"
    weights = {"none": np.array(0), "low": np.float32(-np.inf), "zero": np.float32(0)}
    old = build(f"g (float[3,4] x, int64[3,4] mask) => (float[3,4] z) {{ {steps} }}", **weights)
    feeds = {"x": noise(3, 4), "mask": np.ones((3, 4), np.int64)}
    limits = {"x": FINITE}
    done = assert_exact(
        Dice(seed), lambda each: in_floats(Invariants(each.graph, each.values, limits, each.must_accept)), old, feeds
    )
    assert {"IsNaN", "Where"}.isdisjoint(node.op_type for node in done.model.graph.node)
    np.testing.assert_array_equal(run_reference(done.model, {**feeds, "mask": 0 * feeds["mask"]})["z"], 0)


@pytest.mark.parametrize("steps", ["y = Relu (x)  z = Identity (y)", "y = Identity (x)  z = Identity (x)"])
def test_an_output_that_repeats_an_input_or_an_output_is_tidy(steps):
    old, feeds = build(f"g (float[3] x) => (float[3] y, float[3] z) {{ {steps} }}"), {"x": noise(3)}
    assert tidied(invariants_of(old, feeds), lambda model: invariants_of(model, feeds)).count == 0


def test_windows_are_cut_in_four_dims():
    steps = "w = Reshape (x, six)  t = Transpose <perm=[0,1,3,2,4,5]> (w)  y = Reshape (t, three)"
    old = build(f"g (float[N,4,6,5] x) => (float[M,6,5] y) {{ {steps} }}", six=[-1, 2, 2, 2, 3, 5], three=[-1, 6, 5])
    invariants, fresh = invariants_of(old, {"x": noise(1, 4, 6, 5)}), {"x": noise(3, 4, 6, 5)}
    values = invariants_of(everywhere(invariants, BY_NAME["low-rank"], invariants.graph.nodes).model, fresh).values
    np.testing.assert_array_equal(values["y"], run_reference(old, fresh)["y"])
    assert max(value.ndim for value in values.values()) == 4


def test_tidying_takes_the_branch_that_fixed_sizes_decide():
    old = build(
        """g (float[N] x) => (float[N] y) { n = Size (x)  long = Greater (n, two)  m = Max (x, low)
            r = If <then_branch = t () => (float[N] a) { a = Neg (m) },
                    else_branch = e () => (float[N] b) { b = Abs (m) }> (long)  y = Identity (r) }""",
        two=np.array(2),
        low=np.float32(-np.inf),
    )
    feeds = {"x": noise(3)}
    free = tidied(invariants_of(old, feeds), lambda model: invariants_of(model, feeds)).model
    assert [node.op_type for node in free.graph.node] == ["Size", "Greater", "If"]
    assert with_fixed_sizes(Graph(old), Interface(), [feeds, {"x": noise(1)}], False) is None
    fixed, interface = with_fixed_sizes(Graph(old), Interface(), [feeds], False)
    new = tidied(invariants_of(fixed, feeds), lambda model: invariants_of(model, feeds)).model
    onnx.checker.check_model(new, full_check=True)
    assert [(node.op_type, *node.input, *node.output) for node in new.graph.node] == [("Neg", "x", "y")]
    assert interface.sizes == {"x": (3,)}


@pytest.mark.parametrize("groups", [1, 2])
def test_a_corrected_bias_undoes_the_mean_error_of_rounded_weights(groups):
    weights, feeds = noise(4, 4 // groups, 1, 1), {"x": np.abs(noise(1, 4, 5, 5))}
    text = f"g (float[1,4,5,5] x) => (float[1,4,5,5] y) {{ y = Conv <group={groups}> (x, w, b) }}"
    exact = build(text, w=weights, b=noise(4))
    shift = bias_shift(NodeView(exact.graph.node[0], invariants_of(exact, feeds).scope()), feeds["x"])
    step = np.abs(weights).max(axis=1, keepdims=True) / 127
    rounded = build(text, w=np.round(weights / step) * step, b=noise(4))
    lost = run_reference(exact, feeds)["y"] - run_reference(rounded, feeds)["y"]
    np.testing.assert_allclose(shift, lost.mean(axis=(0, 2, 3)), atol=1e-6)
    assert np.abs(shift).max() > 1e-4


@pytest.mark.parametrize(("name", "dtype", "code"), [("float16", np.float16, 10), ("double", np.float64, 11)])
@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_other_floats_become_float32_throughout(name, dtype, code, seed):
    steps = f"c = Cast <to={code}> (n)  m = MatMul (x, w)  y = Add (m, c)"
    old = build(f"g ({name}[2,4] x, int64[3] n) => ({name}[2,3] y) {{ {steps} }}", w=noise(4, 3).astype(dtype))
    feeds = {"x": noise(2, 4, seed=seed).astype(dtype), "n": np.array([1, -2, 3])}
    done = in_float32(invariants_of(old, feeds))
    found = run_reference(done.model, feeds | {"x": feeds["x"].astype(np.float32)})["y"]
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, run_reference(old, feeds)["y"], atol=2e-2 if dtype == np.float16 else 1e-5)
    assert dtype == np.float16 or not done.limits["n"].holds(np.array(2**24 + 1))


@pytest.mark.parametrize("weight", [1e300, 1e-300])
def test_a_weight_that_float32_cannot_hold_is_declined(weight):
    model = build("g (double[2] x) => (double[2] y) { y = Add (x, w) }", w=np.float64(weight))
    with pytest.raises(Declined, match="too large or too small"):
        in_float32(invariants_of(model, {"x": np.ones(2)}))


def test_an_older_opset_computes_the_same_or_is_declined():
    model, feeds = build("g (float[2,3] x) => (float[2,3] y) { y = Tanh (x) }", opset=25), {"x": noise(2, 3)}
    model.ir_version = 13
    older = in_opset(model, 21)
    assert (older.opset_import[0].version, older.ir_version) == (21, 10)
    np.testing.assert_array_equal(run_reference(older, feeds)["y"], run_reference(model, feeds)["y"])
    with pytest.raises(Declined, match="opset 17"):
        in_opset(build("g (float[2,3] x) => (float[2,3] y) { y = Gelu (x) }", opset=20), 17)
