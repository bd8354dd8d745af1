"""Spare workers, and conversions that are shared, on real converters."""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import blamed, build, diagnose, noise, until
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bisect_tool.reference.interrupt import limited_by
from bisect_tool.search.probes.journal import Journal, OutOfTime
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.contract import Job, Loading, spec_of
from bisect_tool.targets.launch import launch
from bisect_tool.targets.worker.serve import append, read_sample

X = noise(4, 6)


def job_of(operator, x=X):
    return Job(build(f"g (float[4,6] x) => (float[4,6] y) {{ y = {operator} (x) }}"), {"x": x}, [spec_of("y", x)])


@pytest.mark.parametrize("target", ["mnn", "ncnn", "openvino", "tflite"])
def test_jobs_that_overlap_get_their_own_answers(target, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    cases = [
        (name, right, noise(4, 6, seed=seed))
        for seed in range(4)
        for name, right in (("Neg", np.negative), ("Abs", abs))
    ]
    before = psutil.Process().children()
    with launch(target) as launched:
        converter = launched.converter({}, "fp32", cache=False)
        converter.pool.allow_spares(memory=10**9, weights=0)
        tasks = [Deferred(lambda job=job_of(name, x): converter.run(job)) for name, _, x in cases]  # noqa: B008
        for task in tasks:
            converter.background.start(task)
        for task, (_, right, x) in zip(tasks, cases, strict=True):
            assert np.array_equal(task.result().values["y"], right(x))
        assert sum(task.result().conversions for task in tasks) == 2
        assert len(psutil.Process().children()) == len(before) + 2
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("cores", "memory", "weights", "spare"),
    [(1, 10**10, 0, 0), (64, 10**10, 0, 3), (64, 4 * 10**8, 0, 0), (64, 10**10, 10**8, 2)],
)
def test_spare_workers_keep_to_the_cores_and_the_memory(cores, memory, weights, spare, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    with launch("mnn") as launched:
        converter = launched.converter({}, "fp32")
        converter.pool.allow_spares(memory, weights)
        assert converter.spare_workers == spare


@pytest.mark.skipif(sys.platform != "linux", reason="only a forked worker keeps a model")
@pytest.mark.parametrize("target", ["mnn", "ncnn", "openvino", "tflite"])
def test_a_kept_model_serves_only_the_same_model_and_may_die(target):
    def holders():
        return [each for each in psutil.Process().children(recursive=True) if each.ppid() != os.getpid()]

    def is_right(job, loading, right):
        outcome = converter.run(replace(job, loading=loading))
        until(lambda: len([each for each in holders() if each.status() != "zombie"]) == 1)
        return np.array_equal(outcome.values["y"], right(job.feeds["x"]))

    with launch(target) as launched:
        converter = launched.converter({}, "fp32", cache=False)
        converter.pool.allow_spares(memory=10**9, weights=0)
        assert is_right(job_of("Neg"), Loading.KEPT, np.negative)
        [first] = [each for each in holders() if each.status() != "zombie"]
        assert is_right(job_of("Abs"), Loading.OWN, abs)
        assert is_right(job_of("Neg", X + 1), Loading.SHARED, np.negative) and first.status() != "zombie"
        first.kill()
        assert is_right(job_of("Neg", X + 2), Loading.SHARED, np.negative)
        assert is_right(job_of("Abs", X + 3), Loading.SHARED, abs)


@given(st.lists(arrays(st.sampled_from(["f4", "f2", "i8", "u1", "?"]), array_shapes(min_dims=0, min_side=0))))
def test_inputs_reach_the_worker_as_they_are(values):
    with Path("feeds").open("wb") as file:
        places = {str(at): append(file, value.T) for at, value in enumerate(values)}
    read = read_sample({"folder": ".", "feeds": "feeds"}, json.loads(json.dumps(places)))
    for value, again in zip(values, read.values(), strict=True):
        np.testing.assert_array_equal(again, value.T, strict=True)


def test_ncnn_names_the_outputs_behind_a_layer_that_it_lacks():
    model = build(
        "g (float[4,6] x, float[4,6] z) => (float[4,6] a, float[4,6] b) { a = Neg (x) h = Hardmax (z) b = Abs (h) }"
    )
    with launch("ncnn") as launched:
        job = Job(model, {"x": X, "z": X}, [spec_of("a", X), spec_of("b", X)])
        assert launched.converter({}, "fp32").run(job).failure.suspects == ("b",)


def test_a_setting_of_the_runtime_needs_no_new_conversion():
    with launch("mnn") as launched:
        converter, job = launched.converter({}, "fp32", cache=False), job_of("Neg")
        tries = ({}, {"winograd": "false"}, {"useGeluApproximation": "0"})
        assert [converter.run(replace(job, options=each)).conversions for each in tries] == [1, 0, 1]


def test_a_conversion_that_was_cut_short_is_no_hang_when_there_is_more_time():
    with launch("ncnn") as launched:
        converter, job = launched.converter({}, "fp32", cache=False), job_of("Neg")
        assert not converter.convert_ahead(replace(job, timeout=0.001))
        assert converter.run(job).failure is None


def test_the_deadline_ends_a_script():
    with launch("mnn") as launched:
        (script := launched.scratch / "slow.py").write_text("import time; time.sleep(60)")
        with limited_by(Journal(deadline=time.monotonic() + 0.5).check_clock), pytest.raises(OutOfTime):
            launched.worker(print).run_script(script, 30)


def test_a_part_that_only_the_runtime_refuses_is_clear_of_a_converters_crash():
    """pnnx crashes on Max with -inf, and ncnn has no layer for what comes before it."""
    steps = "  ".join(f"a{n + 1} = {'Neg' if n else 'Hardmax'} (a{n})" for n in range(30))
    text = f"g (float[1,6] a0) => (float[1,6] y) {{ {steps}  m = Max (low, a30)  y = Neg (m) }}"
    result = diagnose(build(text, low=np.float32(-np.inf)), "ncnn")
    assert blamed(result) == [("crash", ["m"])]
    assert "untestable" not in [step.answer for step in result.steps if step.phase == "bisect"]
