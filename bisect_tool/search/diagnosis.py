"""The whole search, from the baseline to culprits. Its state is valid however it ends."""

from dataclasses import dataclass, field, replace

from bisect_tool.compare.agreement import Agreement
from bisect_tool.compare.metrics import Criterion
from bisect_tool.search.causes import find_causes
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.evidence import Fact
from bisect_tool.search.failures import refuses_everything
from bisect_tool.search.fresh import is_better_shown_fresh
from bisect_tool.search.loop import SearchLoop
from bisect_tool.search.misread import replay_of
from bisect_tool.search.observed import Observed, check_application
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.quantisation import noise_ranking
from bisect_tool.search.replay import Replay
from bisect_tool.search.result import Answer, NodeNoise, Verdict
from bisect_tool.search.rounds import Round
from bisect_tool.search.survey import best_survey
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability
from bisect_tool.text import counted

MOST_LISTED_SUSPECTS = 50
MISSING = {
    Capability.SLICES: Fact.CANNOT_SLICE,
    Capability.CONVERTS: Fact.CANNOT_CONVERT,
    Capability.RUNS_AGAIN: Fact.CANNOT_RUN_AGAIN,
}


@dataclass
class Diagnosis:
    """One model on one target and one sample. It runs every experiment that the target's capabilities allow."""

    prober: Prober
    spec: RunSpec
    criterion: Criterion | None = None
    observed: Observed | None = None
    baseline: Probe | None = field(default=None, init=False)
    loop: SearchLoop | None = field(default=None, init=False)
    replay: Replay | None = field(default=None, init=False)
    """Of the best survey of the whole model, if there was one."""
    noise: tuple[NodeNoise, ...] = field(default=(), init=False)
    """For an int8 model that agrees, the nodes whose rounding matters most."""
    _application: Culprit | None = field(default=None, init=False)

    def run(self) -> "Diagnosis":
        baseline = self._run_baseline()
        if self.observed and not baseline.failure:
            self._application = check_application(self.prober, baseline, self.observed)
        whole = Round(self.prober, frozenset(self.prober.graph.operators), baseline, self.criterion)
        if not self.agrees(baseline):
            self._explain(whole)
        elif self.prober.target.precision == "int8" and (survey := best_survey(whole)):
            self.replay = replay_of(whole, survey)
            self.noise = noise_ranking(self.replay)[1]
        return self

    def agrees(self, probe: Probe) -> bool:
        return not probe.failure and not self.differing(probe)

    def differing(self, probe: Probe) -> list[str]:
        agreement = Agreement(probe.tolerance, self.criterion)
        return [name for name, value in probe.actual.items() if agreement.differs(probe.expected[name], value)]

    @property
    def verdict(self) -> Verdict:
        if self.baseline is None:
            return Verdict.INCONCLUSIVE
        return Verdict.FAILS if self.baseline.failure else Verdict.DIVERGES if self.culprits else Verdict.MATCH

    @property
    def culprits(self) -> list[Culprit]:
        """One for each finding to report."""
        ranked = self.loop.ranked() if self.loop else []
        listed = ranked if self.spec.find_all else ranked[:1]
        if self._application:  # It comes after a real fault, and before what is nobody's.
            listed.insert(sum(not each.is_noise for each in listed), self._application)
        return listed

    def stop(self, reason: str) -> None:
        """The search was cut short. If it had found nothing yet, its suspects become the finding."""
        if self.loop and not self.loop.found:
            suspects = tuple(self.loop.suspects()[:MOST_LISTED_SUSPECTS])
            self.loop.found.append(Culprit(self.prober, suspects).add(Fact.SEARCH_STOPPED, detail=reason))

    def _run_baseline(self) -> Probe:
        prober, title = self.prober, self.prober.target.title
        prober.journal.model_nodes = len(prober.graph.nodes)
        prober.journal.doing(f"Running {title} on the target")
        baseline = prober.baseline()
        if not self.agrees(baseline):
            self.loop = SearchLoop(self.spec)
            if not (baseline.failure or baseline.wrong()):
                # The metric is the stricter judge here, and the search must see what it objects to.
                prober.tolerance = prober.tolerance.at(baseline.error / 2)
                baseline = replace(baseline, tolerance=prober.tolerance)
        self.baseline = baseline
        for note in baseline.outcome.notes:
            prober.journal.note(note)
        off = f"{len(self.differing(baseline))} of {counted(len(baseline.expected), 'output')} off"
        prober.journal.record("baseline", f"{title}: {baseline.failure or off}", Answer.of(self.loop is None))
        return baseline

    def _explain(self, whole: Round) -> None:
        prober, baseline, loop = self.prober, whole.baseline, self.loop
        assert loop
        if baseline.failure and (general := refuses_everything(prober, baseline)):
            loop.found.append(general)
            return
        prober.journal.doing("Running every node in the reference")
        prober.values  # noqa: B018  # Computed here, so that the progress line says so.
        try:
            loop.run(whole)
        finally:
            self.replay = loop.replay
        for culprit in loop.ranked()[: None if self.spec.find_all else 1]:
            find_causes(culprit, baseline)
            for fact in (fact for capability, fact in MISSING.items() if not prober.can(capability)):
                culprit.add(fact)
        own = loop.ranked()[0]
        if prober.target.fresh and not (own.is_fault and own.probe):
            fresh = Diagnosis(prober.on(prober.target.fresh), self.spec, self.criterion).run()
            assert fresh.baseline
            if is_better_shown_fresh(own, baseline, next(iter(fresh.culprits), None), fresh.baseline):
                self.loop, self.replay = fresh.loop, self.replay or fresh.replay
