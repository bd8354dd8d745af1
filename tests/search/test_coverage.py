"""Which inputs are made up for a model, and what they may blame."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import blamed, build, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import ONLY_NEGATIVES, PlantedTarget, dags, diagnose, model_of, search

from bisect_tool.graph.model import Graph
from bisect_tool.inputs.limits import Range, usual_limits
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.values import rolled, varied
from bisect_tool.reference.runtime import Reference
from bisect_tool.search.checks.check import Stage
from bisect_tool.search.checks.coverage import seek_inputs

BRIGHT = {"x": np.float32([[0.1, *[0.9] * 5]] * 8)}


def seek(model, limits=None, **feeds):
    graph = Graph(model)
    reference = Reference(graph, feeds, Path(), 2**28)
    return seek_inputs(reference, [Sample("sample", feeds.copy)], limits or usual_limits(graph, [feeds]))


def by_title(sought):
    return {each.name: each.load() for each in sought.inputs}


@settings(max_examples=10)
@given(dag=dags(6), low=st.floats(-9, -4), high=st.floats(4, 9))
def test_inputs_are_repeatable_keep_the_limits_and_say_if_they_are_within_the_sample(dag, low, high):
    model, x, limit = model_of(dag.steps, dag.outputs, rows="N"), noise(8, 6).clip(-4, 4), Range(low, high).finite
    first, second = (seek(model, {"x": limit}, x=x).inputs for _ in range(2))
    assert any(each.is_resized for each in first)
    for one, other in zip(first, second, strict=True):
        made = one.load()["x"]
        assert np.array_equal(made, other.load()["x"]) and limit.holds(made)
        assert one.is_within == (made.size > 0 and x.min() <= made.min() and made.max() <= x.max())


@pytest.mark.parametrize("past", [0, 3])
def test_a_mask_and_positions_keep_up_with_a_cache(past):
    model = build(
        """g (int64[1,seq] ids, int64[1,seq] position_ids, float[1,past] cache, float[1,total] mask)
        => (float[1,total] y) {
            at = Add (ids, position_ids)  new = Cast <to=1> (at)
            all = Concat <axis=1> (cache, new)  y = Mul (all, mask)
        }"""
    )
    tokens = {"ids": np.array([[4, 9]]), "position_ids": np.array([[past, past + 1]])}
    sought = seek(model, **tokens, cache=noise(1, past), mask=np.ones((1, past + 2), np.float32))
    sizes = set()
    for feeds in by_title(sought).values():
        old, new = feeds["cache"].shape[1], feeds["ids"].shape[1]
        assert (feeds["mask"].shape[1], feeds["position_ids"].tolist()) == (old + new, [list(range(old, old + new))])
        sizes.add((old > 0, new > 1))
    assert sizes >= {(True, True), (True, False), (False, True)}
    assert not by_title(sought)["all masked"]["mask"].any()
    assert by_title(sought)["padding on the left"]["mask"][0, [0, -1]].tolist() == [0, 1]


def test_ids_reach_both_ends_of_their_table():
    model = build("g (int64[1,8] ids) => (float[1,8,2] y) { y = Gather (table, ids) }", table=noise(50, 2))
    ids = np.concatenate([each["ids"] for each in by_title(seek(model, ids=np.arange(10, 18)[None])).values()])
    assert (ids.min(), ids.max()) == (-50, 49)


def test_the_other_branch_is_taken_or_said_to_be_left_out():
    text = """g (float[2,6] x, int64 mode) => (float[2,6] y) { c = Equal (mode, wanted)
        y = If (c) <then_branch = a () => (float[2,6] p) { p = Neg (x) },
                    else_branch = b () => (float[2,6] q) { q = Abs (x) }>
    }"""
    near, far = (seek(build(text, wanted=np.array(each)), x=noise(2, 6), mode=np.array(0)) for each in (1, 777))
    assert "both branches of 1 If node" in near.covered and not near.uncovered
    assert far.uncovered == ("The other branch of 'y', which no input took.",)


@pytest.mark.parametrize(("threshold", "is_blank"), [(0.5, False), (1e6, True)])
def test_a_detector_is_filled_or_said_to_be_blank(threshold, is_blank):
    model = build(
        "g (float[1,40] x) => (int64[2,n] y) { c = Greater (x, t)  y = NonZero (c) }", t=np.float32(threshold)
    )
    sought = seek(model, x=noise(1, 40, scale=0.03))
    assert [(each.output, each.nodes) for each in sought.blank] == [("y", ("y",))] * is_blank
    assert ("no detections and many" in sought.covered) != is_blank


def test_boxes_are_never_turned_inside_out():
    model = build(
        "g (float[1,1,9,9] x, float[n,4] r, int64[n] which) => (float[n,1,1,1] y) { y = RoiAlign (x, r, which) }"
    )
    feeds = {"x": noise(1, 1, 9, 9), "r": np.float32([[0, 1, 2, 3], [4, 5, 7, 8]]), "which": np.zeros(2, np.int64)}
    fresh = islice(varied(Graph(model), feeds, np.random.default_rng(0), {}), 2)
    for made in (*by_title(seek(model, **feeds)).values(), rolled(Graph(model), feeds), *fresh):
        assert (made["r"][:, :2] < made["r"][:, 2:]).all()
        assert made["r"].shape != (2, 4) or not np.array_equal(made["x"], feeds["x"])


def test_an_input_that_leaves_a_domain_or_magnifies_rounding_is_dropped():
    x = np.abs(noise(8, 6)) + 0.1
    titles = by_title(seek(model_of(["n0 = Log (x)", "n1 = Relu (n0)"], ["n1"]), x=x))
    assert "larger values" in titles and "values of both signs" not in titles
    unsteady = seek(model_of(["n0 = Mul (x, k)", "n1 = Sin (n0)"], ["n1"], k=np.float32(1e4)), x=x)
    assert not unsteady.inputs and "rounding alone" in unsteady.uncovered[0]


def test_a_fault_within_the_samples_range_diverges_on_the_input_that_shows_it():
    model = model_of(["n0 = Sub (x, k)", "n1 = Identity (n0)"], ["n1"], k=np.float32(0.1))
    target = PlantedTarget({"n1": "y = Mul (t, t)"})
    found = diagnose(model, target, {"x": np.float32([[0.1, *[1.1] * 5]] * 8)})
    assert (found.verdict, found.shown.stage) == ("diverges", Stage.SOUGHT_INPUTS)
    assert [node.label for node in found.culprits[0].nodes] == ["n1"]
    assert Range(0.1, 1.1001).holds(found.shown.feeds["x"])


def test_a_fault_beyond_the_samples_range_counts_only_on_inputs_that_are_given():
    model, target = model_of(["n0 = Identity (x)"], ["n0"]), PlantedTarget({"n0": ONLY_NEGATIVES})
    result = search(model, target, BRIGHT)
    assert result.verdict == "match" and "made-up inputs within the samples' range" in result.checked.summary
    assert blamed(search(model, target, BRIGHT, seeks=True)) == [("operator", ["n0"])]
