import math

import numpy as np
import pytest
from helpers import blamed, build, diagnose, noise
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool import spec
from bisect_tool.compare.metrics import METRICS, Criterion, all_metrics


def test_each_formula_on_numbers_worked_out_by_hand():
    assert all_metrics(np.float32([3, 4, 0]), np.float32([3, 2, 0.25])) == pytest.approx(
        {
            "abs": 2,
            "rel": 0.5,
            "cosine": 17 / (5 * math.sqrt(13.0625)),
            "sqnr": 10 * math.log10(25 / 4.0625),
            "diff1": 2.25 / 7,
            "diff2": math.sqrt(4.0625 / 25),
            "diff3": 0.5,
            "diff3_2": 2,
            "diff4": 0.5,
        }
    )
    assert ("default", *METRICS) == spec.CHOICES["metric"]


def test_diff4_fails_only_an_error_that_always_has_one_sign():
    values, bias = noise(200), Criterion("diff4", 1)
    assert not bias.accepts(values, values + np.float32(1e-3))
    assert bias.accepts(values, values + noise(200, seed=1))
    assert bias.accepts(values[:50], values[:50] + np.float32(1e-3))


@given(st.lists(st.floats(width=32), max_size=8), st.sampled_from(list(METRICS)))
def test_a_tensor_agrees_with_itself_and_never_with_another_shape_or_nan(values, name):
    tensor, criterion = np.float32([*values, 1]), Criterion(name, METRICS[name].threshold)
    assert criterion.accepts(tensor, tensor)
    for other in (tensor[None], np.float32([*values, np.nan])):
        assert not criterion.accepts(tensor, other)
        assert all(map(math.isfinite, all_metrics(tensor, other).values()))


def test_finite_values_still_count_beside_a_matching_nan():
    assert not Criterion("diff1", 0.003).accepts(np.float32([np.nan, 1]), np.float32([np.nan, 2]))


@pytest.mark.converter
def test_the_metric_decides_in_both_directions():
    def model(offset):
        text = "g (float[4,6] x) => (float[4,6] y) { r = Mod <fmod=1> (x, m)  y = Add (r, offset) }"
        return build(text, m=np.float32(0.3), offset=np.float32(offset))

    assert diagnose(model(20), "mnn").verdict == "diverges"
    lenient = diagnose(model(20), "mnn", metric="cosine")
    assert (lenient.verdict, lenient.outputs[0].differs, lenient.setup.threshold) == ("match", False, 0.999)
    assert lenient.outputs[0].metrics["abs"] == pytest.approx(0.3, 1e-4)
    assert diagnose(model(2000), "mnn").verdict == "match"
    assert blamed(diagnose(model(2000), "mnn", metric="ABS", tolerance=0.1)) == [("operator", ["r"])]
