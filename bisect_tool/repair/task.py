"""What is to be repaired: the model that a cured one must equal, its inputs, and what a cure may do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import onnx

from bisect_tool.graph.metadata import without_metadata
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits, Range, sample_ranges, usual_limits
from bisect_tool.inputs.roles import ANY_DATA, roles_of
from bisect_tool.inputs.samples import Arrays, Sample
from bisect_tool.inputs.sizes import Resizer
from bisect_tool.reference.runtime import Reference
from bisect_tool.repair.result import Change, Cut
from bisect_tool.rewrite.interface import Interface
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.sizes.bounds import Axis, least_sizes
from bisect_tool.rewrite.sizes.inference import WINDOWED, SymbolicSizes
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.checks.coverage import Sought, seek_inputs
from bisect_tool.search.operators.check import OperatorChecks
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.result import Finding
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import FLOAT16_ROOM, SPARE_CAPACITY, USUAL_CAPACITY


@dataclass(frozen=True)
class Options:
    """What the command allows, and asks for."""

    ships: bool = False
    """The result is a folder. It can carry settings and other input types, and must be right on all that it accepts."""
    fixes_dims: bool = False
    cuts_tail: bool = False
    cuts_ties: bool = False
    capacity: int | None = None
    """For a free dim that needs one."""


@dataclass(frozen=True, eq=False)
class Task:
    """`graph` is `original` with what `interface` fixes. `original` is the user's model, but for a cut."""

    run: OpenRun
    options: Options
    describe: Callable[[Culprit], Finding]
    original: Graph
    graph: Graph
    operators: OperatorChecks
    interface: Interface = field(default_factory=Interface)
    narrowings: tuple[Change, ...] = ()
    cut: Cut | None = None
    tail: onnx.ModelProto | None = None
    _sought: dict[frozenset[tuple[str, Range]], Sought] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, run: OpenRun, options: Options, describe: Callable[[Culprit], Finding]) -> "Task":
        """Where each call starts a program or crosses to a device, edges would take longer than the fault is worth."""
        operators = OperatorChecks(math.inf if options.ships or run.target.converts_quickly else 0)
        graph = as_shipped(run.graph) if options.ships else run.graph
        return cls(run, options, describe, graph, graph, operators)

    def with_model(self, model: onnx.ModelProto, interface: Interface, change: Change) -> "Task":
        graph = Graph(model, self.graph.data_folder)
        return replace(self, graph=graph, interface=interface, narrowings=(*self.narrowings, change))

    @cached_property
    def samples(self) -> Sequence[Sample]:
        """The user's, as `graph` takes them."""
        return [Sample(each.name, partial(self._taken, each)) for each in self.run.samples]

    @cached_property
    def tuning(self) -> Sequence[Sample]:
        """In int8, those that a cure may be chosen on. Only the last check has the `held_out` ones."""
        return [self.samples[at] for at in self.run.split.tuning] if self.run.split else self.samples

    @cached_property
    def held_out(self) -> Sequence[Sample]:
        return [self.samples[at] for at in self.run.split.held_out] if self.run.split else ()

    def _taken(self, sample: Sample) -> Arrays:
        return self.interface.feeds(self.graph, sample.load())

    @cached_property
    def extremes(self) -> Sequence[Tensors]:
        """The first sample, and each later one that widens their ranges."""
        kept: list[Tensors] = []
        seen: Limits = {}
        for feeds in (each.load() for each in self.samples):
            if not (kept and all(seen[name].holds(value) for name, value in feeds.items())):
                kept = [*kept[:1], *_at_the_ends([*kept[1:], feeds])]
                seen = sample_ranges(kept)
        return kept

    @cached_property
    def reference(self) -> Reference:
        """On the first sample."""
        return self.run.reference(self.extremes[0], self.graph)

    @cached_property
    def must_accept(self) -> Limits:
        return sample_ranges(self.extremes)

    @cached_property
    def limits(self) -> Limits:
        return usual_limits(self.graph, self.extremes)

    @cached_property
    def float16_limits(self) -> Limits:
        """Of a state that starts as zeros, the samples do not show how large it gets."""
        sample, roles = self.extremes[0], roles_of(self.graph, self.extremes[0])
        floats = (name for name, value in sample.items() if value.dtype.kind == "f" and roles[name] in ANY_DATA)
        peaks = {name: self.must_accept[name].peak * FLOAT16_ROOM for name in floats}
        return {name: Range(-(most := 2.0 ** math.ceil(math.log2(max(x, 1)))), most) for name, x in peaks.items() if x}

    @cached_property
    def least_sizes(self) -> dict[Axis, int]:
        """At which every window still fits its input. A smaller sample of the user's lowers them."""
        graph = self.graph
        if not (graph.has_dynamic_inputs and any(node.op_type in WINDOWED for node in graph.nodes)):
            return {}
        sizes = SymbolicSizes(Invariants(graph, self.reference.values, self.limits))
        least = {axis: min(size, *self.sizes_along(axis)) for axis, size in least_sizes(sizes, [*graph.inputs]).items()}
        return {axis: size for axis, size in least.items() if size > 1}

    @cached_property
    def has_free_lengths(self) -> bool:
        """Beside a batch, which converters keep free by other means."""
        resizer = Resizer(self.graph, self.extremes[0]) if self.graph.has_dynamic_inputs else None
        return bool(resizer and (resizer.lengths or resizer.caches))

    def capacity_of(self, axis: Axis) -> int:
        longest = max(self.sizes_along(axis))
        return max(self.options.capacity or max(USUAL_CAPACITY, SPARE_CAPACITY * longest), longest)

    def sizes_along(self, axis: Axis) -> list[int]:
        return [each.load()[axis[0]].shape[axis[1]] for each in self.samples]

    def sought(self, limits: Limits) -> Sought:
        if (key := frozenset(limits.items())) not in self._sought:
            run = self.run
            run.journal.doing("Seeking inputs that differ in kind from the sample")
            kinds = {"values": run.precision != "int8", "sizes": Capability.RESIZES in run.target.capabilities}
            self._sought[key] = seek_inputs(self.reference, self.tuning, limits, **kinds)
        return self._sought[key]


def as_shipped(graph: Graph) -> Graph:
    """With no metadata, which can hold the user's paths."""
    return graph if (model := without_metadata(graph.model)) is graph.model else Graph(model, graph.data_folder)


def _at_the_ends(samples: list[Tensors]) -> list[Tensors]:
    """Without those that the others' ranges hold, so that a large folder is never in memory at once."""
    whole = sample_ranges(samples)
    for at in reversed(range(len(samples) - 1)):
        if sample_ranges(rest := samples[:at] + samples[at + 1 :]) == whole:
            samples = rest
    return samples
