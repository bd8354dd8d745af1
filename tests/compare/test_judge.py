import numpy as np
import pytest
from helpers import noise
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bisect_tool.compare.judge import LOST_LEAD, Judge, worst_of
from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.compare.tolerance import Tolerance

precisions = st.sampled_from(["fp32", "fp16", "bf16", "int8"])
criteria = st.sampled_from([None, *(Criterion(name, metric.threshold) for name, metric in METRICS.items())])
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=6)


@given(st.data(), precisions, criteria)
def test_nothing_passes_above_its_limit_or_fails_below_it(data, precision, criterion):
    expected = data.draw(arrays.arrays(st.sampled_from([np.float16, np.float32, np.int64, np.bool_]), shapes))
    actual = data.draw(arrays.arrays(expected.dtype, expected.shape))
    judge = Judge(Tolerance.of(precision), criterion)
    judgement = judge(expected, actual)
    assert judgement.error <= judgement.limit if judgement.agrees else judgement.error >= judgement.limit
    assert judge(expected, expected.copy()).agrees
    assert worst_of([judge(expected, expected), judgement]).agrees == judgement.agrees


@given(st.integers(0, 99), st.integers(1, 9), precisions, st.booleans())
def test_a_score_beside_a_box_is_judged_in_any_type(seed, rows, precision, in_columns):
    random, judge = np.random.default_rng(seed), Judge(Tolerance.of(precision))
    corners = random.uniform(0 if rows < 8 else 20, 100, (rows, 2))
    table = np.hstack([corners, corners + 200, random.uniform(0.3, 1, (rows, 1))]).astype(np.float32)
    lost = table.copy()
    lost[0, 4] -= 0.2
    table, lost = (each.T[None] if in_columns else each for each in (table, lost))
    assert not judge(table, lost).agrees
    assert judge(table, table * np.float32(1.0001)).agrees


@pytest.mark.parametrize(("lead", "agrees"), [(0.02, True), (0.5, False)])
def test_in_bfloat16_a_token_may_change_only_at_a_near_tie(lead, agrees):
    logits = noise(1, 4, 500) - 100
    logits[0, 2, :2] = -90, -90 - lead
    rounded = logits.copy()
    rounded[0, 2, 1] = -89.9
    judgement = Judge(Tolerance.of("bf16"))(logits, rounded)
    assert (judgement.agrees, judgement.measure == LOST_LEAD) == (agrees, not agrees)


def test_the_references_nan_is_outside_the_promise_only_where_that_is_asked_for():
    expected, actual = np.float32([np.nan, 1]), np.float32([0, 1])
    assert not Judge(Tolerance(1e-3))(expected, actual).agrees
    assert Judge(Tolerance(1e-3), skips_nan=True)(expected, actual).agrees
    assert not Judge(Tolerance(1e-3), skips_nan=True)(actual, expected).agrees


def test_a_judgement_prints_its_error_and_limit_in_one_measure():
    expected, actual = np.float32([3, 4]), np.float32([4, 3])
    assert str(Judge(Tolerance(1e-3))(expected, actual)) == "largest error 25%, limit 0.1%"
    assert str(Judge(Tolerance(1e-3), Criterion("cosine", 0.99))(expected, actual)) == "1 - cosine 0.04, limit 0.01"
