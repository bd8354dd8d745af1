"""A diagnosis as the `Result` that a run returns and stores."""

from dataclasses import replace

from bisect_tool.compare.metrics import all_metrics
from bisect_tool.report.cautions import cautions
from bisect_tool.report.evidence_text import note_text
from bisect_tool.report.locations import with_sources
from bisect_tool.report.wording import export_finding, finding_of
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.export import ExportFault
from bisect_tool.search.journal import Journal
from bisect_tool.search.result import Quantisation, Result, Verdict


def result_of(diagnosis: Diagnosis, stopped: str | None = None) -> Result:
    """What is known now. `stopped` says why the search did not finish."""
    prober, baseline, loop = diagnosis.prober, diagnosis.baseline, diagnosis.loop
    if stopped:
        diagnosis.stop(stopped)
    result = _logged(Result(diagnosis.verdict, stopped is None, reason=stopped), prober.journal)
    if baseline is None:
        return result
    culprits, found, differing = diagnosis.culprits, loop.found if loop else [], diagnosis.differing(baseline)
    blamed = {node for culprit in found for node in culprit.all_nodes}
    harmless = [each for each in (loop.harmless if loop else ()) if blamed.isdisjoint(each.nodes)]
    pairs = {name: (baseline.expected[name], baseline.actual[name]) for name in baseline.errors}
    ranking = Quantisation(diagnosis.noise) if diagnosis.noise else None
    further = [each for each in (loop.ranked() if loop else ()) if each not in culprits]
    result = replace(
        result,
        findings=tuple(map(finding_of, culprits)),
        unlisted=len(further),
        further=tuple(map(finding_of, further)),
        harmless=tuple(finding_of(each, harmless=True) for each in harmless),
        outputs=tuple(
            replace(each, differs=each.tensor in differing, metrics=all_metrics(*pairs[each.tensor]))
            for each in baseline.differences()
        ),
        words=baseline.failure.words if baseline.failure else None,
        warnings=(*cautions(prober.graph, baseline.expected, prober.tolerance), *result.warnings),
        quantisation=next((each.quantisation for each in found if each.quantisation), ranking),
    )
    quoted = {cause.text for finding in result.causes for cause in finding.causes}
    return with_sources(replace(result, warnings=tuple(w for w in result.warnings if w not in quoted)), prober.graph)


def export_result(fault: ExportFault, journal: Journal) -> Result:
    return _logged(Result(Verdict.DIVERGES, findings=(export_finding(fault),), outputs=fault.outputs), journal)


def _logged(result: Result, journal: Journal) -> Result:
    notes = tuple(dict.fromkeys(map(note_text, journal.notes)))
    return replace(result, stats=journal.stats(), steps=tuple(journal.steps), warnings=notes)
