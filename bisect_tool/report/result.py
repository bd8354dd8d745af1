"""A diagnosis as the `Result` that a run returns and stores."""

from dataclasses import replace

from bisect_tool.compare.metrics import all_metrics
from bisect_tool.report.cautions import cautions
from bisect_tool.report.evidence_text import note_text
from bisect_tool.report.latent import latent_finding, unchecked_lines
from bisect_tool.report.locations import with_sources
from bisect_tool.report.wording import export_finding, finding_of
from bisect_tool.search.checks.export import ExportFault
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.journal import Journal
from bisect_tool.search.result import Checked, Finding, Quantisation, Result, Samples, Verdict
from bisect_tool.text import counted, printable

FURTHER_ADVICE = "Run again with --all, which looks for its cause and writes its reproducer."


def result_of(diagnosis: Diagnosis, stopped: str | None = None) -> Result:
    """What is known now. `stopped` says why the search did not finish."""
    if stopped:
        diagnosis.stop(stopped)
    prober, check = diagnosis.prober, diagnosis.reported
    result = _logged(Result(diagnosis.verdict, stopped is None, reason=stopped), prober.journal)
    if check is None:
        return replace(result, findings=tuple(map(finding_of, diagnosis.culprits)))
    baseline, loop = check.baseline, check.loop if diagnosis.shown else None
    culprits, found, differing = diagnosis.culprits, loop.found if loop else [], check.differing if loop else []
    blamed = {node for culprit in found for node in culprit.all_nodes}
    harmless = [each for each in (loop.harmless if loop else ()) if blamed.isdisjoint(each.nodes)]
    pairs = {name: (baseline.expected[name], baseline.actual[name]) for name in baseline.errors}
    ranking = Quantisation(diagnosis.noise) if diagnosis.noise else None
    has_sought = diagnosis.checks.coverage.sought is not None
    further = [each for each in (loop.ranked() if loop else ()) if each not in culprits]
    if all(map(_only_reorders, culprits)):  # Then another input's tie may matter more.
        further += [each.culprit for each in diagnosis.ties if not _only_reorders(each.culprit)][:1]
    result = replace(
        result,
        findings=tuple(map(finding_of, culprits)),
        unlisted=len(further),
        further=tuple(replace(finding_of(each), advice=(FURTHER_ADVICE,)) for each in further),
        harmless=tuple(finding_of(each, harmless=True) for each in harmless),
        latent=tuple(map(latent_finding, diagnosis.latent.culprits if diagnosis.latent else ())),
        outputs=tuple(
            replace(each, differs=each.tensor in differing, metrics=all_metrics(*pairs[each.tensor]))
            for each in baseline.differences()
        ),
        samples=_samples(diagnosis, check.sample),
        checked=_checked(diagnosis),
        words=baseline.failure.words if baseline.failure else None,
        warnings=(*cautions(prober.graph, baseline.expected, prober.tolerance, has_sought), *result.warnings),
        quantisation=next((each.quantisation for each in found if each.quantisation), ranking),
    )
    quoted = {cause.text for finding in result.causes for cause in finding.causes}
    return with_sources(replace(result, warnings=tuple(w for w in result.warnings if w not in quoted)), prober.graph)


def export_result(fault: ExportFault, journal: Journal) -> Result:
    return _logged(Result(Verdict.DIVERGES, findings=(export_finding(fault),), outputs=fault.outputs), journal)


def _only_reorders(culprit: Culprit) -> bool:
    return culprit.tie is not None and culprit.tie.outputs_reordered


def _samples(diagnosis: Diagnosis, shown: str) -> Samples | None:
    counts = diagnosis.checks.coverage.samples
    if counts is None or (diagnosis.shown and not counts.diverging):  # Then another check is at issue.
        return None
    names = (shown, *(name for name in counts.names if name != shown)) if diagnosis.shown else ()
    return replace(counts, worst=shown, names=names, diverging=counts.diverging if names else 0)


def _checked(diagnosis: Diagnosis) -> Checked:
    covered, target, spec = diagnosis.checks.coverage, diagnosis.first.target, diagnosis.spec
    own = target.title if spec.given else "exact fp32" if target.stock else target.precision
    options = "".join(f", {printable(f'{key}={value}', 60)}" for key, value in spec.options.items())
    settings = (own + options, *["the stock settings"] * covered.stock)
    samples = covered.samples.run if covered.samples else min(len(diagnosis.samples), max(covered.steps, 1))
    parts = [
        " and ".join(settings) + (f" on {target.processor}" if target.processor else ""),
        counted(samples, "sample"),
    ]
    if covered.sizes:
        shown = "; ".join([*covered.sizes][:3]) + "; ..." * (len(covered.sizes) > 3)
        parts.append(f"{counted(len(covered.sizes), 'size')} ({shown})")
    parts.append("a first and a second call" if covered.calls > 1 else "one call")
    if covered.made_up and covered.sought:
        # What the inputs cover together holds only if all of them were compared.
        is_whole = len(covered.made_up) == len(covered.sought.inputs)
        kinds = ", ".join(covered.sought.covered if is_whole else dict.fromkeys(covered.made_up))
        within = "" if diagnosis.sought else " within the samples' range"
        parts.append(f"{counted(len(covered.made_up), 'made-up input')}{within} ({kinds})")
    if covered.steps:
        parts.append(f"{counted(covered.steps, 'step')}, each side on its own state")
    skipped = [*dict.fromkeys(map(note_text, covered.skipped)), *(covered.sought.uncovered if covered.sought else ())]
    if diagnosis.latent:
        parts.append(diagnosis.latent.covered)
        skipped += unchecked_lines(diagnosis.latent.unchecked)
    if target.stock and (spec.precision or spec.options):
        skipped.append("The stock settings, since you gave --precision or --option.")
    sizes, summary = tuple(covered.sizes), f"{', '.join(parts)}."
    worst = {f"the stock settings ({name})" if name else own: each for name, each in covered.worst.items()}
    steps = covered.steps, covered.parted_at
    return Checked(summary, settings, samples, sizes, covered.calls, *steps, tuple(skipped), worst)


def _logged(result: Result, journal: Journal) -> Result:
    notes = tuple(dict.fromkeys(map(note_text, journal.notes)))
    return replace(result, stats=journal.stats(), steps=tuple(journal.steps), warnings=notes)


def without_cures(result: Result) -> Result:
    """For a model on which `fix` and `convert` have been tried."""

    def advised(finding: Finding) -> Finding:
        commands = ("`bisect-model fix`", "`bisect-model convert`")
        own = "Change this step in your code, and export the model again."
        advice = (own if any(each in line for each in commands) else line for line in finding.advice)
        return replace(finding, advice=tuple(dict.fromkeys(advice)))

    return replace(result, findings=tuple(map(advised, result.findings)), latent=tuple(map(advised, result.latent)))
