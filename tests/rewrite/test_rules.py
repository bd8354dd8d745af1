"""Each rewrite computes the same as the node that it replaces, and says why when it cannot."""

import numpy as np
import onnx
import pytest
from helpers import build, noise
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from rewrite_cases import CASES, Dice, Fed, contrib, elementwise, guarded, loop, node, one, scan
from rewrite_checks import assert_exact, assert_same, invariants_of

from bisect_tool.graph.model import Graph
from bisect_tool.rewrite.editing import apply_rewrite
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rules import BARRIERS, BY_NAME, REWRITES, formulas

RULES = {rule.name: rule for rule in (*BARRIERS, *REWRITES)}
Y = ((), "y")


def applied(name):
    def change(invariants):
        assert RULES[name].matches(invariants.graph.producer["y"].op_type)
        return apply_rewrite(invariants, RULES[name], [Y])

    return change


def rewritten(name, model, feeds, **settings):
    return applied(name)(invariants_of(model, feeds, **settings))


def assert_equivalent(name, model, feeds, *more_feeds):
    done = rewritten(name, model, feeds)
    assert not done.declined
    assert_same(model, done.model, [feeds, *more_feeds])
    return done.model


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=max(4, settings().max_examples // 12))
@given(seed=st.integers(0, 2**32))
def test_it_is_exact(name, seed):
    model, feeds = CASES[name](d := Dice(seed))
    declined = rewritten(name, model, feeds).declined.get(Y)
    assume(declined not in ("it has no padding", "its inputs are not negative"))
    assert not declined
    assert_exact(d, applied(name), model, feeds)


@pytest.mark.parametrize("op_type", formulas.FORMULAS)
@settings(max_examples=max(2, settings().max_examples // 30))
@given(seed=st.integers(0, 2**32))
@example(seed=1)
def test_each_formula_is_exact(op_type, seed):
    assert_exact(d := Dice(seed), applied("formula"), *elementwise(d, op_type))


def x(*shape):
    return Fed(noise(*shape))


def dynamic(case, axis):
    """The same model, in which this axis of the first input can have any size."""
    case[0].graph.input[0].type.tensor_type.shape.dim[axis].dim_param = "n"
    return case


def whole(*values, dtype=np.int64):
    return np.array(values, dtype)


IMAGE, KERNEL, SCALES = x(1, 2, 6, 6), noise(2, 2, 3, 3), np.array([1, 1, 2, 2], np.float32)
TRUTH = one("Greater", x(3), x(3))
UNEVEN_IF = build(
    """g (bool c, float[4] x) => (float[N] y) {
        y = If <then_branch = t () => (float[4] a) { a = Neg(x) },
                else_branch = e () => (float[8] b) { b = Concat<axis = 0>(x, x) }> (c) }"""
)
REFUSALS = {
    "barrier-max": (TRUTH, "does not take its type"),
    "barrier-neg": (TRUTH, "no sign"),
    "barrier-flat": (one("TopK", x(4), whole(2), outputs=2), "several outputs"),
    "barrier-copy": (dynamic(one("Relu", x(3)), 0), "can vary in size"),
    "barrier-before": (one("Not", Fed([True])), "no signed input"),
    "fold-constant": (dynamic(one("Shape", x(3)), 0), "not a constant"),
    "explicit-pads": (dynamic(one("Conv", IMAGE, KERNEL, auto_pad="SAME_UPPER", strides=[2, 2]), 3), "can vary"),
    "spell-defaults": (one("Softmax", x(2, 3), axis=1), "no default"),
    "all-axes": (one("Pad", x(3), whole(1, 1)), "names no axes"),
    "positive-indices": (one("Gather", x(3), whole(0, 2)), "not negative"),
    "full-rank": (one("Add", x(2, 3), noise(1, 3)), "already"),
    "stable-softplus": (one("Softplus", x(3), opset=1), "opset"),
    "stable-logsumexp": (one("ReduceLogSumExp", x(3), noop_with_empty_axes=1, opset=18), "reduces nothing"),
    "stable-variance": (one("Mul", x(3), x(3), then=[node("ReduceMean", "y", "z")]), "not a square"),
    "separate-pad": (one("MaxPool", IMAGE, kernel_shape=[2, 2], pads=[1] * 4, outputs=2), "indices are used"),
    "pad-as-slice": (one("Pad", x(3), Fed(whole(-1, 1))), "not a constant"),
    "exp-as-square": (one("Exp", np.float32([-1, -2])), "never positive"),
    "gemm-as-matmul": (None, ""),
    "vector-as-matrix": (one("MatMul", x(2, 3), x(3, 2)), "neither input is a vector"),
    "batchnorm-as-affine": (
        one("BatchNormalization", x(2, 1), *(np.ones(1, np.float32) for _ in range(4)), training_mode=1, outputs=3),
        "stored statistics",
    ),
    "broadcast-constants": (one("Add", x(2, 3), x(3)), "no constant"),
    "formula": (one("Pow", x(3), np.float32(1.7)), "exponent"),
    "logic": (one("IsInf", x(3), detect_negative=0, detect_positive=0), "detects nothing"),
    "stable-softmax": (None, ""),
    "plain-reduce": (one("ReduceMean", Fed(whole(1, 2))), "rounded twice"),
    "plain-normalisation": (one("LpNormalization", Fed(np.float16([1, 2]))), "more than float16"),
    "argmax-by-comparison": (dynamic(one("ArgMax", x(3)), 0), "can vary"),
    "smallest-as-largest": (one("TopK", x(4), whole(2), outputs=2), "largest already"),
    "explicit-cast": (one("Cast", x(3), to=onnx.TensorProto.DOUBLE), "neither rounds nor compares"),
    "unsigned-division": (one("Div", x(3), x(3)), "not rounded"),
    "wide-integers": (one("Add", Fed(whole(1)), whole(2)), "not 8 or 16-bit"),
    "cast-before-product": (one("Mul", Fed(whole(1)), whole(2)), "needed as an integer"),
    "plain-quantisation": (
        one("DequantizeLinear", Fed(whole(1, 2, 3, 4, dtype=np.int8)), noise(2), axis=0, block_size=2, opset=21),
        "each block",
    ),
    "resize-as-gather": (one("Resize", IMAGE, None, SCALES, mode="linear"), "interpolates"),
    "resize-as-matmul": (dynamic(one("Resize", IMAGE, None, SCALES, mode="linear"), 2), "can vary"),
    "slice-as-gather": (one("Slice", x(4), Fed(whole(1)), whole(3)), "not a constant"),
    "split-as-slices": (one("Split", x(4), Fed(whole(1, 3)), outputs=2), "can vary"),
    "one-hot-by-comparison": (one("OneHot", Fed(whole(1)), Fed(3), noise(2)), "not a constant"),
    "cumsum-as-matmul": (one("CumSum", x(5000), np.array(0)), "would need a constant of 100 MB"),
    "det-by-cofactors": (one("Det", x(6, 6)), "more than 5 rows"),
    "function-body": (one("Tanh", x(3)), "does not define it"),
    "pool-by-axis": (dynamic(one("MaxPool", IMAGE, kernel_shape=[2, 2]), 2), "can vary"),
    "plain-kernel": (one("Conv", IMAGE, KERNEL), "neither dilations nor groups"),
    "transposed-as-conv": (one("ConvTranspose", IMAGE, Fed(KERNEL)), "not a constant"),
    "flat-elementwise": (dynamic(one("Add", x(2, 3), noise(3)), 0), "can vary"),
    "scatter-as-gather": (one("ScatterND", x(3), whole([1], [1]), x(2)), "writes a place twice"),
    "scatter-as-matmul": (one("ScatterND", x(3), whole([1]), x(1), reduction="mul"), "does not add"),
    "moves-as-gather": (one("Pad", x(3), whole(1, 1), np.float32(2)), "other than zero"),
    "sampling-as-matmul": (one("GridSample", IMAGE, x(1, 2, 2, 2)), "not a constant"),
    "einsum-as-sum": (one("Einsum", x(3, 3), equation="ii->i"), "diagonal"),
    "matmul-as-sum": (one("MatMul", x(300, 300), x(300, 300)), "too much memory"),
    "if-as-where": ((UNEVEN_IF, {"c": np.array(True), "x": noise(4)}), "different shapes"),
    "gather-as-slices": (one("Gather", x(99), np.arange(99)[::-1].copy()), "more than 64 Slices"),
    "gather-as-matmul": (one("Gather", x(3), Fed(whole(1))), "not a constant"),
    "tile-as-concat": (one("Tile", x(3), whole(300)), "more than 256"),
    "blocks-as-conv": (dynamic(one("SpaceToDepth", IMAGE, blocksize=2), 1), "can vary"),
    "flat-concat": (one("Concat", x(2, 3), x(2, 3), axis=0), "matrix already"),
    "float-mask": (TRUTH, "needed as a boolean"),
    "unrolled": (
        one("RNN", x(3, 1, 2), noise(1, 2, 2), noise(1, 2, 2), None, whole(2, dtype=np.int32), hidden_size=2),
        "end early",
    ),
    "dft-as-matmul": (dynamic(one("DFT", x(1, 4, 1)), 1), "can vary"),
    "resize-by-axis": (dynamic(one("Resize", x(1, 2, 4), None, np.float32([1, 1, 1.1])), 2), "so near 1"),
    "window-in-2d": (one("Conv", IMAGE, KERNEL), "not 1-D"),
    "unrolled-loop": (loop(3, "Not (go)"), "stop early"),
    "stft-as-2d-conv": (one("STFT", x(1, 8, 1), np.array(2), noise(4)), "are fixed"),
    "stft-as-conv": (one("STFT", x(1, 8, 1), np.array(2), x(4)), "not a constant"),
    "grid-as-matmul": (one("AffineGrid", x(1, 2, 3), Fed(whole(1, 1, 2, 2)), opset=20), "not a constant"),
    "lp-pool-as-average": (one("LpPool", IMAGE, kernel_shape=[2, 2], ceil_mode=1, opset=19), "last window"),
    "mod-by-floor": (one("Mod", Fed(whole(5)), whole(2)), "not the fmod of float32"),
    "float-exponent": (one("Pow", x(3), np.float32(2)), "to an integer"),
    "drop-no-op": (one("Add", x(3), np.zeros((2, 3), np.float32)), "changes its input"),
    "omit-defaults": (one("Softmax", x(2, 3), axis=0), "repeats no default"),
    "odd-erf": ((build("g (float[3] x) => (float[3] y) { n = Neg (x)  y = Erf (n) }"), {"x": noise(3)}), "negated"),
    "sum-as-mean": (dynamic(one("ReduceSum", x(3)), 0), "can vary"),
    "slice-by-rows": (one("Slice", x(5), whole(0), whole(9), whole(0), whole(2)), "do not fill"),
    "max-of-slices": (one("MaxPool", IMAGE, kernel_shape=[2, 2], pads=[1] * 4, dilations=[2, 2]), "dilated"),
    "zero-apart": (one("Pow", x(3), np.float32(-1)), "not positive"),
    "rotation-as-matmul": (
        one(
            "RotaryEmbedding", *(Fed(np.ones(each, np.float16)) for each in [(1, 1, 2, 4), *[(1, 2, 2)] * 2]), opset=23
        ),
        "float32",
    ),
    "slice-two-axes": (one("Slice", x(5), whole(0), whole(2)), "a fixed number"),
    "reduce-two-axes": (one("ReduceSum", x(2, 3), whole(0, 1)), "several axes"),
    "pad-by-concat": (one("MaxPool", IMAGE, kernel_shape=[2, 2], pads=[1] * 4, dilations=[2, 2]), "dilated"),
    "einsum-as-matmul": (one("Einsum", x(2, 3), x(3, 2), equation="ij,jk->k"), "one input alone"),
    "reflected-grid": (one("GridSample", IMAGE, x(1, 2, 2, 2)), "does not reflect"),
    "sampling-as-gather": (dynamic(one("GridSample", IMAGE, x(1, 2, 2, 2)), 3), "can vary"),
    "triangle-as-product": (one("Trilu", Fed([[True]])), "booleans"),
    "columns-as-conv": (dynamic(one("Col2Im", x(1, 2, 3), whole(4), whole(2), opset=18), 1), "can vary"),
    "average-as-conv": (one("AveragePool", IMAGE, kernel_shape=[2, 2], pads=[1] * 4), "does not count"),
    "linear-as-matmul": (one("ScatterND", x(3), whole([1]), x(1), reduction="mul"), "not linear"),
    "unrolled-scan": (scan(200), "more than"),
    "low-rank": (one("Relu", IMAGE), "at most 4 dims already"),
    "drop-nan-guard": (guarded(Dice(0), -np.inf), "may hold NaN or Inf"),
    "guarded-softmax": (one("IsNaN", x(3)), "does not guard"),
    "contrib-formula": (one("Gelu", x(3), opset=20), "not onnxruntime's"),
    "contrib-normalisation": (one("LayerNormalization", x(2, 3), noise(3)), "not onnxruntime's"),
    "contrib-attention": (
        contrib("MultiHeadAttention", x(1, 2, 4), x(1, 2, 3, 2), x(1, 2, 3, 2), num_heads=2),
        "packed",
    ),
    "spare-batch": (one("Softmax", x(2, 3)), "first axis alone"),
    "reduce-as-matmul": (dynamic(one("ReduceMean", x(3)), 0), "can vary"),
    "mean-as-sum": (one("ReduceMean", Fed(whole(1, 2))), "no floats"),
    "squeeze-as-reshape": (one("Squeeze", x(1, 3)), "names no axes"),
    "always-finite": (one("IsNaN", Fed(np.float32([np.nan]))), "may hold NaN"),
    "stride-as-slice": (one("Conv", IMAGE, KERNEL, auto_pad="SAME_LOWER"), "does not depend on the size"),
    "average-over-ones": (one("AveragePool", IMAGE, kernel_shape=[2, 2]), "no padding"),
    "boxes-as-corners": (one("NonMaxSuppression", x(1, 2, 4), x(1, 1, 2)), "corners already"),
    "unpacked-weights": (
        contrib("MatMulNBits", x(1, 16), Fed(np.zeros((1, 1, 8), np.uint8)), noise(1, 1), K=16, N=1, block_size=16),
        "not a constant",
    ),
    "widen-1": (one("Add", Fed(whole(1)), whole(2)), "neither float16 nor float32"),
    **{f"widen-{reach}": (one("Exp", x(3)), "arithmetic nodes follow") for reach in (2, 3, 4, 5, 6, 8)},
}
# The reference does not run what these refuse, so their invariants come from the declared types alone.
UNRUNNABLE = {
    "gemm-as-matmul": (one("Gemm", Fed(whole([1])), whole([2])), "not floats"),
    "stable-softmax": (one("Softmax", x()), "scalar"),
    "stable-softplus": (one("Softplus", Fed(whole(1))), "not a float"),
}
for each in UNRUNNABLE:
    del REFUSALS[each]


@pytest.mark.parametrize("name", RULES)
def test_it_declines_with_a_reason(name):
    (model, feeds), reason = (REFUSALS | UNRUNNABLE)[name]
    done = (
        rewritten(name, model, feeds)
        if name in REFUSALS
        else apply_rewrite(Invariants(Graph(model), {}), RULES[name], [Y])
    )
    assert reason in done.declined[Y]
    assert done.model == model


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("explicit-pads", one("Conv", IMAGE, noise(2, 2, 2, 2), auto_pad="SAME_LOWER")),
        ("explicit-pads", one("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")),
        ("stride-as-slice", one("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_LOWER")),
        ("stride-as-slice", one("Conv", IMAGE, KERNEL, strides=[2, 2], auto_pad="SAME_UPPER")),
        ("pad-by-concat", one("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)),
        ("barrier-flat", one("Relu", IMAGE)),
        ("squeeze-as-reshape", one("Squeeze", IMAGE, whole(0))),
        ("positive-indices", one("Gather", IMAGE, whole(-1, 2), axis=3)),
        ("broadcast-constants", one("Add", IMAGE, noise(6, 1))),
    ],
)
def test_a_dynamic_size_is_not_baked_in(name, case):
    assert_equivalent(name, *dynamic(case, 3), {"in0": noise(1, 2, 6, 9)})


def test_a_where_that_stops_a_nan_still_does():
    steps = "y = Greater (n, zero)  q = Div (x, n)  z = Where (y, q, zero)"
    model = build(f"g (float[3] x, float[3] n) => (float[3] z) {{ {steps} }}", zero=np.float32(0))
    feeds, empty = ({"x": np.float32([1, 2, n]), "n": np.float32([2, 1, n])} for n in (1, 0))
    assert rewritten("float-mask", model, feeds).limits["n"].holds(empty["n"])
    assert_equivalent("float-mask", model, feeds, empty)


def test_a_sample_proves_no_precondition():
    model, feeds = one("Resize", IMAGE, None, SCALES, mode="linear")
    assert "may hold NaN or Inf" in rewritten("resize-as-matmul", model, feeds, may_limit=False).declined[Y]
    assert str(rewritten("resize-as-matmul", model, feeds).limits["in0"]) == "finite"


def test_a_branch_that_may_fail_is_not_run_for_the_other():
    model = build(
        """g (float[4] x, int64 i) => (float y) { c = Less (i, four)
            y = If <then_branch = t () => (float a) { a = Gather (x, i) },
                    else_branch = e () => (float b) { b = ReduceSum <keepdims=0> (x) }> (c) }""",
        four=np.array(4),
    )
    assert "out of range" in rewritten("if-as-where", model, {"x": noise(4), "i": np.array(7)}).declined[Y]


def test_the_sign_of_fmod_costs_four_nodes_and_is_put_back_once():
    model, feeds = one("Mod", x(6), np.float32(-0.3), fmod=1)
    new = assert_equivalent("unsigned-division", model, feeds)
    assert [each.op_type for each in new.graph.node] == ["Abs", "Mod", "Sign", "Mul"]
    again = apply_rewrite(invariants_of(new, feeds), RULES["unsigned-division"], [((), new.graph.node[1].output[0])])
    assert not again.made


def test_a_size_that_follows_from_an_inputs_value_is_not_baked_in():
    model = build("g (float[12] x, int64[2] s) => (int64[A,B] y) { r = Reshape(x, s)  y = ArgMax(r) }")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("r", onnx.TensorProto.FLOAT, [3, 4]))
    assert "can vary" in rewritten("argmax-by-comparison", model, {"x": noise(12), "s": whole(3, 4)}).declined[Y]


def test_a_weight_that_the_caller_may_replace_is_not_baked_in():
    model, feeds = one("Resize", IMAGE, None, SCALES)
    model.graph.input.append(onnx.helper.make_tensor_value_info("in2", onnx.TensorProto.FLOAT, [4]))
    assert "not a constant" in rewritten("resize-as-gather", model, feeds).declined[Y]


def test_sizes_computed_from_fixed_shapes_count_as_constants():
    text = "g (float[1,1,3,3] x) => (float[1,1,6,6] y) { s = Shape(x)  t = Mul(s, k)  y = Resize(x, , , t) }"
    model = assert_equivalent("resize-as-gather", build(text, k=whole(1, 1, 2, 2)), {"x": noise(1, 1, 3, 3)})
    assert [each.op_type for each in model.graph.node] == ["Gather", "Gather"]
    onnx.checker.check_model(model, full_check=True)


def test_an_old_model_gets_constant_nodes_and_no_new_inputs():
    model = build("g (float[3] x) => (float[3] y) { y = Elu(x) }", opset=8)
    model.ir_version = 3
    onnx.checker.check_model(assert_equivalent("formula", model, {"x": noise(3)}), full_check=True)


def test_every_rewrite_has_its_place_in_the_order():
    assert set(BY_NAME) <= set(RULES)


def test_an_einsum_keeps_every_size_free():
    text = (
        'g (float[B,3,H,W] x, float[B,K,3] t) => (float[B,K,H,W] y) { y = Einsum <equation="bchw,bkc->bkhw"> (x, t) }'
    )
    feeds = ({"x": noise(n, 3, n + 1, 5 * n), "t": noise(n, 2 * n, 3)} for n in (1, 3))
    assert_equivalent("einsum-as-matmul", build(text), *feeds)
