"""What outputs are taken to mean, and the figures that come of it."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import noise
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.errors import UsageError
from bisect_tool.evaluate.outputs import reader_for
from bisect_tool.evaluate.result import Evaluation, TopK
from bisect_tool.evaluate.tally import MOST_SHOWN, Tally

ROWS = np.array([[10, 10, 30, 50, 0.9, 2], [40, 40, 60, 60, 0.5, 0], [0, 0, 9, 9, 0.1, 1]], np.float32)
EMPTY = Evaluation("", "", "", "", "", 0)


def reading(outputs, asked=None):
    return reader_for([outputs], asked, True)


def anchors(objectness):
    """ROWS as a raw head gives them: centres, and each box many times over."""
    centres = np.hstack([(ROWS[:, :2] + ROWS[:, 2:4]) / 2, ROWS[:, 2:4] - ROWS[:, :2]])
    scores = np.eye(3)[ROWS[:, 5].astype(int)] * ROWS[:, 4:5]
    return np.tile(np.hstack([centres, *[np.ones((3, 1))] * objectness, scores]), (10, 1))


@pytest.mark.parametrize(
    ("kind", "outputs"),
    [
        ("corners", {"y": ROWS[None]}),
        ("paddle", {"y": ROWS[:, [5, 4, 0, 1, 2, 3]], "count": np.array([3])}),
        ("separate", {"labels": ROWS[:, 5].astype(int), "boxes": ROWS[:, :4], "scores": ROWS[:, 4]}),
        ("yolov5", {"y": anchors(True)[None]}),
        ("yolov8", {"y": anchors(False).T[None]}),
    ],
)
def test_each_layout_gives_the_same_boxes(kind, outputs):
    found = reading(outputs)
    assert found.kind == kind
    boxes = [[*each.box, each.score, each.label] for each in found.compare(0, outputs, outputs).reference]
    np.testing.assert_allclose(boxes, ROWS[:2])


def test_what_is_no_detector_is_not_read_as_one():
    softmax = np.full((1, 40, 100), 0.01, np.float32)
    shapes = [(1, 6), (6,), (1, 10, 1, 1), (1, 20, 6), (1, 3, 8, 8), (1, 1), ()]
    kinds = [reading({"y": value}).kind for value in (softmax, *(noise(*shape) for shape in shapes))]
    assert kinds == ["values", "classes", "classes", "classes", "values", "values", "values", "values"]
    with pytest.raises(UsageError, match="does not fit the outputs"):
        reading({"y": softmax}, "corners")


@given(st.integers(0, 10**6), st.integers(1, 30))
def test_order_does_not_count_and_a_lost_or_relabelled_box_does(seed, count):
    random = np.random.default_rng(seed)
    rows = np.hstack([random.uniform(0, 99, (count, 4)), random.uniform(0.3, 1, (count, 1)), np.zeros((count, 1))])
    judge = reading({"y": rows}, "corners").compare
    assert judge(0, {"y": rows}, {"y": random.permutation(rows)}).agrees
    lost = judge(0, {"y": rows}, {"y": rows[1:]})
    assert (sum(not each.matched for each in lost.reference), lost.agrees) == (1, False)
    assert not any(each.matched for each in judge(0, {"y": rows}, {"y": rows + np.eye(6)[5]}).target)


def test_a_score_that_crosses_the_threshold_by_a_hair_is_no_lost_box():
    above, below = ({"y": np.array([[0, 0, 9, 9, score, 0]] * 2)} for score in (0.2501, 0.2499))
    assert reading(above).compare(0, above, below).agrees


def test_nan_predicts_no_class_and_equal_scores_go_as_argmax_does():
    expected = {"y": np.array([[1, 1, 0]], np.float32)}
    sample = reading(expected).compare(0, expected, {"y": expected["y"] * np.nan})
    assert ([each.label for each in sample.reference], sample.target, sample.agrees) == ([0, 1, 2], (), False)


def tallied(scores, others, labels):
    tally = Tally(found := replace(reading({"y": scores[:1]}), top_k=3))
    for index, label in enumerate(labels):
        tally.add(replace(found.compare(index, {"y": scores[index]}, {"y": others[index]}), label=label))
    return tally.filled_in(EMPTY)


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_top_k_is_cumulative_on_both_sides(seed, count):
    sides, labels = noise(2, count, 6, seed=seed), np.random.default_rng(seed).integers(6, size=count)
    result = tallied(*sides, labels.tolist())
    ranks = (sides > sides[:, np.arange(count), labels, None]).sum(axis=2)
    assert [[each.reference, each.target] for each in result.top_k] == [(ranks < k).sum(1).tolist() for k in (1, 2, 3)]
    assert len(result.worst) == min(count, MOST_SHOWN)


def test_labels_in_another_order_are_called_out():
    labels = np.arange(60) % 6
    scores = np.eye(6, dtype=np.float32)[labels]
    assert tallied(scores, scores, labels.tolist()).notes == ()
    [note] = tallied(scores, scores, np.array([1, 0, 2, 3, 4, 5])[labels].tolist()).notes
    assert "2 classes mostly for another, such as 0 for 1" in note


@pytest.mark.parametrize(
    ("samples", "lost", "gained", "most"), [(1000, 0.02, 0.005, 0.97), (200, 0.1, 0.1, 0.97), (50, 0.04, 0, 1)]
)
def test_the_interval_holds_the_true_difference_about_19_times_in_20(samples, lost, gained, most):
    draws = np.random.default_rng(0).multinomial(samples, [1 - lost - gained, lost, gained], 2000).tolist()
    intervals = [TopK.of(1, samples, *draw).interval for draw in draws]
    assert 0.93 < np.mean([low <= gained - lost <= high for low, high in intervals]) <= most
