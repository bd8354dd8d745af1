"""The reference and the target, side by side. This runs in a job's process, which may be on another machine."""

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bisect_tool.evaluate.reading import Reading
from bisect_tool.evaluate.result import Judged, Timing
from bisect_tool.evaluate.setting import Setting
from bisect_tool.executors.file_set import FileSet
from bisect_tool.executors.workers import cached_worker
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure, load_reference
from bisect_tool.targets.contract import LEAST_TIMEOUT, Failure, Job, allowance_for, spec_of
from bisect_tool.text import printable

Batch = Sequence[tuple[int, Tensors]]


@dataclass(frozen=True)
class Plan:
    target: str
    setting: Setting
    model: FileSet
    reading: Reading
    calibration: FileSet | None = None
    method: str | None = None
    keep_float: tuple[str, ...] = ()


@dataclass(frozen=True)
class Opening:
    target: str
    """With its version."""
    failure: str | None
    reference_time: Timing | None = None
    target_time: Timing | None = None
    notes: tuple[str, ...] = ()


class Bench:
    def __init__(self, plan: Plan, cleanup: ExitStack) -> None:
        setting, launched = plan.setting, plan.setting.launched(plan.target, cleanup)
        self.graph = load_graph(plan.model.opened(launched.scratch / "given") / plan.model.names[0])
        calibration = None
        if plan.calibration:
            folder = plan.calibration.opened(launched.scratch / "calibration")
            samples = (_read(folder / name, list(self.graph.inputs)) for name in plan.calibration.names)
            calibration = launched.calibration(samples, plan.method, plan.keep_float)
        self.converter = launched.converter(setting.options, setting.precision, False, calibration=calibration)
        self.reference = load_reference(self.graph.model, self.graph.data_folder)
        self.name = f"{launched.choice.backend.name} {self.converter.version}".removesuffix(" unknown")

    def job(self, feeds: Tensors, expected: Tensors) -> Job:
        graph = self.graph
        specs = [spec_of(name, value) for name, value in expected.items()]
        seconds = LEAST_TIMEOUT + allowance_for(graph.model)
        return Job(graph.model, feeds, specs, data_folder=graph.data_folder, timeout=seconds)


def _read(file: Path, inputs: list[str]) -> Tensors:
    with np.load(file) as saved:
        return {name: saved[name] for name in inputs}


def open_bench(plan: Plan, task: tuple[Tensors, int, int]) -> Opening:
    """Convert the model, and time both sides on one sample while nothing else of ours runs."""
    feeds, warmup, repeats = task
    with cached_worker(plan.setting.session, "bench", partial(Bench, plan)) as bench:
        job = bench.job(feeds, bench.reference(feeds))
        [outcome] = bench.converter.run_many(job, [feeds])
        latency = outcome.failure or bench.converter.time(job, 1 + warmup + repeats)
        if isinstance(latency, Failure):
            return Opening(bench.name, _said(latency))
        marks = [time.perf_counter()]
        reference = load_reference(bench.graph.model, bench.graph.data_folder, threads=1)
        marks.append(time.perf_counter())
        for _ in latency.runs:
            reference(feeds)
            marks.append(time.perf_counter())
        load, *runs = np.diff(marks).tolist()
        times = _timing(load, runs, repeats), _timing(latency.load, latency.runs, repeats)
        return Opening(bench.name, None, *times, outcome.notes)


def _timing(load: float, runs: Sequence[float], repeats: int) -> Timing:
    timed = runs[-repeats:]
    return Timing(load, runs[0], min(timed), statistics.median(timed), statistics.fmean(timed), max(timed))


def judge_batch(plan: Plan, batch: Batch) -> list[Judged | tuple[int, str]]:
    """A sample that the reference refuses gives its index, and why."""
    results: list[Judged | tuple[int, str]] = []
    groups: dict[object, list[tuple[int, Tensors, Tensors]]] = {}
    with cached_worker(plan.setting.session, "bench", partial(Bench, plan)) as bench:
        for index, feeds in batch:
            try:
                expected = bench.reference(feeds)
            except ReferenceFailure as failure:
                results.append((index, str(failure)))
                continue
            shapes = tuple(value.shape for value in (*feeds.values(), *expected.values()))
            groups.setdefault(shapes, []).append((index, feeds, expected))
        for group in groups.values():
            outcomes = bench.converter.run_many(bench.job(*group[0][1:]), [feeds for _, feeds, _ in group])
            results += [
                plan.reading.predicted(index, expected, _said(outcome.failure))
                if outcome.failure
                else plan.reading.judge(index, expected, outcome.values)
                for (index, _, expected), outcome in zip(group, outcomes, strict=True)
            ]
    return results


def _said(failure: Failure) -> str:
    return f"{str(failure).capitalize()}: {printable(' '.join(failure.words.split()), 400)}"
