"""The page's heat maps, read back as pixels."""

import base64
import io

import numpy as np
from helpers import noise
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image

from bisect_tool.compare.difference import compare
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.report.heat_maps import MOST_CELLS, NEGATIVE, NONFINITE, POSITIVE, maps_of
from bisect_tool.runs.stored import TensorPair


def pixels(address):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).convert("RGBA"))


def maps(reference, target):
    return maps_of("t", "output", TensorPair(reference, target), Tolerance(1e-3))


def test_signs_sizes_and_nans_have_their_own_colours():
    shown = maps(np.float32([[-2, 0], [1, 2]]), np.float32([[-2, 0], [1, np.nan]]))
    assert pixels(shown.reference).tolist() == [
        [[*NEGATIVE, 255], [*POSITIVE, 0]],
        [[*POSITIVE, 127], [*POSITIVE, 255]],
    ]
    assert pixels(shown.target)[1, 1].tolist() == [*NONFINITE, 255]
    assert pixels(shown.errors)[..., 3].tolist() == [[0, 0], [0, 255]]


def test_one_wrong_value_in_a_large_tensor_shows_where_it_is():
    reference = noise(1, 3, 960, 1600)
    target = reference.copy()
    target[0, 2, 905, 13] += 4
    shown = maps(reference, target)
    assert "[0, 2, :, 0:1092]" in shown.view
    assert np.argwhere(pixels(shown.errors)[..., 3]).tolist() == [[90, 1]]


def test_wrong_scores_show_beside_boxes_that_are_far_more_wrong():
    reference = np.tile(np.float32([600, 400, 0.5]), (10, 1))
    target = reference.copy()
    target[2, 0], target[7, 2], target[4, 1] = 100, 0.45, 400.01
    assert np.argwhere(pixels(maps(reference, target).errors)[..., 3] > 100).tolist() == [[0, 2], [2, 7]]


def test_another_shape_has_two_pictures_and_no_difference():
    shown = maps(noise(4, 6), noise(6, 4))
    assert (pixels(shown.reference).shape[:2], pixels(shown.target).shape[:2], shown.errors) == ((4, 6), (6, 4), None)


@given(
    arrays.arrays(st.sampled_from(["f2", "f4", "f8", "i1", "u8", "?"]), arrays.array_shapes(min_dims=0, max_side=9)),
    st.integers(0, 10**6),
)
def test_any_tensor_has_pictures_and_they_differ_when_it_does(reference, place):
    target = reference.copy()
    assert not pixels(maps(reference, target).errors)[..., 3].any()
    target.flat[place % target.size] = not reference.flat[place % target.size]
    gap = pixels(maps(reference, target).errors)[..., 3]
    assert gap.shape[0] <= MOST_CELLS[0]
    assert (gap.max() > 100) == compare("t", reference, target, Tolerance(1e-3)).differs
