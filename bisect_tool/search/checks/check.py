"""One way of using the converted model, compared with the reference; and the search for why it differs."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from bisect_tool.compare.judge import Judge, Judgement, worst_of
from bisect_tool.compare.rows import only_reordered
from bisect_tool.graph.slicing import Tensors
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.failures import refuses_everything
from bisect_tool.search.explain.loop import SearchLoop
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.prove.causes import find_causes
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability

MISSING = {
    Capability.SLICES: Fact.CANNOT_SLICE,
    Capability.CONVERTS: Fact.CANNOT_CONVERT,
    Capability.RUNS_AGAIN: Fact.CANNOT_RUN_AGAIN,
}


class Stage(IntEnum):
    """The series of checks, in the order in which it is run."""

    FIRST_SAMPLE = 0
    OTHER_SAMPLES = 1
    SECOND_CALL = 2
    SOUGHT_INPUTS = 3
    STEPS = 4
    STOCK = 5


@dataclass(eq=False)
class Check:
    """The whole model on one sample, at one size, on one call and with one set of settings: its prober's."""

    prober: Prober
    baseline: Probe
    judge: Judge
    sample: str
    context: list[Evidence] = field(default_factory=list)
    """What other checks showed, which goes with whatever this one finds."""
    loop: SearchLoop | None = None
    stage: Stage = Stage.FIRST_SAMPLE

    @property
    def feeds(self) -> Tensors:
        return self.baseline.feeds

    @cached_property
    def judgements(self) -> dict[str, Judgement]:
        """Of each output. There are none if the target fails."""
        return {} if self.baseline.failure else self.judge.each(self.baseline.expected, self.baseline.actual)

    @property
    def judgement(self) -> Judgement | None:
        """The worst, unless the target fails."""
        return None if self.baseline.failure else worst_of(self.judgements.values())

    @property
    def differing(self) -> list[str]:
        return [name for name, each in self.judgements.items() if not each.agrees]

    @property
    def agrees(self) -> bool:
        return not self.baseline.failure and not self.differing

    @property
    def is_only_reordered(self) -> bool:
        probe = self.baseline
        pairs = ((probe.expected[name], probe.actual[name]) for name in self.differing)
        return not probe.failure and all(only_reordered(*pair, self.judge.tolerance) for pair in pairs)

    @property
    def round(self) -> Round:
        return Round(self.prober, frozenset(self.prober.graph.operators), self.baseline, self.judge)

    @property
    def culprits(self) -> list[Culprit]:
        """All that were found, the one to report first."""
        return self.loop.ranked() if self.loop else []

    def at_fixed_size(self) -> "Check":
        """A fault of this size, whatever size the model was converted at, is better searched in fixed shapes."""
        if self.loop or not (self.prober.converted_at and self.prober.can(Capability.CONVERTS)):
            return self
        alone = replace(self.prober, converted_at=None)
        if replace(self, baseline=alone.probe(alone.graph.operators, list(self.baseline.expected))).agrees:
            return self
        context = [each for each in self.context if each.fact is not Fact.CONVERTED_AT_OTHER_SIZE]
        again = replace(self, prober=alone, baseline=alone.baseline(), context=context)
        return self if again.agrees else again

    def explain(self, spec: RunSpec, is_for_a_cure: bool = False) -> None:
        """Run every experiment that the target's capabilities allow. One that is settled already stays as it is."""
        if self.loop:
            return
        prober, baseline = self.prober, self.baseline
        loop = self.loop = SearchLoop(spec, proves_failures=not is_for_a_cure)
        if not (baseline.failure or baseline.wrong()):
            # The judge objects to a metric or a winner, which the search sees only at a finer tolerance.
            prober.tolerance = prober.tolerance.at(baseline.error / 2)
            baseline = self.baseline = replace(baseline, tolerance=prober.tolerance)
        if baseline.failure and (general := refuses_everything(prober, baseline)):
            loop.found.append(general)
            return
        prober.prepare_slices()
        loop.run(self.round)
        for culprit in loop.found:
            culprit.evidence += self.context
        if self.stage is Stage.SOUGHT_INPUTS and not is_for_a_cure and all(each.is_noise for each in loop.found):
            return  # Rounding on a made-up input is set aside, so nobody reads its causes.
        for culprit in self.culprits[: None if spec.find_all else 1]:
            find_causes(culprit, baseline)
            culprit.evidence += [Evidence(fact) for capability, fact in MISSING.items() if not prober.can(capability)]
        loop.join_same_causes()
