"""The whole search, from the baseline to a result that is valid however the search ends."""

from dataclasses import dataclass, field

from bisect_tool.search.causes import find_causes
from bisect_tool.search.cautions import cautions
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.failures import refuses_everything
from bisect_tool.search.hunt import Hunt
from bisect_tool.search.lab import Lab, Probe
from bisect_tool.search.result import Answer, Kind, NodeError, Result, Verdict
from bisect_tool.search.rounds import Round
from bisect_tool.search.wording import finding_of
from bisect_tool.text import counted

MOST_SUSPECTS = 50


@dataclass
class Diagnosis:
    lab: Lab
    surveys: bool = True
    find_all: bool = False
    baseline: Probe | None = None
    culprits: list[Culprit] = field(default_factory=list)
    """One for each of the result's findings."""
    _hunt: Hunt | None = None

    def run(self) -> None:
        lab = self.lab
        lab.journal.model_nodes = len(lab.graph.nodes)
        baseline = self._run_baseline()
        if not baseline.failure and not baseline.wrong():
            return
        if baseline.failure and (general := refuses_everything(lab, baseline)):
            self.culprits = [general]
            return
        lab.journal.doing("Running every node in the reference")
        lab.values  # noqa: B018  # Computed here, so that the progress line says so.
        self._hunt = Hunt(Round(lab, frozenset(lab.graph.operators), baseline), self.surveys, self.find_all)
        self._hunt.run()
        for culprit in self._listed():
            find_causes(culprit, baseline)

    def _run_baseline(self) -> Probe:
        lab = self.lab
        lab.journal.doing("Converting and running the model as it is")
        baseline = self.baseline = lab.baseline()
        for note in baseline.outcome.notes:
            lab.journal.note(note)
        if baseline.failure:
            lab.journal.record("baseline", f"the model as it is: {baseline.failure}", Answer.BAD)
        else:
            wrong, outputs = len(baseline.wrong()), counted(len(baseline.expected), "output")
            lab.journal.record("baseline", f"the model as it is: {wrong} of {outputs} off", baseline.answer())
        return baseline

    def _listed(self) -> list[Culprit]:
        ranked = self._hunt.ranked() if self._hunt else self.culprits
        return ranked if self.find_all else ranked[:1]

    def result(self, stopped: str | None = None) -> Result:
        """What is known now. `stopped` says why `run` did not finish."""
        lab, baseline, hunt = self.lab, self.baseline, self._hunt
        journal = lab.journal
        if baseline is None:
            return Result(
                Verdict.INCONCLUSIVE, False, reason=stopped, stats=journal.stats(), steps=tuple(journal.steps)
            )
        verdict = Verdict.FAILS if baseline.failure else Verdict.DIVERGES if baseline.wrong() else Verdict.MATCH
        self.culprits = self._listed()
        if verdict is not Verdict.MATCH and not self.culprits:
            unfinished = Culprit(Kind.UNEXPLAINED, lab, tuple(hunt.suspects()[:MOST_SUSPECTS] if hunt else ()))
            unfinished.not_run("search", f"The search did not finish. {stopped}")
            self.culprits = [unfinished]
        blamed = {node for culprit in (hunt.found if hunt else ()) for node in culprit.all_nodes}
        return Result(
            verdict=verdict,
            complete=stopped is None,
            findings=tuple(map(finding_of, self.culprits)),
            stats=journal.stats(),
            reason=stopped,
            unlisted=max(len(hunt.found) - len(self.culprits), 0) if hunt else 0,
            harmless=tuple(
                finding_of(each, harmless=True)
                for each in (hunt.harmless if hunt else ())
                if blamed.isdisjoint(each.nodes)
            ),
            outputs=baseline.differences(),
            words=baseline.failure.words if baseline.failure else None,
            warnings=(*cautions(lab.graph, baseline.expected, lab.tolerance), *journal.notes),
            steps=tuple(journal.steps),
        )

    def survey_table(self) -> tuple[NodeError, ...]:
        """Apart from `result`, because the total errors take a pass over every tensor that no verdict needs."""
        return self._hunt.replay.table() if self._hunt and self._hunt.replay else ()
