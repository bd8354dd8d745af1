"""A variant that is to ship in int8. It is judged on the user's samples as a whole, and on no made-up values."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from bisect_tool.compare.accuracy import Tally, Use, use_of
from bisect_tool.compare.difference import distance
from bisect_tool.compare.judge import worst_of
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.repair.result import Change
from bisect_tool.repair.task import Task
from bisect_tool.repair.variant import Variant
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.checks.check import Check, Stage
from bisect_tool.search.checks.sampling import probes_of
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.survey.inner_tensors import best_survey
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.thresholds import INT8_TOLERANCE_ALONE, SAMPLES_SHOWING_USE, TUNED_SHARE_OF_LIMIT


def uses_of(task: Task) -> dict[str, Use | None]:
    """By output. There are none where the user has chosen the measure or its limit."""
    run = task.run
    if run.criterion or run.spec.tolerance:
        return dict.fromkeys(task.graph.outputs)
    session = run.reference({}, task.graph).session()
    examples = [session(each.load()) for each in task.tuning[:SAMPLES_SHOWING_USE]]
    uses: dict[str, Use | None] = {name: use_of(name, [x[name] for x in examples]) for name in task.graph.outputs}
    return uses | ({run.labelled.output: Use.CLASSES} if run.labelled and run.labelled.output in uses else {})


class Tallies(dict[str, Tally]):
    """By output, over the samples that are added."""

    def __init__(self, run: OpenRun, uses: Mapping[str, Use | None]) -> None:
        super().__init__({name: Tally(run.judge, use, run.spec.max_drop) for name, use in uses.items()})
        self._labelled = run.labelled

    def add(self, sample: str, expected: Tensors, actual: Tensors) -> None:
        for name, tally in self.items():
            known = self._labelled.classes if self._labelled and self._labelled.output == name else {}
            tally.add(expected[name], actual[name], known.get(sample))


@dataclass(frozen=True, eq=False)
class Quantised(Variant):
    """It never sees the held-out samples."""

    tries_int8: frozenset[str] = frozenset()
    """The operators to cure if they go wrong alone in int8. With none, operators run alone in float."""
    tunings: tuple[Change, ...] = ()
    """Those of its `changes` that are settings of the quantiser."""

    @property
    def converter(self) -> Converter:
        assert isinstance(self.target, Converter)
        return self.target

    @property
    def calibration(self) -> Calibration:
        assert self.converter.calibration
        return self.converter.calibration

    def tuned(self, change: Change, without: Sequence[Change] = (), **settings: Any) -> "Quantised":
        """With other settings of the quantiser, which undo the changes `without`."""
        changes, tunings = (tuple(x for x in each if x not in without) for each in (self.changes, self.tunings))
        new = replace(self, changes=changes, tunings=(*tunings, change)).with_target(change, **settings)
        assert isinstance(new, Quantised)
        return new

    @cached_property
    def prober(self) -> Prober:
        """A change of the model's inputs is one of the calibration samples too."""
        run, target = self.task.run, copy(self.target)
        assert isinstance(target, Converter) and target.calibration
        if self.interface.floats or self.interface.values or self.interface.merged:
            old, taken = target.calibration, (self.feeds(each) for each in target.calibration.samples())
            target.calibration = run.launched.calibration(taken, target.options, old.method, old.keep_float)
        return run.prober(run.reference(self.feeds(self.task.extremes[0]), self.graph)).on(target)

    @cached_property
    def uses(self) -> dict[str, Use | None]:
        return uses_of(self.task)

    @cached_property
    def _first(self) -> Check:
        self.task.run.journal.doing("Quantising the model")
        return Check(self.prober, self.prober.baseline(), self.task.run.judge, self.task.samples[0].name)

    @cached_property
    def on_samples(self) -> Check:
        """On the worst of them, with the judgements of all."""
        if self._first.baseline.failure:
            return self._first
        return self._over(self.task.tuning, self._probes(self.task.tuning[1:]), TUNED_SHARE_OF_LIMIT)

    @cached_property
    def wrong(self) -> Check | None:
        if not self.on_samples.agrees:
            return self.on_samples
        for each in self.sought.inputs:
            _, probe = self._probes([each])
            if not (check := self._over([each], [probe], 1)).agrees:
                check.stage = Stage.SOUGHT_INPUTS
                return check
        return None

    @cached_property
    def replay(self) -> Replay | None:
        """Each node's own error on the worst sample, if the inner tensors can be read."""
        self.on_samples.prober.prepare_slices()
        survey = best_survey(self.on_samples.round)
        return replay_of(self.on_samples.round, survey) if survey else None

    @property
    def is_inaccurate(self) -> bool:
        return not (self.on_samples.agrees or self.on_samples.baseline.failure)

    @cached_property
    def passed(self) -> tuple[float, ...]:
        if self.wrong is None:
            return super().passed
        names = [each.name for each in self.sought.inputs] if self.wrong.stage is Stage.SOUGHT_INPUTS else []
        return self.wrong.stage, names.index(self.wrong.sample) if names else 0, not self.failure

    def _probes(self, samples: Sequence[Sample]) -> Iterable[Probe]:
        """On the first sample, and then on these."""
        taken = [Sample(each.name, partial(self._loaded, each)) for each in (self.task.samples[0], *samples)]
        return probes_of(self._first, taken)

    def _over(self, samples: Sequence[Sample], probes: Iterable[Probe], share: float) -> Check:
        judge, worst, gap = self.task.run.judge, self._first, -1.0
        tallies = Tallies(self.task.run, {name: use for name, use in self.uses.items() if name in self.graph.outputs})
        for sample, probe in zip(samples, probes, strict=True):
            if probe.failure:
                return Check(self.prober.on_sample(probe.feeds), probe, judge, sample.name)
            tallies.add(sample.name, probe.expected, probe.actual)
            if (own := distance(probe.expected, probe.expected, probe.actual, judge.tolerance)) > gap:
                worst, gap = Check(self.prober.on_sample(probe.feeds), probe, judge, sample.name), own
        worst.judgements = {name: worst_of(tally.judgements(share)) for name, tally in tallies.items()}
        return worst

    @cached_property
    def exact_prober(self) -> Prober:
        if not self.tries_int8:
            return super().exact_prober
        return replace(self.prober, tolerance=Tolerance.of("int8", INT8_TOLERANCE_ALONE))

    @cached_property
    def faults_alone(self) -> list[OperatorFault]:
        """An int8 model is promised only for inputs like the samples, so a fault on other values needs no cure."""
        found = (x for x in super().faults_alone if not self.tries_int8 or x.nodes[0].op_type in self.tries_int8)
        return [each for each in found if each.family is not Family.VALUES or self._reaches(each)]

    @cached_property
    def faults(self) -> list[OperatorFault]:
        return (self.faults_alone if self.wrong else []) if self.tries_int8 else super().faults

    def _reaches(self, fault: OperatorFault) -> bool:
        if not (needs := fault.needs) or any(path for path, _ in needs):
            return True
        runs = (self.prober.reference.on(self.feeds(each)).values for each in self.task.extremes)
        return any(name not in run or not ok.holds(run[name]) for run in runs for (_, name), ok in needs.items())
