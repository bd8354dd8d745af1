"""The reference and the target, side by side. This runs in a job's process, which may be on another machine."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bisect_tool.evaluate.outputs import OutputReader
from bisect_tool.evaluate.result import SampleResult, Timing
from bisect_tool.executors.portable import PortableSpec
from bisect_tool.executors.workers import cached_worker
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure, load_reference
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.opening import open_run
from bisect_tool.targets.contract import LEAST_TIMEOUT, Failure, Job, allowance_for, spec_of
from bisect_tool.text import printable

Batch = Sequence[tuple[int, Tensors]]


class Comparison:
    """An open run and its loaded reference, which a process keeps between batches."""

    def __init__(self, portable: PortableSpec, cleanup: ExitStack) -> None:
        launched = portable.launch(cleanup)
        self.run = cleanup.enter_context(open_run(portable.opened(launched.scratch), launched=launched))
        self.reference = load_reference(self.run.graph.model, self.run.graph.data_folder)


def whole_job(run: OpenRun, feeds: Tensors, expected: Tensors) -> Job:
    specs = [spec_of(name, value) for name, value in expected.items()]
    seconds = run.spec.probe_timeout or run.target.patience * (LEAST_TIMEOUT + allowance_for(run.graph.model))
    return Job(run.graph.model, feeds, specs, data_folder=run.graph.data_folder, timeout=seconds)


def convert_and_time(portable: PortableSpec, task: tuple[int, int]) -> dict[str, Any]:
    """Time both sides on the spec's sample, while nothing else of ours runs. Gives fields of an `Evaluation`."""
    warmup, repeats = task
    with cached_worker(portable.session, "comparison", partial(Comparison, portable)) as sides:
        run, feeds = sides.run, sides.run.samples[0].load()
        job = whole_job(run, feeds, sides.reference(feeds))
        [outcome] = run.target.run_many(job, [feeds])
        assert run.converter
        fields = {
            "target": f"{run.converter.backend.name} {run.converter.version}".removesuffix(" unknown"),
            "precision": run.precision,
            "metric": run.criterion.name if run.criterion else "default",
            "tolerance": run.criterion.threshold if run.criterion else run.tolerance.relative,
            "notes": outcome.notes,
        }
        latency = outcome.failure or run.target.time(job, 1 + warmup + repeats)
        if isinstance(latency, Failure):
            return {**fields, "failure": failure_text(latency)}
        marks = [time.perf_counter()]
        reference = load_reference(run.graph.model, run.graph.data_folder, threads=1)
        marks.append(time.perf_counter())
        for _ in latency.runs:
            reference(feeds)
            marks.append(time.perf_counter())
        load, *runs = np.diff(marks).tolist()
        times = _timing(load, runs, repeats), _timing(latency.load, latency.runs, repeats)
        return {**fields, "reference_time": times[0], "target_time": times[1]}


def _timing(load: float, runs: Sequence[float], repeats: int) -> Timing:
    timed = runs[-repeats:]
    return Timing(load, runs[0], min(timed), statistics.median(timed), statistics.fmean(timed), max(timed))


def compare_batch(common: tuple[PortableSpec, OutputReader], batch: Batch) -> list[SampleResult | tuple[int, str]]:
    """A sample that the reference refuses gives its index, and why."""
    portable, reader = common
    results: list[SampleResult | tuple[int, str]] = []
    groups: dict[object, list[tuple[int, Tensors, Tensors]]] = {}
    with cached_worker(portable.session, "comparison", partial(Comparison, portable)) as sides:
        reader = replace(reader, judge=sides.run.judge)
        for index, feeds in batch:
            try:
                expected = sides.reference(feeds)
            except ReferenceFailure as failure:
                results.append((index, str(failure)))
                continue
            shapes = tuple(value.shape for value in (*feeds.values(), *expected.values()))
            groups.setdefault(shapes, []).append((index, feeds, expected))
        for group in groups.values():
            outcomes = sides.run.target.run_many(whole_job(sides.run, *group[0][1:]), [feeds for _, feeds, _ in group])
            results += [
                reader.unanswered(index, expected, failure_text(outcome.failure))
                if outcome.failure
                else reader.compare(index, expected, outcome.values)
                for (index, _, expected), outcome in zip(group, outcomes, strict=True)
            ]
    return results


def failure_text(failure: Failure) -> str:
    return f"{str(failure).capitalize()}: {printable(' '.join(failure.words.split()), 400)}"
