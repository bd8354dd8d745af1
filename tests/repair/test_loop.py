"""The repair loop, on a target with planted faults."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnx
import pytest
from helpers import build, noise, save
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import CAPABILITIES, GROSS, ONLY_NEGATIVES, plant

from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.repair import loop
from bisect_tool.repair.task import Options, Task
from bisect_tool.report.wording import finding_of
from bisect_tool.runs.opening import open_run
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability, Failure, FailureMode, Outcome, Switch, Target

SHIPS = Options(ships=True, fixes_dims=True)
X = {"x": noise(4, 6)}


@dataclass(eq=False)
class WrongOperators(Target):
    wrong: dict = field(default_factory=dict)
    """By operator, the formula of its fault."""
    refused: tuple = ()
    when: Callable = lambda target, job: True
    switches: tuple = ()
    capabilities = CAPABILITIES["converter"] | Capability.RESIZES

    def run(self, job):
        model, shows = onnx.ModelProto(), self.when(self, job)
        model.CopyFrom(job.model)
        for node in list(model.graph.node) if shows else ():
            if node.op_type in self.refused:
                return Outcome(failure=Failure(FailureMode.REFUSED, "convert", f"no kernel for {node.op_type}"))
            if node.op_type in self.wrong:
                plant(model.graph, node, self.wrong[node.op_type])
        try:
            return Outcome(run_reference(model, job.feeds), conversions=1)
        except ReferenceFailure as failure:
            return Outcome(failure=Failure(FailureMode.REFUSED, "run", str(failure)))


def model_of(steps, rows=4, **weights):
    return build(f"g (float[{rows},6] x) => (float[{rows},6] y) {{ {steps} }}", 18, **weights)


def repaired(model, target, options=SHIPS, inputs=X, last_check=lambda variant: None, **spec):
    with open_run(RunSpec.of(model=save(model), target="onnxruntime", inputs=inputs, **spec)) as run:
        run.target = target
        return loop.repair(Task.of(run, options, finding_of), last_check)


def operators(done):
    return [node.op_type for node in done.variant.graph.operators]


def kinds(done):
    return [each.kind for each in done.variant.changes]


def at_other_sizes(target, job):
    return job.converted_at is not None


def test_a_file_that_is_rejected_is_then_cured():
    rare, checked = {"x": np.where(np.eye(4, 6), 0.123456, noise(4, 6)).astype(np.float32)}, []

    def last_check(variant):
        checked.append([node.op_type for node in variant.graph.operators])
        return Sample("rare", rare.copy) if "Softsign" in checked[-1] else None

    target = WrongOperators(
        {"Softsign": GROSS}, when=lambda _, job: any(rare["x"][0, 0] in x for x in job.feeds.values())
    )
    done = repaired(model_of("s = Softsign (x)  y = Neg (s)"), target, last_check=last_check)
    assert (done.obstacle, len(checked), "Softsign" in checked[0], "Softsign" in operators(done)) == (
        None,
        2,
        True,
        False,
    )


def test_a_fault_that_the_sample_hides_is_cured():
    done = repaired(
        model_of("y = Softsign (x)"), WrongOperators({"Softsign": ONLY_NEGATIVES}), inputs={"x": abs(X["x"])}
    )
    assert (done.obstacle, kinds(done), "Softsign" in operators(done)) == (None, ["rewrite"], False)


def test_it_narrows_where_nothing_wider_helps():
    model, target = model_of("y = Sin (x)", "N"), WrongOperators({"Sin": GROSS}, when=at_other_sizes)
    done = repaired(model, target)
    assert (done.obstacle, kinds(done), done.variant.interface.sizes) == (None, ["narrowing"], {"x": (4, 6)})
    assert "Sin 'y'" in done.variant.changes[0].reason
    assert repaired(model, target, Options(ships=True)).obstacle


def test_it_does_not_narrow_where_a_rewrite_or_a_setting_helps():
    done = repaired(model_of("y = Softsign (x)", "N"), WrongOperators({"Softsign": GROSS}, when=at_other_sizes))
    assert (done.obstacle, kinds(done)) == (None, ["rewrite"])
    target = WrongOperators(
        refused=("Sin",),
        when=lambda target, job: at_other_sizes(target, job) and not target.options,
        switches=(Switch("delegate", ("none",), "runs it plainly"),),
    )
    done = repaired(model_of("y = Sin (x)", "N"), target)
    assert (done.obstacle, kinds(done), target.options) == (None, ["setting"], {})


def test_a_size_that_is_too_small_is_ruled_out_and_the_dim_stays_free():
    def is_short_and_whole(_, job):
        return len(job.model.graph.node) > 1 and any(len(x) < 2 for x in job.feeds.values())

    model = build("g (float[N] x) => (float[N] y) { s = Sin (x)  y = Cos (s) }")
    done = repaired(model, WrongOperators(refused=("Sin",), when=is_short_and_whole), inputs={"x": noise(6)})
    assert (done.obstacle, kinds(done), done.variant.interface.least) == (None, ["limit"], {("x", 0): 2})
    assert min(len(each.load()["x"]) for each in done.variant.sought.inputs) == 2


def test_a_bound_on_values_never_hides_a_size_that_fails():
    model = build(
        "g (float[1,N] x, int64[1] length) => (float[1,N] y, int64[1] n) { s = Sin (x)  y = Cos (s)  n = Neg (length) }"
    )
    target = WrongOperators(
        refused=("Sin",), when=lambda _, job: len(job.model.graph.node) > 1 and job.feeds.get("x", X["x"]).shape[-1] > 6
    )
    done = repaired(model, target, inputs={"x": noise(1, 6), "length": np.array([6])})
    assert (done.obstacle, kinds(done)) == (None, ["narrowing"])


def test_it_does_not_narrow_where_that_is_no_help():
    done = repaired(model_of("y = Sin (x)", "N"), WrongOperators(refused=("Sin",)))
    assert (kinds(done), done.obstacle.nodes) == ([], ("y",))
    assert "no kernel for Sin" in done.obstacle.text


def test_a_cure_that_does_not_help_is_not_kept():
    """Each rewrite of a Softsign has a Div, which is wrong too."""
    model = model_of("s = Softsign (x)  y = Neg (s)")
    done = repaired(model, WrongOperators({"Softsign": GROSS, "Div": GROSS}))
    assert (done.obstacle.nodes, done.variant.changes, done.variant.graph.model) == (("s",), (), model)
    assert any(each.outcome == "still wrong" for each in done.obstacle.attempts)


def test_the_nodes_of_a_cure_are_cured_in_turn_and_spoken_of_as_the_users():
    done = repaired(model_of("m = Mish (x)  y = Neg (m)"), WrongOperators(refused=("Mish", "Softplus")))
    assert done.obstacle is None
    assert {done.variant.origins[node.proto].label for node in done.variant.graph.operators} == {"m", "y"}
    assert [("'m'" in each.reason, "m_" in each.text + each.reason) for each in done.variant.changes] == [(True, False)]


def test_a_clock_that_runs_ten_times_as_fast_changes_nothing(monkeypatch):
    model = model_of("s = Softsign (x)  y = Sin (s)", "N")
    target = WrongOperators({"Sin": GROSS, "Softsign": GROSS}, when=at_other_sizes)
    usual, real = repaired(model, target, timeout=3000), time.monotonic
    start = real()
    monkeypatch.setattr(time, "monotonic", lambda: start + (real() - start) * 10)
    fast = repaired(model, target, timeout=3000)
    assert (usual.obstacle, fast.obstacle, kinds(usual)) == (None, None, ["narrowing"])
    assert (fast.variant.graph.model, fast.variant.changes) == (usual.variant.graph.model, usual.variant.changes)


def test_the_clock_ends_it_and_narrows_nothing(monkeypatch):
    def slow_at_other_sizes(target, job):
        if shows := at_other_sizes(target, job):
            monkeypatch.setattr(time, "monotonic", lambda: 1e12)
        return shows

    done = repaired(model_of("y = Sin (x)", "N"), WrongOperators({"Sin": GROSS}, when=slow_at_other_sizes), timeout=600)
    assert (done.obstacle.text, kinds(done)) == (loop.OUT_OF_TIME, [])


def test_the_budget_is_in_conversions(monkeypatch):
    monkeypatch.setattr(loop, "MOST_REPAIR_CONVERSIONS", 1)
    done = repaired(model_of("m = Mish (x)  y = Neg (m)"), WrongOperators(refused=("Mish", "Softplus")))
    assert "No cure was found in 1 conversion" in done.obstacle.text


@pytest.mark.parametrize(
    ("steps", "is_tail"),
    [
        ("m = MatMul (x, w)  y = Sin (m)", True),
        ("s = Sin (x)  y = MatMul (s, w)", False),
        ("n = Neg (x)  s = Sin (n)  a = Abs (s)  y = Neg (a)", False),
    ],
    ids=["the last step", "before the first layer", "a stump"],
)
def test_cut_tail_is_advised_only_where_it_ships(steps, is_tail):
    model, target = model_of(steps, w=noise(6, 6)), WrongOperators(refused=("Sin",))
    cut = repaired(model, target, Options(ships=True, cuts_tail=True))
    assert ("--cut-tail" in repaired(model, target).obstacle.text, cut.obstacle is None) == (is_tail, is_tail)
    if is_tail:
        whole = run_reference(cut.variant.task.tail, run_reference(cut.variant.graph.model, X))
        np.testing.assert_array_equal(whole["y"], run_reference(model, X)["y"])


CURABLE = ["Softsign", "HardSwish", "Mish", "Elu", "Neg", "Tanh"]


@settings(max_examples=8)
@given(chain=st.lists(st.sampled_from(CURABLE), min_size=1, max_size=5), wrong=st.sets(st.sampled_from(CURABLE[:4])))
def test_whatever_is_planted_the_result_is_right_and_the_task_unchanged(chain, wrong):
    names = ["x", *(f"t{at}" for at in range(len(chain) - 1)), "y"]
    model = model_of("  ".join(f"{y} = {op} ({x})" for op, x, y in zip(chain, names, names[1:], strict=False)))
    done = repaired(model, WrongOperators(dict.fromkeys(wrong, GROSS)))
    assert (done.obstacle, done.variant.task.graph.model) == (None, model)
    assert wrong.isdisjoint(operators(done)) and len(done.variant.changes) <= len(wrong)
    fresh = {"x": noise(4, 6, seed=9, scale=5)}
    np.testing.assert_allclose(
        run_reference(done.variant.graph.model, fresh)["y"], run_reference(model, fresh)["y"], atol=1e-5
    )
