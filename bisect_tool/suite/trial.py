"""One case on one target. This runs in a job's process, which may be on another machine."""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bisect_tool.api.bisect import diagnose
from bisect_tool.compare.difference import differs
from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.errors import BisectError, UsageError
from bisect_tool.evaluate.setting import Setting
from bisect_tool.executors.file_set import FileSet
from bisect_tool.executors.workers import cached_worker
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import default_memory
from bisect_tool.reference.runtime import Reference, ReferenceFailure
from bisect_tool.runs.folder import LOG
from bisect_tool.search.journal import Journal
from bisect_tool.search.prober import Prober
from bisect_tool.search.result import Finding, Kind, Result, Verdict
from bisect_tool.spec import RunSpec
from bisect_tool.suite.ledger import MODEL
from bisect_tool.suite.loading import Example, Loaded, load_case
from bisect_tool.suite.result import Blame, Entry, Skip, Status
from bisect_tool.targets.contract import FailureMode, Job, Outcome, spec_of
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.launch import Launch
from bisect_tool.text import printable, quoted


@dataclass(frozen=True)
class Task:
    entry: Entry
    """To be filled in."""
    files: FileSet
    """The case's own file comes first."""
    inputs: tuple[str, ...]
    timeout: float | None


def try_case(setting: Setting, task: Task) -> tuple[Entry, FileSet | None]:
    """The entry, and the run folder of a failure. Raises only if no case could run on this target."""
    target = task.entry.target
    with (
        cached_worker(setting.session, target, partial(setting.launched, target)) as launched,
        tempfile.TemporaryDirectory(dir=launched.scratch) as scratch,
    ):
        converter = launched.converter(setting.options, setting.precision, cache=False)
        began, out = time.monotonic(), Path(scratch, "run")
        try:
            entry = Trial(setting, task, launched, converter, out).run()
        except (BisectError, OSError):
            raise
        except Exception as error:
            entry = _undecided(task.entry, f"bisect-model has a bug: {printable(repr(error), 300)}")
        run = FileSet.of(out, filter(Path.is_file, out.rglob("*"))).packed() if out.exists() else None
    return replace(entry, seconds=round(time.monotonic() - began, 2)), run


def _undecided(entry: Entry, why: object) -> Entry:
    return replace(entry, status=Status.INCONCLUSIVE, remark=str(why))


@dataclass
class Trial:
    setting: Setting
    task: Task
    launched: Launch
    converter: Converter
    out: Path

    def run(self) -> Entry:
        entry, files = self.task.entry, self.task.files
        (self.launched.scratch / LOG).write_bytes(b"")  # So that a run folder has this case's log alone.
        root = files.opened(self.out.with_name("case"))
        try:
            case = load_case(root, files.names[0], self.task.inputs, self.out.with_name(MODEL))
        except Skip as why:
            return replace(entry, status=Status.SKIPPED, remark=str(why))
        except UsageError as error:
            return _undecided(entry, str(error).replace(f"{root}/", ""))
        for example in case.examples:
            entry = self._try(case, example)
            if entry.status is not Status.MATCH:
                break
        return entry

    def _try(self, case: Loaded, example: Example) -> Entry:
        entry, graph, stored = self.task.entry, case.graph, example.outputs
        reference = Reference(graph, example.feeds, self.launched.scratch, default_memory())
        computed: Tensors | None = None
        try:
            computed, remark = reference.outputs, ""
        except ReferenceFailure as failure:
            if stored is None:
                return _undecided(entry, failure)
            remark = f"Judged by the stored outputs. {failure}"
        if computed is not None and (odd := [name for name in graph.outputs if name not in computed]):
            return replace(entry, status=Status.SKIPPED, remark=f"Output {quoted(odd[0])} is no tensor of numbers.")
        expected = stored if computed is None else computed
        assert expected is not None
        if stored is not None and (computed is None or any(self._faults(case, stored, computed))):
            if any(map(graph.is_random, graph.nodes)):
                return replace(entry, status=Status.SKIPPED, remark="Its stored outputs come from random numbers.")
            expected, remark = stored, remark or "Judged by the stored outputs, from which the reference differs."
        prober = Prober(reference, self.converter, self.setting.limit, Journal())
        outcome = prober.run(Job(graph.model, example.feeds, [spec_of(*each) for each in expected.items()]))
        faults = [] if outcome.failure else list(self._faults(case, expected, outcome.values))
        if not (outcome.failure or faults):
            return replace(entry, status=Status.MATCH, remark=remark)
        seen = _unbisected(entry, outcome, faults)
        if computed is None:
            return replace(seen, remark=f"Not bisected. {remark}")
        if not outcome.failure and not any(self._faults(case, computed, outcome.values)):
            return _undecided(entry, "The target and the reference agree, and both differ from the stored outputs.")
        result = self._bisect(case, example, faults[0][1] if faults else None)
        if result.verdict is Verdict.MATCH:
            again = f"{seen.findings[0].summary} A second run matched."
            return replace(seen, findings=(Blame(Kind.NONDETERMINISTIC, (), again),))
        if result.verdict is Verdict.INCONCLUSIVE:
            return replace(seen, remark=f"Not bisected. {result.reason}")
        findings = tuple(map(_blame, result.findings))
        remarks = [remark, *(text for text, criterion in faults if criterion), result.reason]
        return replace(entry, status=Status(result.verdict), findings=findings, remark="\n".join(filter(None, remarks)))

    def _faults(self, case: Loaded, expected: Tensors, actual: Tensors) -> Iterator[tuple[str, Criterion | None]]:
        for name, value in expected.items():
            if not case.criteria and differs(value, actual[name], self.setting.limit):
                yield f"Output {quoted(name)} differs.", None
            for each in case.criteria:
                metric = METRICS[each.name]
                if not metric.passes(measured := metric.measure(value, actual[name]), each.threshold):
                    yield f"{each.name.upper()} is {measured:.3g}, and its threshold {each.threshold:g}.", each

    def _bisect(self, case: Loaded, example: Example, criterion: Criterion | None) -> Result:
        setting = self.setting
        request = RunSpec(
            model=case.model,
            inputs=None if example.generated else example.feeds,
            precision=setting.precision,
            tolerance=max(criterion.threshold, sys.float_info.min) if criterion else setting.tolerance,
            metric=criterion.name if criterion else None,
            find_all=True,  # Otherwise a known finding would hide a new one.
            strategy="auto",
            options=setting.options,
            device=setting.device,
            shapes={},
            ranges={},
            seed=0,
            timeout=self.task.timeout,
            probe_timeout=None,
            memory=None,
            cache=False,
        )
        result = diagnose(request, self.out, launched=self.launched)
        if case.model.parent == self.out.parent:  # We wrote it, so the run must keep it.
            case.model.rename(self.out / MODEL)
        return result


def _blame(finding: Finding) -> Blame:
    doubt = "" if finding.proved or finding.kind is Kind.UNEXPLAINED else " This is not proved."
    return Blame(finding.kind, finding.nodes, finding.summary + doubt)


def _unbisected(entry: Entry, outcome: Outcome, faults: list[tuple[str, Criterion | None]]) -> Entry:
    if (failure := outcome.failure) is None:
        return replace(entry, status=Status.DIVERGES, findings=(Blame(Kind.UNEXPLAINED, (), faults[0][0]),))
    kind = Kind.UNSUPPORTED if failure.how is FailureMode.REFUSED else Kind.CRASH
    summary = f"{str(failure).capitalize()}: {printable(' '.join(failure.words.split()), 300)}"
    return replace(entry, status=Status.FAILS, findings=(Blame(kind, (), summary),))
