"""Faults planted in random graphs are found, and noise is never blamed on a node."""

import math
from dataclasses import replace

import pytest
from helpers import blamed, noise
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from planted import (
    CAPABILITIES,
    EIGHT_BITS,
    FAINT,
    GROSS,
    ONLY_NEGATIVES,
    PlantedTarget,
    chain,
    dags,
    is_wrong,
    model_of,
    rounding,
    search,
)

from bisect_tool.search.probes.halving import first_bad, minimise
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability, FailureMode

quick = settings(max_examples=15)
SEEING = [name for name in CAPABILITIES if name != "opaque file"]
every_survey = pytest.mark.parametrize("can", [CAPABILITIES[name] for name in SEEING], ids=SEEING)
every_target = pytest.mark.parametrize(
    ("can", "surveys"),
    [
        *((CAPABILITIES[name], True) for name in SEEING),
        *((CAPABILITIES[name], False) for name in ("converter", "twin")),
    ],
    ids=[*SEEING, "converter, bisect", "twin, bisect"],
)


def sites(result):
    return {node for finding in result.findings for site in finding.sites for node in site}


def found(model, target, **settings):
    """The search's result. A fault that cancels out must be a match, and any other must not."""
    result = search(model, target, **settings)
    assert result.verdict == ("diverges" if is_wrong(model, target) else "match")
    assume(result.findings)
    return result


@every_target
@quick
@given(dag=dags(), data=st.data())
def test_a_single_fault_is_found_and_proved(can, surveys, dag, data):
    node = data.draw(st.sampled_from(dag.names))
    result = found(dag.model, PlantedTarget({node: GROSS}, capabilities=can), surveys=surveys)
    assert (blamed(result), result.findings[0].proved) == ([("operator", [node])], True)
    not_run = {each.name for each in result.findings[0].experiments if each.outcome == "not run"}
    assert [name in not_run for name in ("alone", "causes", "repeat")] == [
        each not in can for each in (Capability.SLICES, Capability.CONVERTS, Capability.RUNS_AGAIN)
    ]


@quick
@given(dag=dags(), data=st.data())
def test_a_target_that_can_only_be_run_names_no_culprit(dag, data):
    target = PlantedTarget({data.draw(st.sampled_from(dag.names)): GROSS}, capabilities=CAPABILITIES["opaque file"])
    [finding] = found(dag.model, target).findings
    assert (finding.kind, finding.proved) == ("unexplained", False)


@every_target
@quick
@given(dag=dags(), data=st.data())
def test_a_fault_that_hides_when_watched_is_a_fusion(can, surveys, dag, data):
    assume(dag.private_edges)
    pair = data.draw(st.sampled_from(dag.private_edges))
    result = found(dag.model, PlantedTarget(fusions=[pair], capabilities=can), surveys=surveys)
    assert (blamed(result), result.findings[0].proved) == ([("fusion", list(pair))], True)


@every_target
@quick
@given(dag=dags(), data=st.data())
def test_a_fault_that_heals_is_not_the_cause(can, surveys, dag, data):
    node = data.draw(st.sampled_from(dag.names))
    steps = ["healed = Sin (x)", "relu = Relu (healed)", *(step.replace("(x", "(relu") for step in dag.steps)]
    target = PlantedTarget({"healed": ONLY_NEGATIVES, node: GROSS}, capabilities=can)
    result = found(model_of(steps, dag.outputs), target, surveys=surveys)
    assert blamed(result) == [("operator", [node])]
    if surveys and Capability.SLICES in can:
        assert [finding.nodes for finding in result.harmless] == [("healed",)]


@every_target
@quick
@given(dag=dags(), data=st.data())
def test_all_finds_two_faults(can, surveys, dag, data):
    nodes = data.draw(st.lists(st.sampled_from(dag.names), min_size=2, max_size=2, unique=True))
    assume(all(is_wrong(dag.model, PlantedTarget({node: GROSS})) for node in nodes))
    target = PlantedTarget(dict.fromkeys(nodes, GROSS), capabilities=can)
    result = found(dag.model, target, surveys=surveys, find_all=True)
    assert sites(result) == set(nodes)
    assert all(finding.proved for finding in result.findings)
    [first] = search(dag.model, target, surveys=surveys).findings
    assert first.nodes == (min(nodes, key=dag.names.index),)


@every_survey
@quick
@given(length=st.integers(4, 20), data=st.data())
def test_a_gross_error_at_int8_is_a_fault_and_rounding_is_none(can, length, data):
    node = f"n{data.draw(st.integers(1, length - 1))}"
    noisy = PlantedTarget(everywhere=EIGHT_BITS, capabilities=can, precision="int8")
    assert all(each.kind in ("drift", "precision") for each in search(chain(length), noisy).findings)
    result = search(chain(length), replace(noisy, faults={node: f"n = Neg (t)  {EIGHT_BITS.replace('(t', '(n')}"}))
    assert blamed(result) == [("operator", [node])]


@quick
@given(dag=dags(), data=st.data())
def test_untestable_probes_are_stepped_around(dag, data):
    node = data.draw(st.sampled_from(dag.names))
    inner = [name for name in dag.names if name not in (*dag.outputs, node)]
    assume(inner)
    unexposable = frozenset(data.draw(st.lists(st.sampled_from(inner), min_size=1, max_size=3)))
    result = found(dag.model, PlantedTarget({node: GROSS}, unexposable=unexposable))
    assert blamed(result) == [("operator", [node])]


@pytest.mark.parametrize(
    ("how", "kind"), [(FailureMode.REFUSED, "unsupported"), (FailureMode.CRASHED, "crash"), (FailureMode.HUNG, "crash")]
)
@settings(max_examples=15)
@given(dag=dags(), data=st.data())
def test_a_failure_is_bisected_to_its_node(how, kind, dag, data):
    node = data.draw(st.sampled_from(dag.names))
    inner = [name for name in dag.names if name not in (*dag.outputs, node)]
    unexposable = frozenset(data.draw(st.lists(st.sampled_from(inner), max_size=2)) if inner else ())
    result = search(dag.model, PlantedTarget(failures={node: how}, unexposable=unexposable))
    assert (result.verdict, blamed(result)) == ("fails", [(kind, [node])])


@every_target
@quick
@given(dag=dags(), size=st.sampled_from([1e-7, 1e-5, 3e-4, 9e-4]))
def test_noise_never_yields_a_culprit(can, surveys, dag, size):
    result = search(dag.model, PlantedTarget(everywhere=rounding(size), capabilities=can), surveys=surveys)
    assert {finding.kind for finding in result.findings} <= {"drift", "unexplained"}


@every_survey
def test_noise_that_adds_up_is_drift(can):
    result = search(chain(120), PlantedTarget(everywhere=rounding(4e-4), capabilities=can))
    [finding] = result.findings
    assert (finding.kind, finding.proved) == ("drift", True)
    assert {each.op_type for each in finding.contributors} == {"MatMul", "Neg"}


@every_survey
def test_one_faint_fault_repeated_is_no_drift(can):
    negations = [f"n{index}" for index in range(1, 40, 2)]
    [finding] = search(
        chain(40), PlantedTarget(dict.fromkeys(negations, FAINT), everywhere=rounding(1e-7), capabilities=can)
    ).findings
    assert (finding.kind, finding.proved) == ("operator", True)
    assert [site[0] for site in finding.sites] == negations


@every_target
def test_a_real_fault_behind_a_tie_comes_first(can, surveys):
    steps = ["n0 = Abs (x)", "floor = Floor (n0)", "late = Neg (floor)", "out = Neg (late)"]
    feeds = {"x": noise(8, 6).round()}
    tie_alone = search(
        model_of(steps, ["out"]), PlantedTarget(everywhere=rounding(1e-6), capabilities=can), feeds, surveys=surveys
    )
    assert blamed(tie_alone) == [("tie", ["floor"])]
    target = PlantedTarget({"late": GROSS}, everywhere=rounding(1e-6), capabilities=can)
    assert blamed(search(model_of(steps, ["out"]), target, feeds, surveys=surveys)) == [("operator", ["late"])]


@every_target
def test_a_step_that_chooses_wrongly_is_no_tie(can, surveys):
    model = model_of(["n0 = Abs (x)", "floor = Floor (n0)", "out = Neg (floor)"], ["out"])
    target = PlantedTarget({"floor": "c = Constant <value_float=1.0> ()  y = Add (t, c)"}, capabilities=can)
    assert blamed(search(model, target, surveys=surveys)) == [("operator", ["floor"])]


def test_conversions_for_a_hidden_fault_grow_as_log_n():
    used = {}
    for length in (32, 1024):
        pair = (f"n{length // 3 * 2}", f"n{length // 3 * 2 + 1}")
        result = search(chain(length), PlantedTarget(fusions=[pair]))
        assert blamed(result) == [("fusion", list(pair))]
        used[length] = result.stats.conversions
    assert used[1024] - used[32] <= math.log2(1024 / 32) + 2


def test_an_operator_fault_takes_two_whole_conversions():
    assert search(chain(200), PlantedTarget({"n77": GROSS})).stats.whole_conversions == 2


@given(size=st.integers(1, 500), data=st.data())
def test_first_bad_brackets_the_change(size, data):
    change = data.draw(st.integers(1, size))
    untestable = data.draw(st.sets(st.integers(1, size), max_size=8))
    asked = []

    def ask(position, *_):
        asked.append(position)
        return Answer.UNTESTABLE if position in untestable else Answer.BAD if position >= change else Answer.GOOD

    good, bad = first_bad(0, size, ask)
    assert good < change <= bad
    assert untestable.issuperset(range(good + 1, bad))
    assert len(asked) == len(set(asked)) <= 2 * math.log2(size) + 2 * len(untestable) + 1


@given(size=st.integers(1, 40), data=st.data())
def test_minimise_keeps_exactly_what_is_needed(size, data):
    needed = data.draw(st.sets(st.integers(0, size - 1), min_size=1, max_size=8))
    assert minimise(range(size), needed.issubset) == sorted(needed)


@pytest.mark.parametrize("can", [CAPABILITIES["converted file"], CAPABILITIES["dumps"]], ids=["file", "dumps"])
@quick
@given(length=st.integers(6, 20), data=st.data())
def test_a_misread_tensor_is_not_blamed(can, length, data):
    misread, fault = data.draw(st.lists(st.integers(0, length - 2), min_size=2, max_size=2, unique=True))
    assume(abs(misread - fault) > 1)
    target = PlantedTarget({f"n{fault}": GROSS}, misread={f"n{misread}"}, capabilities=can)
    assert blamed(search(chain(length), target, find_all=True)) == [("operator", [f"n{fault}"])]
