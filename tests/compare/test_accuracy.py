"""What an int8 model's outputs are taken to be for, and how they are judged over many samples."""

import numpy as np
import pytest
from helpers import noise
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.compare.accuracy import Tally, Use, use_of
from bisect_tool.compare.judge import CHANGED_WINNERS, Judge, worst_of
from bisect_tool.compare.tolerance import Tolerance

LOGITS, BOX = noise(1, 50, 20), np.float32([[20, 40, 300, 600, 0.7]])
OUTPUTS = [
    ("y", LOGITS, Use.CLASSES),
    ("logits", noise(1, 2), Use.CLASSES),
    ("y", np.float32([[0.25, 0.75]]), Use.CLASSES),
    ("last_hidden_state", LOGITS, Use.EMBEDDINGS),
    ("y", LOGITS / np.linalg.norm(LOGITS, axis=-1, keepdims=True), Use.EMBEDDINGS),
    ("y", noise(1, 3, 16, 16), Use.PICTURE),
    ("y", np.arange(1, 41), Use.LABELS),
    ("y", BOX, Use.VALUES),
    ("y", noise(1, 4), Use.VALUES),
    ("y", noise(1, 8, 4, 4), Use.VALUES),
    ("y", np.array(3, np.float32), Use.VALUES),
]


def judged(use, *pairs):
    tally = Tally(Judge(Tolerance.of("int8")), use)
    for pair in pairs:
        tally.add(*pair)
    return worst_of(tally.judgements())


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=60), st.floats(0, 50))
def test_max_drop_holds_the_accuracy_lost_and_is_no_looser_while_tuning(answers, most):
    tally, scores = Tally(Judge(Tolerance.of("int8")), Use.CLASSES, most), np.eye(3, dtype=np.float32)[:, None]
    for ours, theirs, label in answers:
        tally.add(scores[ours], scores[theirs], label)
    lost = 100 * sum((ours == label) - (theirs == label) for ours, theirs, label in answers) / len(answers)
    assert worst_of(tally.judgements()).agrees == (lost <= most)
    assert tally.judgements(0.5)[0].error >= lost


@pytest.mark.parametrize(("name", "value", "use"), OUTPUTS)
def test_each_use_is_told_and_one_wrong_sample_among_many_fails_it(name, value, use):
    assert use_of(name, [value]) is use
    right = [(value, value)] * 15
    assert judged(use, *right).agrees
    for wrong in (value * 0, value * 2, value[None], value * np.float32("nan")):
        assert not judged(use, *right, (value, wrong)).agrees


def test_an_offset_that_logits_share_hides_no_changed_winner():
    tally = Tally(Judge(Tolerance.of("int8")), Use.CLASSES)
    tally.add(LOGITS + 200, np.round(LOGITS + 200))
    assert [each.agrees for each in tally.judgements() if each.measure == CHANGED_WINNERS] == [False]


def test_a_score_has_its_own_scale_beside_pixels():
    assert judged(Use.VALUES, (BOX, BOX + np.float32([3, 3, 3, 3, 0.01]))).agrees
    assert not judged(Use.VALUES, (BOX, BOX * np.float32([1, 1, 1, 1, 0]))).agrees
