"""Targets that stand for a model which the user has converted: a runtime's file, or a twin ONNX model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.targets.contract import UNAVAILABLE, Capability, Failure, Job, Latency, Outcome, Target
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.twin import TwinSlicer, twin_job
from bisect_tool.text import quoted


class GivenModel(Target):
    """Runs the user's form of each job on a converter's runtime."""

    def __init__(self, runtime: Converter, path: Path) -> None:
        self._runtime, self._path = runtime, path
        self.options, self.precision, self.title = runtime.options, runtime.precision, quoted(path.name)
        self.reset, self.patience = runtime.reset, runtime.patience

    @abstractmethod
    def translated(self, job: Job) -> Job | None:
        """None if the user's model has no such part."""

    def run(self, job: Job) -> Outcome:
        return self._runtime.run(own) if (own := self.translated(job)) else Outcome(failure=UNAVAILABLE)

    def run_many(self, job: Job, samples: Sequence[Tensors]) -> list[Outcome]:
        return self._runtime.run_many(self.translated(job) or job, samples)

    def time(self, job: Job, runs: int, seconds: float | None = None) -> Latency | Failure:
        return self._runtime.time(own, runs, seconds) if (own := self.translated(job)) else UNAVAILABLE


class ConvertedFile(GivenModel):
    """`--converted`. It can be run and looked into, but never cut."""

    capabilities = Capability.READS_INNER | Capability.RUNS_AGAIN

    def __init__(self, runtime: Converter, path: Path) -> None:
        super().__init__(runtime, path)
        self.fresh = runtime.fresh or runtime
        self.capabilities |= runtime.capabilities & Capability.RESIZES

    def translated(self, job: Job) -> Job:
        return replace(job, converted=self._path)


class Twin(GivenModel):
    """`--against`. It can be cut wherever its tensors have the original's names."""

    capabilities = Capability.SLICES | Capability.READS_INNER | Capability.RUNS_AGAIN

    def __init__(self, runtime: Converter, path: Path, original: Graph, twin: Graph) -> None:
        super().__init__(runtime, path)
        self._original, self._twin, self._slicer = original, twin, TwinSlicer(twin)
        self.capabilities |= runtime.capabilities & Capability.RESIZES

    def translated(self, job: Job) -> Job | None:
        model = self._twin.model if job.model is self._original.model else self._slicer.slice_like(job)
        if model is None:
            return None
        specs = {spec.name: spec for spec in job.outputs}

        def inputs_of(feeds: Tensors) -> Tensors:
            return {value.name: feeds[value.name] for value in model.graph.input if value.name in feeds}

        own = replace(
            job,
            feeds=inputs_of(job.feeds),
            earlier=[inputs_of(each) for each in job.earlier or ()],
            converted_at=job.converted_at and inputs_of(job.converted_at),
            outputs=[specs[name] for name in dict.fromkeys(value.name for value in model.graph.output)],
            data_folder=self._twin.data_folder,
            precision=self._runtime.widest if self.precision == "int8" else self.precision,  # It is quantised already.
        )
        return twin_job(own, model)
