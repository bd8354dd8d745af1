"""The whole search, from the baseline to a result that is valid however the search ends."""

from dataclasses import dataclass, field, replace

from bisect_tool.compare.difference import Difference, exceeds
from bisect_tool.compare.metrics import Criterion, all_metrics
from bisect_tool.search.causes import find_causes
from bisect_tool.search.cautions import cautions
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.failures import refuses_everything
from bisect_tool.search.loop import SearchLoop
from bisect_tool.search.observed import Observed, check_application
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.replay import Replay
from bisect_tool.search.result import Answer, Kind, NodeError, Quantisation, Result, Verdict
from bisect_tool.search.rounds import Round
from bisect_tool.search.wording import finding_of
from bisect_tool.text import counted

MOST_SUSPECTS = 50


@dataclass
class Diagnosis:
    prober: Prober
    surveys: bool = True
    find_all: bool = False
    criterion: Criterion | None = None
    observed: Observed | None = None
    title: str = "the model as it is"
    baseline: Probe | None = field(default=None, init=False)
    culprits: list[Culprit] = field(default_factory=list, init=False)
    """Once there is a result, one for each of its findings."""
    loop: SearchLoop | None = field(default=None, init=False)
    replay: Replay | None = field(default=None, init=False)
    quantisation: Quantisation | None = field(default=None, init=False)
    _application: Culprit | None = field(default=None, init=False)

    def run(self) -> None:
        baseline = self._run_baseline()
        if self.observed and not baseline.failure:
            self._application = check_application(self.prober, baseline, self.observed)
        if not self.agrees(baseline) or self.prober.target.precision == "int8":
            self.explain(baseline)

    def agrees(self, probe: Probe) -> bool:
        return not probe.failure and not any(self._is_off(probe, name) for name in probe.errors)

    def explain(self, baseline: Probe) -> None:
        prober = self.prober
        if self.agrees(baseline):
            return
        if baseline.failure and (general := refuses_everything(prober, baseline)):
            self.culprits = [general]
            return
        prober.journal.doing("Running every node in the reference")
        prober.values  # noqa: B018  # Computed here, so that the progress line says so.
        self.loop = SearchLoop(Round(prober, frozenset(prober.graph.operators), baseline), self.surveys, self.find_all)
        self.loop.run()
        self.culprits = self._listed()
        for culprit in self.culprits:
            find_causes(culprit, baseline)

    def baseline_of(self, culprit: Culprit) -> Probe | None:
        """The conversion that shows it. None if that is not one which a script could make again."""
        return None if culprit is self._application else self.baseline

    def _run_baseline(self) -> Probe:
        prober = self.prober
        prober.journal.model_nodes = len(prober.graph.nodes)
        prober.journal.doing(f"Running {self.title} on the target")
        baseline = self.baseline = prober.baseline()
        for note in baseline.outcome.notes:
            prober.journal.note(note)
        if baseline.failure:
            prober.journal.record("baseline", f"{self.title}: {baseline.failure}", Answer.BAD)
            return baseline
        if not self.agrees(baseline) and not baseline.wrong():
            # The metric is the stricter judge here, and the search must see what it objects to.
            prober.tolerance = prober.tolerance.at(baseline.error / 2)
            baseline = self.baseline = replace(baseline, tolerance=prober.tolerance)
        wrong = sum(self._is_off(baseline, name) for name in baseline.errors)
        text = f"{self.title}: {wrong} of {counted(len(baseline.expected), 'output')} off"
        prober.journal.record("baseline", text, Answer.BAD if wrong else Answer.GOOD)
        return baseline

    def _is_off(self, probe: Probe, name: str) -> bool:
        if self.criterion:
            return not self.criterion.accepts(probe.expected[name], probe.actual[name])
        return exceeds(probe.errors[name], probe.expected[name], probe.actual[name], probe.tolerance)

    def _listed(self) -> list[Culprit]:
        ranked = self.loop.ranked() if self.loop else [each for each in self.culprits if each is not self._application]
        return ranked if self.find_all else ranked[:1]

    def result(self, stopped: str | None = None) -> Result:
        """What is known now. `stopped` says why `run` did not finish."""
        prober, baseline, loop = self.prober, self.baseline, self.loop
        journal = prober.journal
        if baseline is None:
            return Result(
                Verdict.INCONCLUSIVE, False, reason=stopped, stats=journal.stats(), steps=tuple(journal.steps)
            )
        found = len(loop.found if loop else self.culprits)
        self.culprits = self._listed()
        if not self.agrees(baseline) and not self.culprits:
            unfinished = Culprit(Kind.UNEXPLAINED, prober, tuple(loop.suspects()[:MOST_SUSPECTS] if loop else ()))
            unfinished.not_run("search", f"The search did not finish. {stopped}")
            self.culprits = [unfinished]
        unlisted = max(found - len(self.culprits), 0)
        if self._application:  # It comes after a real fault, and before what is nobody's.
            faults = sum(each.kind not in (Kind.TIE, Kind.DRIFT) for each in self.culprits)
            self.culprits.insert(faults, self._application)
        blamed = {node for culprit in (loop.found if loop else ()) for node in culprit.all_nodes}
        return Result(
            verdict=Verdict.FAILS if baseline.failure else Verdict.DIVERGES if self.culprits else Verdict.MATCH,
            complete=stopped is None,
            findings=tuple(map(finding_of, self.culprits)),
            stats=journal.stats(),
            reason=stopped,
            unlisted=unlisted,
            harmless=tuple(
                finding_of(each, harmless=True)
                for each in (loop.harmless if loop else ())
                if blamed.isdisjoint(each.nodes)
            ),
            outputs=tuple(self._measured(baseline, each) for each in baseline.differences()),
            words=baseline.failure.words if baseline.failure else None,
            warnings=(*cautions(prober.graph, baseline.expected, prober.tolerance), *journal.notes),
            steps=tuple(journal.steps),
            quantisation=self.quantisation,
        )

    def _measured(self, baseline: Probe, difference: Difference) -> Difference:
        name = difference.tensor
        metrics = all_metrics(baseline.expected[name], baseline.actual[name])
        return replace(difference, differs=self._is_off(baseline, name), metrics=metrics)

    def survey_table(self) -> tuple[NodeError, ...]:
        """Apart from `result`, because the total errors take a pass over every tensor that no verdict needs."""
        replay = self.replay or (self.loop.replay if self.loop else None)
        return replay.table() if replay else ()
