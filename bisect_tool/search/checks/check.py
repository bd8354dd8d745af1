"""One way of using the converted model, compared with the reference; and the search for why it differs."""

from dataclasses import dataclass, field, replace

from bisect_tool.compare.agreement import Agreement
from bisect_tool.compare.choices import only_reordered
from bisect_tool.compare.difference import is_unnoticeable
from bisect_tool.compare.metrics import Criterion
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.failures import refuses_everything
from bisect_tool.search.explain.loop import SearchLoop
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.prove.causes import find_causes
from bisect_tool.search.result import Kind
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability

MISSING = {
    Capability.SLICES: Fact.CANNOT_SLICE,
    Capability.CONVERTS: Fact.CANNOT_CONVERT,
    Capability.RUNS_AGAIN: Fact.CANNOT_RUN_AGAIN,
}


@dataclass(eq=False)
class Check:
    """The whole model on one sample, at one size, on one call and with one set of settings: its prober's."""

    prober: Prober
    baseline: Probe
    criterion: Criterion | None
    sample: str
    context: list[Evidence] = field(default_factory=list)
    """What other checks showed, which goes with whatever this one finds."""
    loop: SearchLoop | None = None

    @property
    def differing(self) -> list[str]:
        return differing(self.baseline, self.criterion)

    @property
    def agrees(self) -> bool:
        return not self.baseline.failure and not self.differing

    @property
    def is_only_reordered(self) -> bool:
        probe = self.baseline
        pairs = ((probe.expected[name], probe.actual[name]) for name in self.differing)
        return not probe.failure and all(only_reordered(*pair, probe.tolerance) for pair in pairs)

    def is_unnoticeable(self, is_rounding: bool) -> bool:
        probe = self.baseline
        pairs = ((probe.expected[name], probe.actual[name]) for name in self.differing)
        return not probe.failure and all(is_unnoticeable(*pair, probe.tolerance, is_rounding) for pair in pairs)

    @property
    def round(self) -> Round:
        return Round(self.prober, frozenset(self.prober.graph.operators), self.baseline, self.criterion)

    @property
    def culprits(self) -> list[Culprit]:
        """All that were found, the one to report first."""
        return self.loop.ranked() if self.loop else []

    def explain(self, spec: RunSpec, excuses_drift: bool = False) -> None:
        """Run every experiment that the target's capabilities allow. One that is settled already stays as it is."""
        if self.loop:
            return
        prober, baseline = self.prober, self.baseline
        loop = self.loop = SearchLoop(spec)
        if not (baseline.failure or baseline.wrong()):
            # The metric is the stricter judge here, and the search must see what it objects to.
            prober.tolerance = prober.tolerance.at(baseline.error / 2)
            baseline = self.baseline = replace(baseline, tolerance=prober.tolerance)
        if baseline.failure and (general := refuses_everything(prober, baseline)):
            loop.found.append(general)
            return
        prober.prepare_slices()
        loop.run(replace(self.round, excuses_drift=excuses_drift))
        if excuses_drift and self.culprits[0].kind is Kind.DRIFT:
            return
        for culprit in loop.found:
            culprit.evidence += self.context
        for culprit in self.culprits[: None if spec.find_all else 1]:
            find_causes(culprit, baseline)
            culprit.evidence += [Evidence(fact) for capability, fact in MISSING.items() if not prober.can(capability)]


def differing(probe: Probe, criterion: Criterion | None) -> list[str]:
    if criterion is None:
        return list(probe.wrong())
    agreement = Agreement(probe.tolerance, criterion)
    return [name for name, value in probe.actual.items() if agreement.differs(probe.expected[name], value)]
