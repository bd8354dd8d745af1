"""Targets that hold one model, converted by someone else, which can be run and looked into but never cut."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.targets.contract import Failure, FailureMode, Job, Latency, Outcome, Switch, Target
from bisect_tool.targets.twin import twin_job

CANNOT_BE_CUT = Outcome(
    failure=Failure(FailureMode.REFUSED, "slice", "A model that is already converted cannot be cut.")
)


class Sealed:
    reads_inner = True
    switches: Sequence[Switch] = ()

    def __init__(self, model: onnx.ModelProto, runner: Target, translate: Callable[[Job], Job]) -> None:
        """`translate` turns a job on `model`, the original, into the one that `runner` gets."""
        self._model, self._runner, self._translate = model, runner, translate
        self.options: Mapping[str, str] = runner.options
        self.precision = runner.precision

    def convert_ahead(self, job: Job) -> None:
        pass

    def run(self, job: Job) -> Outcome:
        return self._runner.run(self._translate(job)) if job.model is self._model else CANNOT_BE_CUT

    def run_many(self, job: Job, samples: Sequence[Tensors]) -> list[Outcome]:
        return self._runner.run_many(self._translate(job), samples)

    def time(self, job: Job, runs: int) -> Latency | Failure:
        return self._runner.time(self._translate(job), runs)


def converted_file(graph: Graph, runtime: Target, file: Path) -> Sealed:
    return Sealed(graph.model, runtime, lambda job: replace(job, converted=file))


def other_model(graph: Graph, target: Target, other: Graph) -> Sealed:
    def translate(job: Job) -> Job:
        order = {name: position for position, name in enumerate(other.outputs)}
        outputs = sorted(job.outputs, key=lambda spec: order[spec.name])
        feeds = {name: job.feeds[name] for name in other.inputs}
        precision = "fp32" if target.precision == "int8" else target.precision  # It is quantised already.
        job = replace(job, feeds=feeds, outputs=outputs, data_folder=other.data_folder, precision=precision)
        return twin_job(job, other.model)

    return Sealed(graph.model, target, translate)
