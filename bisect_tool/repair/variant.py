"""A model on its way to a cure, with the target's settings at that point, and what the judge makes of it."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import onnx

from bisect_tool.compare.choices import RANKING
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits
from bisect_tool.inputs.samples import Arrays, Sample
from bisect_tool.inputs.sizes import Resizer
from bisect_tool.reference.runtime import Reference
from bisect_tool.repair.origins import Origin, Origins
from bisect_tool.repair.result import Change
from bisect_tool.repair.task import Task, as_shipped
from bisect_tool.rewrite.interface import Interface
from bisect_tool.rewrite.invariants import Invariants, Place
from bisect_tool.rewrite.plans import Applied
from bisect_tool.search.checks.check import Check, Stage
from bisect_tool.search.checks.coverage import Sought, SoughtInput
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import stepping_nodes
from bisect_tool.targets.contract import Failure, Target
from bisect_tool.thresholds import IMPROVED_BELOW


@dataclass(frozen=True, eq=False)
class Variant:
    """Never changed. Whatever is asked of it is worked out once."""

    task: Task
    graph: Graph
    target: Target
    interface: Interface
    limits: Limits
    """On the inputs of the task's graph."""
    origins: Origins
    changes: tuple[Change, ...] = ()
    rejected: tuple[Sample, ...] = ()
    """Inputs on which an earlier variant failed its last check."""
    _start: "Variant | None" = None

    @classmethod
    def of(cls, task: Task) -> "Variant":
        graph, origins = as_shipped(task.graph) if task.options.ships else task.graph, Origins.of(task.run.graph)
        variant = cls(task, graph, task.run.target, task.interface, task.limits, origins, task.narrowings)
        option, options = variant.target.free_dims_option, variant.target.options
        if task.options.ships and option and option not in options and task.has_free_lengths:
            meaning = next(each.meaning for each in variant.target.switches if each.option == option)
            return variant.with_setting(option, "true", meaning)
        return variant

    def noting(self, *changes: Change, **others: Any) -> "Variant":
        """What was worked out of the same model is handed on."""
        own = self.interface
        new = replace(self, **{"changes": tuple(dict.fromkeys((*self.changes, *changes))), **others}, _start=self.first)
        if new.graph is self.graph and (new.interface.floats, new.interface.merged) == (own.floats, own.merged):
            vars(new)["_reference"] = self._reference
            if new.limits == self.limits and "invariants" in vars(self):
                vars(new)["invariants"] = self.invariants
        return new

    def because(self, reason: str) -> "Variant":
        """With a reason for its last change, if that has none. All that was worked out still holds."""
        new, last = copy(self), self.changes[-1]
        vars(new)["changes"] = (*self.changes[:-1], replace(last, reason=last.reason or reason))
        return new

    @property
    def first(self) -> "Variant":
        """The one that the loop began with."""
        return self._start or self

    def rewritten(
        self,
        model: onnx.ModelProto,
        limits: Limits,
        *changes: Change,
        applied: Mapping[str, Applied] | None = None,
        right_up_to: int = 0,
    ) -> "Variant":
        """`limits` are on the inputs of `model`."""
        return self.noting(
            *changes,
            graph=Graph(model, self.graph.data_folder),
            limits=self.interface.tightened(self.limits, limits),
            origins=self.origins.after(model, applied or {}, right_up_to),
        )

    def with_target(self, change: Change, **settings: Any) -> "Variant":
        return self.noting(change, target=self.target.changed(**settings))

    def with_setting(self, option: str, value: str, meaning: str) -> "Variant":
        change = Change("setting", f"{option}={value} {meaning}.", option=option)
        return self.with_target(change, options={**self.target.options, option: value})

    @property
    def enforced(self) -> Interface:
        """With the sizes below which ONNX does not define the original."""
        least = self.interface.least
        fitting = {axis: max(size, least.get(axis, 1)) for axis, size in self.task.least_sizes.items()}
        return replace(self.interface, least={**least, **fitting})

    @property
    def enforced_limits(self) -> Limits:
        """Float16 overflows on any float input that is large enough, so those get a limit, and are tried at it."""
        if not self.target.computes_in_float16:
            return self.limits
        return {**self.limits, **{name: self.limits.get(name, x) & x for name, x in self.task.float16_limits.items()}}

    def origin_of(self, place: Place) -> Origin:
        return self.origins[self.invariants.scope(place[0]).nodes[place[1]]]

    def feeds(self, given: Tensors) -> Arrays:
        return self.interface.feeds(self.graph, given)

    @cached_property
    def prober(self) -> Prober:
        return self.task.run.prober(self._reference).on(self.target)

    @cached_property
    def _reference(self) -> Reference:
        task = self.task
        if self.graph is task.graph:
            return task.reference
        return task.run.reference(self.feeds(task.extremes[0]), self.graph)

    @cached_property
    def invariants(self) -> Invariants:
        self.task.run.journal.doing("Running every node in the reference")
        limits = (self.interface.limits(self.graph, each) for each in (self.limits, self.task.must_accept))
        return Invariants(self.graph, self.prober.values, *limits)

    def invariants_of(self, model: onnx.ModelProto, limits: Limits | None = None) -> Invariants:
        return self.rewritten(model, limits or {}).invariants

    @cached_property
    def sought(self) -> Sought:
        """An input at the least sizes takes the place of smaller ones."""
        sought, least, most = self.task.sought(self.enforced_limits), self.interface.least, self.interface.most.items()
        within = (x for x in sought.inputs if all(x.load()[name].shape[axis] <= size for (name, axis), size in most))
        sought = replace(sought, inputs=tuple(within))
        if not least:
            return sought

        def is_taken(feeds: Tensors) -> bool:
            return all(feeds[name].shape[axis] >= size for (name, axis), size in least.items())

        resizer = Resizer(self.task.graph, self.task.extremes[0])
        feeds = resizer.at({dim: least[dim.axes[0]] for dim in resizer.lengths if dim.axes[0] in least})
        smallest = SoughtInput("the least sizes", dict(feeds).copy, is_resized=True)
        inputs = (each if is_taken(each.load()) else smallest for each in sought.inputs)
        return replace(sought, inputs=tuple(dict.fromkeys(inputs)))

    def diagnosis_on(self, samples: Sequence[Sample], sought: Sought | None) -> Diagnosis:
        """Not yet run. The samples are as the task's graph takes them, and come after the first."""
        run, first = self.task.run, self.task.samples[0]
        feed = {y: x for y, x in run.spec.feed.items() if y in self.graph.outputs and x in self.graph.inputs}
        spec = replace(run.spec, find_all=False, feed=feed, steps=run.spec.steps if feed else None)
        taken = [Sample(each.name, partial(self._loaded, each)) for each in (first, *samples)]
        if sought:
            inputs = tuple(replace(each, load=partial(self._loaded, each)) for each in sought.inputs)
            sought = replace(sought, inputs=inputs)
        return Diagnosis(self.prober, spec, taken, run.criterion, sought=sought, is_for_a_cure=True)

    def _loaded(self, sample: Sample) -> Arrays:
        return self.feeds(sample.load())

    @cached_property
    def _unsearched(self) -> Diagnosis:
        sought = self.sought if self.task.options.ships else None
        return self.diagnosis_on([*self.task.tuning[1:], *self.rejected], sought)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        self._disagreeing  # noqa: B018  # The search uses the checks up.
        return self._unsearched.run()

    @property
    def is_searched(self) -> bool:
        return "diagnosis" in vars(self) or self._unsearched.is_finished

    @cached_property
    def _disagreeing(self) -> Check | None:
        return self._unsearched.next_disagreeing()

    @cached_property
    def wrong(self) -> Check | None:
        """The first check of the whole model that it fails. Only a search can tell an earned tie, which is right."""
        check = self._disagreeing
        needs_search = check and not check.baseline.failure and self._can_tie()
        if not (needs_search or (check and check.stage is Stage.SOUGHT_INPUTS and not self.task.options.ships)):
            return check
        return self._unsearched.first_wrong()

    def _can_tie(self) -> bool:
        """Whole numbers do not round, so only a choice among equal ones is open."""
        scope, nodes = self.invariants.scope(), stepping_nodes(self.prober, self.graph.operators)
        is_open = (node.op_type in RANKING or self.graph.has_body(node) for node in nodes)
        return any(is_open) or any(scope.range_of(name).fractions for node in nodes for name in node.reads)

    @property
    def failure(self) -> Failure | None:
        return self.wrong.baseline.failure if self.wrong else None

    @cached_property
    def passed(self) -> tuple[float, ...]:
        """How far it gets through the checks."""
        if self.wrong is None:
            return (math.inf,)
        sought = len(self._unsearched.checks.coverage.made_up) if self.wrong.stage is Stage.SOUGHT_INPUTS else 0
        return self.wrong.stage, sought, not self.failure

    @property
    def excess(self) -> float:
        """Its error over the limit. Infinite for a failure."""
        return 0 if self.wrong is None else self.wrong.judgement.excess if self.wrong.judgement else math.inf

    def is_closer_than(self, other: "Variant") -> bool:
        return (
            self.excess < other.excess * IMPROVED_BELOW if self.passed == other.passed else self.passed > other.passed
        )

    @cached_property
    def exact_prober(self) -> Prober:
        """Operators are tried in the widest type, since rounding would hide their faults."""
        if (target := self.target.fresh or self.target).precision != target.widest:
            target = target.changed(precision=target.widest)
        if target is self.target:
            return self.prober
        return replace(self.prober.on(target), tolerance=Tolerance.of(target.precision))

    @cached_property
    def faults_alone(self) -> list[OperatorFault]:
        def left(fault: OperatorFault) -> OperatorFault:
            sites = (each for each in fault.sites if self.origins[each.node.proto].right_up_to < fault.family)
            return replace(fault, sites=tuple(sites))

        found = self.task.operators.faults(self.exact_prober, self.invariants)
        return [each for each in map(left, found) if each.sites]

    @cached_property
    def faults(self) -> list[OperatorFault]:
        """Of `faults_alone`, those that the whole model does not show to come from cutting the node out."""
        wrong, prober = self.wrong, self.exact_prober
        is_first = wrong is not None and wrong.stage is Stage.FIRST_SAMPLE and prober is self.prober

        def real(fault: OperatorFault) -> OperatorFault | None:
            if fault.family in (Family.ANY_SIZE, Family.ANY_BATCH):
                return fault if wrong and wrong.prober.converted_at else None
            if self.prober.baseline().failure or (is_first and not fault.failure):
                return fault
            return self.task.operators.in_context(prober, fault)

        return list(filter(None, map(real, self.faults_alone)))

    def has_more_faults_than(self, other: "Variant") -> bool:
        """Counted by the user's nodes, so that replacing a wrong node by other wrong ones is no progress."""
        return self._fault_count > other._fault_count

    @cached_property
    def _fault_count(self) -> int:
        """A fault hides those of later families, so it counts for them too."""
        faults = sorted(self.faults_alone, key=lambda each: -each.family)
        first = {self.origin_of(place).label: fault.family for fault in faults for place in fault.places}
        return sum(len(Family) + 1 - family for family in first.values())
