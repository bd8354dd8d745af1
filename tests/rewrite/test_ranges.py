"""The ranges hold every value that the reference computes, and are tight enough to prove what real models need."""

import numpy as np
import onnx
import pytest
from helpers import build, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from rewrite_cases import CASES, Dice
from rewrite_checks import assert_in_range, invariants_of, with_edges, with_free_dim

from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import FINITE, Range, sample_ranges, usual_limits

LOWEST = np.finfo(np.float32).min
UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    Log LogSoftmax Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tanh
    ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare ThresholdedRelu
    LeakyRelu"""
STEPS = [
    *(f"{{y}} = {kind} ({{a}})" for kind in UNARY.split()),
    *(f"{{y}} = {kind} ({{a}}, {{b}})" for kind in ["Add", "Div", "Max", "Min", "Mul", "Pow", "Sub"] * 4),
    "{y} = Mod <fmod=1> ({a}, {b})",
    "{y}s = Add ({a}, x)  {y} = MatMul ({y}s, x)",
    "{y}n = IsNaN ({a})  {y} = Where ({y}n, {b}, {a})",
    "{y}m = ReduceMax ({a})  {y}s = Sub ({a}, {y}m)  {y}e = Exp ({y}s)"
    "  {y}t = ReduceSum ({y}e)  {y} = Div ({y}e, {y}t)",
    *(
        f"{{y}}i = Cast <to={to}> ({{a}})  {{y}}j = {kind} ({{y}}i, {{y}}i)  {{y}} = Cast <to=1> ({{y}}j)"
        for to, kind in ((3, "Mul"), (6, "Add"), (7, "Mul"), (10, "Mul"))
    ),
]


@given(seed=st.integers(0, 2**32))
def test_ranges_hold_along_any_chain(seed):
    d, names, steps = Dice(seed), ["x", "k"], []
    for at in range(8):
        steps.append(d.pick(*STEPS).format(y=f"t{at}", a=d.pick("x", *names), b=d.pick(*names)))
        names.append(f"t{at}")
    weight = np.float32(d.pick(2, -3, 0.5, 0, 1e-3, LOWEST, -np.inf))
    model = build(f"g (float[3,3] x) => (float t7) {{ {'  '.join(steps)} }}", 20, k=weight)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    feeds = {"x": d.floats([3, 3], d.pick(0.1, 3))}
    feeds = d.pick(feeds, with_edges(d, model, feeds, {}))
    assert_in_range(model, feeds, d.pick(sample_ranges([feeds]), usual_limits(Graph(model), [feeds])))


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_ranges_hold_for_every_operator_that_is_rewritten(name, seed):
    model, feeds = CASES[name](d := Dice(seed))
    free, resized = with_free_dim(d, model, feeds)
    model, feeds = d.pick((model, feeds), (model, with_edges(d, model, feeds, {})), (free, [*resized, feeds][0]))
    assert_in_range(model, feeds, sample_ranges([feeds]))


def under_usual_limits(model, feeds):
    return invariants_of(model, feeds, usual_limits(Graph(model), [feeds]))


@pytest.mark.parametrize(
    ("steps", "is_finite"),
    [
        ("s = MatMul (x, x)  m = Add (s, low)  y = Softmax (m)", True),
        ("s = MatMul (x, x)  m = Add (s, low)  n = Add (m, low)  y = Softmax (n)", False),
        ("q = Mul (x, x)  v = ReduceMean (q)  w = Add (v, tiny)  r = Sqrt (w)  y = Div (x, r)", True),
        ("q = Mul (x, x)  v = ReduceMean (q)  r = Sqrt (v)  y = Div (x, r)", False),
        ("m = ReduceMax (x)  s = Sub (x, m)  e = Exp (s)  t = ReduceSum (e)  y = Div (e, t)", True),
        ("m = ReduceMax <axes=[1], keepdims=0> (x)  c = Reshape (m, column)  s = Sub (x, c)  y = Exp (s)", True),
        ("m = ReduceMax <axes=[0], keepdims=0> (x)  c = Reshape (m, column)  s = Sub (x, c)  y = Exp (s)", False),
        ("y = Exp (x)", False),
    ],
)
def test_what_is_proved_finite(steps, is_finite):
    model = build(
        f"g (float[3,3] x) => (float[3,3] y) {{ {steps} }}", low=LOWEST, column=[3, 1], tiny=np.float32(1e-12)
    )
    assert under_usual_limits(model, {"x": noise(3, 3)}).scope().range_of("y").is_finite == is_finite


def test_limits_are_the_widest_round_ones_that_hold_the_sample():
    model = build("g (int64[2] a, int64[2] b, float[2] x) => (int64[2] y) { m = Mul (a, k)  y = Add (m, b) }", k=1000)
    feeds = {"a": np.array([3, 90]), "b": np.array([0, 5]), "x": noise(2)}
    invariants = under_usual_limits(model, feeds)
    limits = invariants.limits_for({((), "y"): Range(0, 2**24)})
    assert [limits[name].described(value.dtype) for name, value in feeds.items()] == [
        "0 to 16,384, not empty",
        "0 to 262,144, not empty",
        "finite, not empty",
    ]
    assert invariants.limits_for({((), "y"): Range(0, 2**16)}) is None
    assert invariants.limits_for({((), "x"): FINITE}) == invariants.limits


def test_ranges_go_into_and_out_of_branches():
    model = build(
        """g (bool c, float[4] x) => (float[4] y) { s = Abs (x)
            y = If <then_branch = t () => (float[4] a) { a = Sqrt (s) },
                    else_branch = e () => (float[4] b) { b = Relu (x) }> (c) }"""
    )
    invariants = under_usual_limits(model, {"c": np.array(True), "x": noise(4)})
    assert str(invariants.scope().range_of("y")) == "at least 0, finite, not empty"
    assert invariants.scope((("y", "then_branch"),)).range_of("a").is_finite


@pytest.mark.parametrize(("step", "is_finite"), [("Tanh", True), ("Exp", False), ("Log", False)])
def test_a_loop_keeps_its_state_finite_only_if_each_iteration_does(step, is_finite):
    model = build(
        f"""g (int64 n, float[4] x) => (float[4] y, float[m,4] all) {{
            y, all = Loop <body = b (int64 i, bool c, float[4] h) => (bool d, float[4] next, float[4] seen) {{
                d = Identity (c)  s = Add (h, x)  next = {step} (s)  seen = Neg (h) }}> (n, yes, x) }}""",
        yes=np.array(True),
    )
    feeds = {"n": np.array(9), "x": noise(4)}
    assert_in_range(model, feeds, sample_ranges([feeds]))
    assert [under_usual_limits(model, feeds).scope().range_of(name).is_finite for name in ("y", "all")] == [
        is_finite
    ] * 2


def test_the_usual_limits_allow_what_the_model_provides_for():
    model = build(
        """g (int64[1,n] ids, float[1,p,4] past, float[1,1,1] bias, float[4] gaps, float[4] x) => (float[1,m,4] y) {
            e = Gather (table, ids)  c = Concat <axis=1> (past, e)  s = Add (c, bias)  p = Softmax (s)
            n = IsNaN (gaps)  w = Where (n, x, gaps)  y = Mul (p, w) }""",
        table=noise(30522, 4),
    )
    onnx.checker.check_model(model)
    feeds = {"ids": np.array([[7]]), "past": noise(1, 2, 4), "bias": noise(1, 1, 1), "gaps": noise(4), "x": noise(4)}
    limits = usual_limits(Graph(model), [feeds])
    assert {name: limits[name].described(value.dtype) for name, value in feeds.items()} == {
        "ids": "-30,522 to 30,521, not empty",
        "past": "finite",
        "bias": "no NaN or +Inf, not empty",
        "gaps": "no -Inf or +Inf, not empty",
        "x": "finite, not empty",
    }
