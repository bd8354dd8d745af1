"""Faults that show only at one size, on a later call, in one sample or beside a mask, planted in random graphs."""

from dataclasses import replace

import numpy as np
from helpers import blamed, noise
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from planted import CAPABILITIES, GROSS, WIDTH, PlantedTarget, dags, is_wrong, model_of, search

from bisect_tool.targets.contract import Capability

quick = settings(max_examples=10)
RESIZING = CAPABILITIES["converter"] | Capability.RESIZES
ONLY_LARGE_VALUES = "c = Constant <value_float=1000.0> ()  y = Min (t, c)"


def visible_fault(dag, data, model=None, formula=GROSS, feeds=None):
    node = data.draw(st.sampled_from(dag.names))
    target = PlantedTarget({node: formula}, capabilities=RESIZING)
    assume(is_wrong(model or dag.model, target, feeds))
    return node, target


@quick
@given(dag=dags(15), data=st.data())
def test_a_fault_at_other_sizes_than_the_first_is_found(dag, data):
    model = model_of(dag.steps, dag.outputs, rows="N")
    node, target = visible_fault(dag, data, model)
    result = search(model, replace(target, when=lambda job: job.converted_at is not None))
    assert (result.verdict, blamed(result)) == ("diverges", [("operator", [node])])
    assert "other sizes" in result.findings[0].summary


@quick
@given(dag=dags(15), data=st.data(), rows=st.integers(2, 7))
def test_a_fault_at_the_size_of_one_sample_is_found(dag, data, rows):
    model = model_of(dag.steps, dag.outputs, rows="N")
    node, target = visible_fault(dag, data, model)
    target = replace(target, when=lambda job: any(value.shape == (rows, WIDTH) for value in job.feeds.values()))
    assume(rows != WIDTH)
    result = search(model, target, more_samples=[{"x": noise(size, WIDTH)} for size in (9, rows, 12)])
    assert (blamed(result), result.samples.diverging) == ([("operator", [node])], 1)


@quick
@given(dag=dags(15), data=st.data())
def test_a_fault_on_a_later_call_is_stateful(dag, data):
    node, target = visible_fault(dag, data)
    result = search(dag.model, replace(target, when=lambda job: bool(job.earlier or job.warmups)))
    assert (result.verdict, blamed(result)) == ("diverges", [("stateful", [node])])


@quick
@given(dag=dags(15), data=st.data(), place=st.integers(0, 4))
def test_a_fault_in_one_sample_is_found(dag, data, place):
    loud = {"x": noise(8, WIDTH, scale=1e4)}
    node, target = visible_fault(dag, data, formula=ONLY_LARGE_VALUES, feeds=loud)
    samples = [{"x": noise(8, WIDTH, seed=seed, scale=0.01)} for seed in range(4)]
    samples.insert(place, loud)
    result = search(dag.model, target, samples[0], more_samples=samples[1:])
    assert blamed(result) == [("operator", [node])]
    assert (result.samples.diverging, result.samples.worst) == (1, f"sample {place}")


@quick
@given(dag=dags(15), data=st.data(), mask=st.sampled_from([-1e4, -1e9, -3e38, -np.inf]), share=st.floats(0.1, 0.8))
def test_a_fault_beside_a_mask_is_found(dag, data, mask, share):
    hidden = np.random.default_rng(0).random((8, WIDTH)) < share
    steps = [*dag.steps, *(f"masked_{name} = Where (hidden, mask, {name})" for name in dag.outputs)]
    model = model_of(steps, [f"masked_{name}" for name in dag.outputs], hidden=hidden, mask=np.float32(mask))
    node, target = visible_fault(dag, data)
    assert blamed(search(model, target)) == [("operator", [node])]


@quick
@given(dag=dags(15))
def test_a_match_says_what_was_checked(dag):
    result = search(model_of(dag.steps, dag.outputs, rows="N"), PlantedTarget(capabilities=RESIZING))
    assert (result.verdict, result.checked.calls, len(result.checked.sizes)) == ("match", 2, 5)


def test_sizes_are_listed_as_not_checked_where_each_needs_its_own_conversion():
    result = search(model_of(["n0 = Neg (x)"], ["n0"], rows="N"), PlantedTarget())
    assert (result.verdict, len(result.checked.sizes)) == ("match", 1)
    assert "several sizes" in result.checked.not_checked[0]


def test_a_random_node_that_draws_too_widely_is_at_fault():
    model = model_of(["n0 = RandomNormalLike (x)", "n1 = Add (n0, x)"], ["n1"], rows="N")
    target = PlantedTarget({"n0": "y = Add (t, t)"})
    assert blamed(search(model, target, {"x": noise(1000, WIDTH)})) == [("operator", ["n0"])]
