import numpy as np
import pytest
from helpers import build, noise
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bisect_tool.compare.blockwise import blockwise_error
from bisect_tool.compare.choices import is_fair
from bisect_tool.compare.difference import compare, differs, element_errors, error_of
from bisect_tool.compare.patterns import error_pattern
from bisect_tool.compare.rows import only_reordered
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph

USUAL = Tolerance(1e-3)
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=9)
tensors = arrays.arrays(st.sampled_from([np.float16, np.float32, np.float64, np.int64, np.bool_]), shapes)


@given(tensors)
def test_any_tensor_agrees_with_itself(tensor):
    assert not differs(tensor, tensor.copy(), USUAL)
    assert compare("t", tensor, tensor.copy(), USUAL).error == 0


@given(st.data())
def test_the_quick_check_and_the_full_comparison_agree(data):
    reference = data.draw(tensors)
    target = data.draw(arrays.arrays(reference.dtype, reference.shape))
    difference = compare("t", reference, target, USUAL)
    assert difference.differs == differs(reference, target, USUAL) == (difference.differing > 0)
    assert np.isfinite([difference.error, difference.max_abs]).all()


@given(
    seed=st.integers(0, 200),
    shape=st.sampled_from([(1, 1000), (4, 10), (1, 16, 8, 8)]),
    scale=st.sampled_from([1, 1e6]),
)
def test_values_near_zero_raise_no_alarm(seed, shape, scale):
    reference = noise(*shape, seed=seed, scale=scale)
    assert not differs(reference, reference + noise(*shape, seed=seed + 1, scale=scale * 1e-4), USUAL)


@pytest.mark.parametrize(("shape", "axis"), [((1, 300, 5), 2), ((1, 5, 300), 1), ((1, 5), 1)])
def test_scores_are_not_swamped_by_boxes(shape, axis):
    reference = np.random.default_rng(0).uniform(1000, 2000, shape).astype(np.float32)
    np.moveaxis(reference, axis, 0)[4] = 0.5
    target = reference.copy()
    np.moveaxis(target, axis, 0)[4] = 0.55
    assert differs(reference, target, USUAL)
    assert not differs(reference, reference * np.float32(1.0001), USUAL)


@pytest.mark.parametrize(
    ("reference", "target"),
    [
        ([1.0, np.nan], [np.nan, 1.0]),
        ([np.inf], [-np.inf]),
        ([1.0], [np.inf]),
        ([10**15], [10**15 + 1]),
        ([1.0], [[1.0]]),
    ],
)
def test_no_tolerance_excuses_a_shape_an_integer_or_a_nan(reference, target):
    assert differs(np.array(reference), np.array(target), Tolerance(1e12))


def changed(tensor, where, by):
    result = tensor.copy()
    result[where] += by[where]
    return result


IMAGE, OTHER = noise(1, 6, 8, 8), noise(1, 6, 8, 8, seed=1)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (IMAGE * 2, "constant factor of 2"),
        (IMAGE + 3, "constant +3"),
        (IMAGE.transpose(0, 1, 3, 2), "transposed: the axes come in the order [0,1,3,2]"),
        (np.roll(IMAGE, 1, axis=3), "shifted by +1 along axis 3"),
        (changed(IMAGE, np.s_[..., 0], OTHER), "Only the border"),
        (changed(IMAGE, np.s_[:, 4], OTHER), "Only channel 4 of 6"),
        (np.where(IMAGE > 1, np.float32("inf"), IMAGE), "overflow"),
    ],
)
def test_the_pattern_of_an_error_is_named(target, words):
    assert words in error_pattern(IMAGE, target, USUAL)


@given(st.integers(2, 100))
def test_an_error_without_a_pattern_gets_none(seed):
    assert error_pattern(IMAGE, IMAGE + noise(1, 6, 8, 8, seed=seed), USUAL) is None


@pytest.mark.parametrize(
    ("chosen", "slack", "fair"),
    [
        ([1, 0], 0, True),
        ([0, 2], 0, False),
        ([0, 2], 0.01, True),
        ([0, 3], 0.01, False),
        ([0, 0], 0, False),
        ([0, 9], 1, False),
    ],
)
def test_a_top_k_is_fair_only_among_near_equals(chosen, slack, fair):
    [node] = Graph(build("g (float[4] x) => (int64[2] i) { v, i = TopK (x, k) }", k=np.array([2]))).nodes
    assert is_fair(node, [np.float32([5, 5, 4.99, 1])], np.array([0, 1]), np.array(chosen), slack, None) == fair


@pytest.mark.parametrize(
    ("chosen", "fair"), [([255, 0, 26, 204], True), ([255, 0, 27, 204], False), ([255, 0, 25, 203], False)]
)
def test_a_dynamic_quantiser_may_only_differ_at_half_a_step(chosen, fair):
    [node] = Graph(build("g (float[4] x) => (uint8[4] y) { y, s, z = DynamicQuantizeLinear (x) }")).nodes
    x, due = np.float32([2, -3, -2.5, 1]), np.uint8([255, 0, 25, 204])
    assert is_fair(node, [x], due, np.uint8(chosen), 0, None) == fair


def test_reordered_rows_are_told_from_other_rows():
    rows = noise(1, 20, 6)
    assert only_reordered(rows, rows[:, ::-1], USUAL)
    assert not only_reordered(rows, np.concatenate([rows[:, 1:], rows[:, 1:2]], axis=1), USUAL)


def test_rows_that_swap_their_labels_are_not_reordered():
    rows = np.float32([[10, 20, 0.9, 1], [30, 40, 0.8, 2], [50, 60, 0.7, 3]])
    swapped = rows.copy()
    swapped[:2, 3] = 2, 1
    assert not only_reordered(rows, swapped, USUAL)


def test_in_a_narrow_type_a_logit_near_zero_has_no_scale_of_its_own():
    logits = np.float32([[9, -7, 0.03, 5]])
    rounded = np.float32([[9, -7, 0, 5]])
    assert differs(logits, rounded, Tolerance.of("fp32", 0.05))
    assert not differs(logits, rounded, Tolerance.of("int8"))
    assert differs(np.tile(logits, (8, 1)), np.tile(rounded, (8, 1)), Tolerance.of("int8"))


def moved(tensor, where, by):
    return changed(tensor, where, np.full_like(tensor, by))


@given(st.integers(0, 99), st.sampled_from([1, 2, 5, 30, 8400]), st.sampled_from([224.0, 640.0, 4000.0]))
def test_a_score_is_judged_by_itself_however_few_the_rows(seed, rows, side):
    random = np.random.default_rng(seed)
    table = np.hstack([random.uniform(side / 4, side, (rows, 4)), random.uniform(0.3, 1, (rows, 2))]).astype(np.float32)
    assert differs(table, moved(table, np.s_[0, 4], 0.02), USUAL)
    assert not differs(table, table * np.float32(1.00001), USUAL)


@given(st.integers(0, 99), st.sampled_from([-1e4, -1e9, -3e38, -np.inf]), st.sampled_from([(1, 20), (5, 7), (2, 9, 9)]))
def test_a_mask_sets_no_scale(seed, mask, shape):
    logits = noise(*shape, seed=seed)
    logits.flat[1::3] = mask
    assert differs(logits, moved(logits, (0,) * len(shape), 0.05), USUAL)
    assert not differs(logits, logits * np.float32(1.00001), USUAL)


def test_a_nearly_dead_channel_may_carry_the_noise_of_the_live_ones():
    features = np.abs(noise(1, 256, 7, 7, scale=5))
    features[0, 3] *= 1e-3
    assert not differs(features, moved(features, np.s_[0, 3, 0, 0], 4e-5 * features.max()), USUAL)
    assert differs(features, moved(features, np.s_[0, 3, 0, 0], 4e-4 * features.max()), USUAL)


@given(
    shape=st.sampled_from([(300, 300), (2, 40, 1000), (1, 24, 60, 60), (3, 2, 70_000), (70_000, 6), (2, 3, 4, 50, 60)]),
    seed=st.integers(0, 2**16),
    precision=st.sampled_from(["fp32", "fp16"]),
    odd=st.sampled_from([None, None, None, np.nan, np.inf, -1e9]),
)
def test_a_large_tensor_has_the_same_error_block_by_block(shape, seed, precision, odd):
    random, tolerance = np.random.default_rng(seed), Tolerance.of(precision)
    reference = random.standard_normal(shape, np.float32)
    for axis in range(len(shape)):  # Quantities of other sizes, along any axis.
        sizes = random.choice(np.float32([1, 1, 1, 1e-2, 1e-4, 0]), shape[axis] if random.random() < 0.5 else 1)
        reference *= sizes.reshape(-1, *[1] * (len(shape) - axis - 1))
    target = reference.copy()
    target.ravel()[random.integers(0, target.size, 3)] += 0.01
    if odd:
        (target if np.isnan(odd) else reference).ravel()[random.integers(target.size)] = odd
    assert (blockwise_error(reference, target, tolerance) is None) == bool(odd)
    expected = element_errors(reference, target, tolerance).max()
    assert error_of(reference, target, tolerance) == pytest.approx(expected, rel=1e-5)
