"""Which differences ties account for. The target adds a planted error to the scores before a TopK."""

import numpy as np
import pytest
from helpers import build
from planted import PlantedTarget, diagnose

from bisect_tool.compare.judge import Judge
from bisect_tool.compare.tolerance import Tolerance

MODEL = build(
    """g (float[4] x, float[4] w) => (int64[2] best, float[4] other) {
        n0 = Neg (x)  values, best = TopK (n0, k)  other = Abs (w)
    }""",
    k=np.array([2]),
)
LIFTS_THIRD = "c = Constant <value=float[4] {{0, 0, {}, 0}}> ()  y = Add (t, c)"
CAPS = "c = Constant <value_float=5.0> ()  y = Min (t, c)"


def sample(third, w=1.0):
    return {"x": -np.float32([1, 0.9, third, 0]), "w": np.full(4, w, np.float32)}


def test_every_sample_that_ties_is_listed_with_the_outputs_that_its_choice_gives():
    samples = [sample(0.9 - 1e-5 * (number + 1)) for number in range(20)]
    found = diagnose(MODEL, PlantedTarget({"n0": LIFTS_THIRD.format(0.0005)}), samples[0], more_samples=samples[1:])
    assert found.is_right
    assert {tie.check.sample for tie in found.ties} >= {f"sample {number}" for number in range(20)}
    for tie in found.ties:
        assert Judge(Tolerance(1e-3)).worst(tie.granted, tie.check.baseline.actual).agrees
        assert not tie.check.agrees


def test_a_tie_is_not_earned_if_its_scores_are_past_the_limit():
    found = diagnose(MODEL, PlantedTarget({"n0": LIFTS_THIRD.format(0.005)}), sample(0.899))
    assert (found.culprits[0].kind, found.is_right, found.ties) == ("tie", False, [])


@pytest.mark.parametrize("place", [0, 19])
def test_no_number_of_ties_hides_a_fault_in_another_sample(place):
    samples = [sample(0.8999) for _ in range(19)]
    samples.insert(place, sample(0.8999, w=5.1))
    target = PlantedTarget({"n0": LIFTS_THIRD.format(0.0005), "other": CAPS})
    found = diagnose(MODEL, target, samples[0], more_samples=samples[1:])
    assert (found.culprits[0].kind, found.shown.sample, found.is_right) == ("operator", f"sample {place}", False)
