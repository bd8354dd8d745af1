"""What only saves time changes no answer."""

import tempfile
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from helpers import blamed, noise
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import GROSS, WIDTH, PlantedTarget, chain, dags, search

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.reference.interrupt import check_limits
from bisect_tool.reference.runtime import Reference
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.survey.inner_tensors import best_survey
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.targets.contract import FailureMode

LONG = 400


@dataclass
class ManyWorkers(PlantedTarget):
    @property
    def spare_workers(self):
        return 3


@settings(max_examples=20)
@given(dag=dags(), data=st.data(), surveys=st.booleans(), kind=st.sampled_from(["faults", "failures"]))
def test_spare_workers_change_no_step(dag, data, surveys, kind):
    nodes = data.draw(st.lists(st.sampled_from(dag.names), min_size=1, max_size=2))
    planted = {kind: dict.fromkeys(nodes, GROSS if kind == "faults" else FailureMode.REFUSED)}
    one, many = (search(dag.model, each(**planted), surveys=surveys) for each in (PlantedTarget, ManyWorkers))
    ManyWorkers.background.wait()
    assert many.findings == one.findings
    assert [(step.text, step.answer) for step in many.steps] == [(step.text, step.answer) for step in one.steps]


@settings(max_examples=8)
@given(place=st.integers(0, LONG - 2))
def test_a_long_model_is_bisected_mostly_in_windows(place):
    pair = [f"n{place}", f"n{place + 1}"]
    result = search(chain(LONG), PlantedTarget(fusions=[pair]), surveys=False)
    assert (blamed(result), result.findings[0].proved) == ([("fusion", pair)], True)
    assert result.stats.whole_conversions <= 5  # The model on its own, its first half, and both sides of the cut.


@settings(max_examples=8)
@given(place=st.integers(0, LONG - 1))
def test_a_refused_operator_is_found_with_no_bisection(place):
    model = chain(LONG, ["Sin ({})" if at == place else ("Neg ({})", "Abs ({})")[at % 2] for at in range(LONG)])
    result = search(model, PlantedTarget(failures={f"n{place}": FailureMode.CRASHED}))
    assert (blamed(result), result.findings[0].proved) == ([("crash", [f"n{place}"])], True)
    assert "bisect" not in [step.phase for step in result.steps]


@settings(max_examples=12)
@given(place=st.integers(0, 59), hinted=st.integers(0, 59))
def test_an_error_that_names_an_innocent_node_misleads_nobody(place, hinted):
    @dataclass
    class NamesOneNode(PlantedTarget):
        def run(self, job):
            outcome = super().run(job)
            return replace(outcome, failure=outcome.failure and replace(outcome.failure, raised_in=("build_sin_op",)))

    model = chain(60, ["Sin ({})" if at == hinted else "Neg ({})" for at in range(60)])
    result = search(model, NamesOneNode(failures={f"n{place}": FailureMode.REFUSED}))
    assert (blamed(result), result.findings[0].proved) == ([("unsupported", [f"n{place}"])], True)


@settings(max_examples=10)
@given(refused=st.sets(st.sampled_from(["n3", "n5", "n7", "n9", "n11"]), min_size=1, max_size=2))
def test_a_site_that_is_refused_alone_hides_no_other_site(refused):
    @dataclass
    class RefusesSomeAlone(PlantedTarget):
        def run(self, job):
            self.failures = {} if starts_at_the_input(job) else dict.fromkeys(refused, FailureMode.REFUSED)
            return super().run(job)

    sites = [f"n{at}" for at in range(1, 12, 2)]
    result = search(chain(12), RefusesSomeAlone(dict.fromkeys(sites, GROSS)), surveys=False)
    first = result.findings[0]
    assert [node for site in first.sites for node in site] == [n for n in sites if n not in refused]
    assert any(step.text.endswith(f"; {len(refused)} could not be tried") for step in result.steps)


def starts_at_the_input(job):
    return "x" in job.feeds


def test_a_fault_that_no_window_shows_is_still_found():
    target = PlantedTarget({"n300": GROSS}, when=starts_at_the_input)
    steps = [step.text for step in search(chain(LONG), target, surveys=False).steps if step.phase == "bisect"]
    assert steps[1].startswith("nodes ")
    assert {text.rpartition("the first ")[2][:3] for text in steps} >= {"300", "301"}


def test_a_fault_that_only_windows_show_is_not_blamed():
    @dataclass
    class WrongInWindows(PlantedTarget):
        def run(self, job):
            wrong = ["n350"] if starts_at_the_input(job) or len(job.model.graph.node) < 9 else ["n230", "n350"]
            self.faults = dict.fromkeys(wrong, GROSS)
            return super().run(job)

    assert blamed(search(chain(LONG), WrongInWindows(), surveys=False)) == [("operator", ["n350"])]


@settings(max_examples=25)
@given(dag=dags(), data=st.data())
def test_a_replay_with_fewer_tensors_equals_a_new_one(dag, data):
    some = st.lists(st.sampled_from(dag.names), min_size=1, max_size=4)
    with tempfile.TemporaryDirectory() as scratch:
        reference = Reference(Graph(dag.model), {"x": noise(8, WIDTH)}, Path(scratch), 2**28)
        prober = Prober(reference, PlantedTarget(dict.fromkeys(data.draw(some), GROSS)), Tolerance.of("fp32"))
        round_ = Round(prober, frozenset(prober.graph.operators), prober.baseline())
        fewer = Replay(round_, best_survey(round_)).without(data.draw(some)).without(data.draw(some))
        assert list(fewer.own.items()) == list(Replay(round_, fewer.survey).own.items())


def test_work_is_done_once_and_an_error_reaches_whoever_needs_it():
    background, calls = Background(), []
    sound, faulty = Deferred(lambda: calls.append(1) or 7), Deferred(lambda: 1 / 0)
    for task in (sound, sound, faulty):
        background.start(task)
    assert (sound.result(), sound.result(), calls) == (7, 7, [1])
    background.wait()
    with pytest.raises(ZeroDivisionError):
        faulty.result()


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_abandoned_work_ends(ending):
    def endless():
        while not threading.Event().wait(0.01):
            check_limits()

    background, task = Background(), Deferred(endless)
    background.start(task)
    assert background.running == [task]
    background.cancel(task) if ending == "cancel" else background.close()
    background.wait()
    assert (background.running, task.is_done) == ([], False)


class CrashesLaterAlone(PlantedTarget):
    """Its converter dies on the whole model, and its runtime on the node alone."""

    def run(self, job):
        outcome = super().run(job)
        is_alone = outcome.failure and len(job.model.graph.node) == 1
        return replace(outcome, failure=replace(outcome.failure, stage="run")) if is_alone else outcome


def test_a_crash_in_the_converter_and_then_in_the_runtime_is_put_down_to_neither():
    [finding] = search(chain(6), CrashesLaterAlone(failures={"n3": FailureMode.CRASHED})).findings
    said = " ".join([finding.summary, *(each.text for each in finding.experiments)])
    assert (finding.summary.startswith("The target crashes on"), "different steps" in said) == (True, True)
    assert not any(step in said for step in ("converter", "runtime"))
