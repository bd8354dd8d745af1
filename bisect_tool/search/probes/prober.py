"""A graph, its reference values and a target: everything that an experiment needs."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import SetupError
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import Shape, declared_shape
from bisect_tool.graph.slicing import Slice, Tensors, cut, expose
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.inputs.sizes import shapes_of
from bisect_tool.inputs.specs import InputSpec
from bisect_tool.inputs.values import rolled
from bisect_tool.reference.interrupt import holding
from bisect_tool.reference.runtime import Reference, ReferenceFailure, layered, run_reference
from bisect_tool.search.probes.journal import Journal, OutOfTime
from bisect_tool.search.probes.probe import Probe
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.targets.contract import (
    LEAST_TIMEOUT,
    UNAVAILABLE,
    Capability,
    Failure,
    FailureMode,
    Job,
    Loading,
    Outcome,
    Target,
    allowance_for,
    spec_of,
)
from bisect_tool.text import listed, quoted
from bisect_tool.thresholds import GROSS_TOLERANCES, HURRIED_MARGIN, HURRIED_SECONDS, MOST_GROSS, ROUNDING


@dataclass(eq=False)
class Prober:
    """Makes probes: runs parts and variants of one graph on one target, as far as its capabilities go."""

    reference: Reference
    target: Target
    tolerance: Tolerance
    journal: Journal = field(default_factory=Journal)
    probe_timeout: float | None = None
    untouched: bool = True
    """Whether the graph is a model as the user has it, and not a body that we opened."""
    dynamic_shapes: Mapping[str, Shape] | None = None
    """Set once a fault is shown to need dynamic dims. Otherwise slices have fixed ones."""
    hurried: bool = False
    """While hunting a hang, every bad probe costs a whole timeout, so that follows what good probes take."""
    witnesses: Mapping[str, Callable[[], Target]] = field(default_factory=dict)
    """Other runtimes by name, each started when it is called."""
    converted_at: Reference | None = None
    """The sample that the converter sees, where that has other sizes than the one that is run."""
    earlier: Reference | None = None
    """The sample that each loaded model is called on first."""
    _sizes: frozenset[str] = field(default=frozenset(), init=False)
    _slowest: float = field(default=0.0, init=False)
    _probes: dict[Any, Probe] = field(default_factory=dict, init=False)
    _baseline: Probe | None = field(default=None, init=False)
    _baseline_lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def graph(self) -> Graph:
        return self.reference.graph

    @property
    def values(self) -> Tensors:
        return self.reference.values

    @property
    def gross(self) -> float:
        return min(self.tolerance.relative * GROSS_TOLERANCES, max(self.tolerance.relative, MOST_GROSS))

    @property
    def rounding(self) -> float:
        return ROUNDING[self.target.precision]

    @property
    def has_failed(self) -> bool:
        """Whether the baseline has run, and gave no outputs."""
        return bool(self._baseline and self._baseline.failure)

    @cached_property
    def second_call(self) -> "Prober":
        """The same after a call on other values."""
        return replace(self, earlier=self.reference.on(rolled(self.graph, self.reference.feeds)))

    def start_calls(self) -> None:
        """Start on the first and the second call, where those can go on while the reference works."""
        background = self.target.background

        def start_second() -> bool:
            if self.target.spare_workers:
                background.start(Deferred(lambda: second.baseline(work_ahead=False)))
            return True

        if self.target.works_beside and self.target.precision != "int8":  # A quantiser works in this process.
            second = self.second_call
            background.start(Deferred(lambda: self.baseline(False, start_second)))

    def convert_beside(self, model: onnx.ModelProto, feeds: Tensors) -> None:
        """Start on a conversion that is likely to be needed, if there is a spare worker."""
        job = self.bounded(Job(model, feeds, ()))
        if self.target.spare_workers:
            self.target.background.start(Deferred(lambda: self.target.convert_ahead(job)))

    def assume(self, failure: Failure) -> None:
        """Take this for the baseline's outcome, with no conversion."""
        graph, reference = self.graph, self.reference
        probe = Probe(
            graph.operators, graph.model, reference.feeds, reference.outputs, Outcome(failure=failure), self.tolerance
        )
        self._baseline = self._baseline or probe

    def around(self, graph: Graph, feeds: Tensors, tolerance: Tolerance) -> "Prober":
        reference = Reference(graph, feeds, self.reference.scratch, self.reference.memory // 2)
        return replace(
            self, reference=reference, tolerance=tolerance, untouched=False, dynamic_shapes=None, converted_at=None
        )

    def on(self, target: Target) -> "Prober":
        return replace(self, target=target, dynamic_shapes=None)

    def on_sample(self, feeds: Tensors) -> "Prober":
        """The same converted model on other inputs. It is converted again only if it cannot take their sizes."""
        first = self.converted_at or self.reference
        resized = self.can(Capability.RESIZES) and shapes_of(feeds) != shapes_of(first.feeds)
        return replace(
            self, reference=self.reference.on(feeds), converted_at=first if resized else None, dynamic_shapes=None
        )

    def prepare_slices(self) -> None:
        """Run every node in the reference. With two sizes, slices leave free what differs between them."""
        self.journal.doing("Running every node in the reference")
        values = self.values
        if self.converted_at:
            first = self.converted_at.values
            both = [name for name in values if name in first and values[name].ndim == first[name].ndim]
            self._sizes = frozenset(
                n for n in both if n in self.graph.static and not np.array_equal(first[n], values[n])
            )
            self.dynamic_shapes = {
                name: tuple(
                    a if a == b else f"size_{a}_{b}" for a, b in zip(first[name].shape, values[name].shape, strict=True)
                )
                for name in both
            }

    def first_feeds(self, model: onnx.ModelProto, feeds: Tensors) -> Tensors | None:
        """What this model is converted at, unless it is a variant with fixed shapes."""
        first = _feeds_from(self.converted_at, feeds)
        declared = (
            InputSpec(v.name, feeds[v.name].dtype, declared_shape(v)) for v in model.graph.input if v.name in feeds
        )
        return first if first and all(spec.accepts_shape(first[spec.name].shape) for spec in declared) else None

    def can(self, capability: Capability) -> bool:
        return capability in self.target.capabilities

    def can_run_alone(self, nodes: Collection[Node]) -> bool:
        """A twin has only some of the original's slices."""
        failure = None if self.can(Capability.CONVERTS) else self.alone(nodes).failure
        return not (failure and failure.is_unavailable)

    def baseline(self, work_ahead: bool = True, once_converted: Callable[[], bool] = lambda: False) -> Probe:
        """The user's model as it is. The reference works meanwhile, and may `work_ahead` on inner tensors.

        `once_converted` may start other work, and says whether it has. That then gets the reference's core.
        """
        with holding(self._baseline_lock):
            if self._baseline is None:
                self._baseline = self._run_baseline(
                    work_ahead and not (self.converted_at or self.earlier), once_converted
                )
                return self._baseline
        return replace(self._baseline, tolerance=self.tolerance)

    def _run_baseline(self, work_ahead: bool, once_converted: Callable[[], bool]) -> Probe:
        graph, feeds = self.graph, self.reference.feeds
        finished, helper = threading.Event(), Background()
        try:
            helper.start(Deferred(lambda: self.reference.work_ahead(until=lambda: finished.is_set() or not work_ahead)))
            if self.target.convert_ahead(self.bounded(Job(graph.model, feeds, ()))) and once_converted():
                finished.set()
            expected = self.reference.outputs
            if unreadable := listed(quoted(name) for name in graph.outputs if name not in expected):
                raise SetupError(f"Only tensors of numbers can be compared, and {unreadable} is none.")
            loading = Loading.OWN if self.converted_at else Loading.KEPT
            outcome = self.run(replace(self._job(graph.model, feeds, expected), loading=loading))
            finished.set()
            helper.wait()
        finally:
            finished.set()
            helper.close()
        return Probe(graph.operators, graph.model, feeds, self.reference.outputs, outcome, self.tolerance)

    def whole_job(self) -> Job:
        return self.bounded(self._job(self.graph.model, self.reference.feeds, self.reference.outputs))

    def whole_model_on(self, feeds: Tensors) -> Probe:
        """The target on its own `feeds`, set against the reference on its."""
        graph, expected = self.graph, self.reference.outputs
        outcome = self.run(self._job(graph.model, feeds, expected))
        return Probe(graph.operators, graph.model, self.reference.feeds, expected, outcome, self.tolerance)

    def probe(self, nodes: Collection[Node], outputs: Sequence[str]) -> Probe:
        """`nodes` alone, on the reference's values."""
        outputs = [name for name in dict.fromkeys(outputs) if name in self.values]
        key = (frozenset(nodes), frozenset(outputs), self.dynamic_shapes is None, self.hurried)
        if key not in self._probes:
            if len(self._probes) > 64:  # Each holds a model and its outputs.
                del self._probes[next(iter(self._probes))]
            for large in [each for each in self._probes if len(each[0]) > 64][:-2]:
                del self._probes[large]
            part = cut(self.graph, nodes, outputs, self.values, self.dynamic_shapes, self._sizes)
            expected = LazyTensors(dict.fromkeys(outputs, self.values))
            self._probes[key] = self._probe(
                nodes, self._job(part.model, part.feeds, expected), expected, Capability.SLICES
            )
        return self._probes[key]

    def alone(self, nodes: Collection[Node]) -> Probe:
        return self.probe(nodes, self.graph.sinks(nodes))

    def watch(self, probe: Probe, tensors: Sequence[str]) -> Outcome:
        """Convert the probe's model again, with `tensors` as further outputs."""
        extra = [name for name in tensors if name not in probe.expected]
        if probe.model is self.graph.model:
            model = expose(self.graph, extra, self.values)
        else:
            model = cut(
                self.graph, probe.nodes, [*probe.expected, *extra], self.values, self.dynamic_shapes, self._sizes
            ).model
        specs = [spec_of(name, self.values[name], name not in probe.expected) for name in (*probe.expected, *extra)]
        return self.run(Job(model, probe.feeds, specs), Capability.SLICES)

    def look_inside(self, probe: Probe, tensors: Sequence[str], feeds: Tensors | None = None) -> Outcome:
        """Read `tensors` from the artifact that the probe made."""
        inner = [spec_of(name, self.values[name], True) for name in tensors if name not in probe.expected]
        return self.run(
            replace(self._job(probe.model, feeds or probe.feeds, probe.expected), inner=inner), Capability.READS_INNER
        )

    def vary(
        self, probe: Probe, model: onnx.ModelProto | None = None, feeds: Tensors | None = None, **settings: Any
    ) -> Probe:
        """The probe with another model, other inputs or other `Job` settings. Raises if the reference refuses."""
        converts = model is not None or settings.keys() - {"warmups", "earlier"}
        needs = Capability.CONVERTS if converts else Capability.RUNS_AGAIN
        changed = model is not None or feeds is not None
        model, feeds = probe.model if model is None else model, probe.feeds if feeds is None else feeds
        expected = run_reference(model, feeds, self.graph.data_folder) if changed else probe.expected
        job = replace(self._job(model, feeds, expected), **settings)
        return replace(self._probe(probe.nodes, job, expected, needs), tolerance=probe.tolerance)

    def alone_on(self, node: Node, inputs: Tensors) -> Probe:
        """`node` alone, on other `inputs` than the reference's. Raises if the reference refuses."""
        outputs = [name for name in self.graph.used_outputs(node) if name in self.values]
        part = cut(self.graph, [node], outputs, layered(inputs, self.values), self.dynamic_shapes, self._sizes)
        expected = run_reference(part.model, part.feeds, self.graph.data_folder)
        return self._probe([node], self._job(part.model, part.feeds, expected), expected, Capability.SLICES)

    def probe_of(self, part: Slice, feeds: Tensors, expected: Tensors) -> Probe:
        """A model of the caller's making, converted at its own feeds and run on `feeds`."""
        job = replace(self._job(part.model, feeds, expected), converted_at=part.feeds, earlier=())
        is_resized = shapes_of(feeds) != shapes_of(part.feeds)
        probe = self._probe((), job, expected, Capability.CONVERTS)
        return replace(probe, converted_at=part.feeds if is_resized else None)

    def run(self, job: Job, needs: Capability | None = None) -> Outcome:
        if needs and not self.can(needs):
            return Outcome(failure=UNAVAILABLE)
        self.journal.check_clock()
        began = time.monotonic()
        bounded, own_timeout = self.bounded(job), self._timeout(job)
        outcome = self.target.run(bounded)
        self.journal.count(outcome.conversions, len(job.model.graph.node))
        self.journal.cached_probes += outcome.cached
        if outcome.failure and outcome.failure.how is FailureMode.HUNG:
            if bounded.timeout < own_timeout:  # The user's time ran out, which is no hang.
                raise OutOfTime
        else:
            self._slowest = max(self._slowest, time.monotonic() - began)
        return outcome

    def run_many(self, like: Probe, samples: Sequence[Tensors], **settings: Any) -> list[Outcome]:
        """The probe's model on other inputs of the same shapes, with these `Job` settings."""
        self.journal.check_clock()
        job = replace(self._job(like.model, like.feeds, like.expected), **settings)
        outcomes = self.target.run_many(self.bounded(job), samples)
        self.journal.cached_probes += outcomes[0].cached
        self.journal.count(outcomes[0].conversions, len(like.model.graph.node))
        self.journal.check_clock()
        return outcomes

    def _probe(self, nodes: Collection[Node], job: Job, expected: Tensors, needs: Capability) -> Probe:
        outcome = Deferred(lambda: self.run(job, needs) if expected else Outcome(failure=UNAVAILABLE))
        return Probe(tuple(sorted(nodes)), job.model, job.feeds, expected, outcome, self.tolerance.inside())

    @staticmethod
    def _job(model: onnx.ModelProto, feeds: Tensors, expected: Tensors) -> Job:
        return Job(model, feeds, [spec_of(name, value) for name, value in expected.items()])

    def bounded(self, job: Job) -> Job:
        timeout = min(self._timeout(job), self.journal.seconds_left())
        if self.earlier and job.earlier is None:
            before = _feeds_from(self.earlier, job.feeds)
            job = replace(job, earlier=[before if before and shapes_of(before) == shapes_of(job.feeds) else job.feeds])
        first = job.converted_at or self.first_feeds(job.model, job.feeds)
        graph = self.graph
        return replace(
            job, data_folder=graph.data_folder, timeout=timeout, converted_at=first, serialised=graph.serialised
        )

    def _timeout(self, job: Job) -> float:
        if self.probe_timeout is not None:
            return self.probe_timeout
        allowance = allowance_for(job.model)
        return self.target.patience * (
            max(HURRIED_SECONDS, HURRIED_MARGIN * self._slowest, allowance / 4)
            if self.hurried
            else LEAST_TIMEOUT + allowance
        )


def _feeds_from(other: Reference | None, like: Tensors) -> Tensors | None:
    """The same tensors in the run of another sample. Only a slice needs that run."""
    with suppress(ReferenceFailure, KeyError):
        values = other and (other.feeds if like.keys() <= other.feeds.keys() else other.values)
        return {name: values[name] for name in like} if values else None
    return None
