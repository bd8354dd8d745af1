"""One case on one target. This runs in a job's process, which may be on another machine."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_tool.compare.metrics import METRICS, Criterion
from bisect_tool.errors import OUT_OF_MEMORY, BisectError, UsageError, is_out_of_memory
from bisect_tool.evaluate.comparison import failure_text, whole_job
from bisect_tool.executors.file_set import FileSet
from bisect_tool.executors.portable import PortableSpec
from bisect_tool.executors.workers import cached_worker
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.runs.folder import LOG
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.opening import open_run
from bisect_tool.search.result import Finding, Kind, Result, Verdict
from bisect_tool.spec import RunSpec
from bisect_tool.suite.loading import load_case
from bisect_tool.suite.result import Entry, FindingSummary, Skip, Status
from bisect_tool.suite.results_file import MODEL
from bisect_tool.targets.contract import FailureMode, Outcome
from bisect_tool.targets.launch import Launch
from bisect_tool.text import printable, quoted

MainJob = Callable[[RunSpec, Path, None, Launch], Result]
Fault = tuple[str, Criterion | None]


@dataclass(frozen=True)
class Task:
    """A case and a target, with the entry to fill in. `inputs` names the files or data sets beside the model."""

    entry: Entry
    portable: PortableSpec
    inputs: tuple[str, ...]


def check_case(main_job: MainJob, task: Task) -> tuple[Entry, FileSet | None]:
    """The entry, and the run folder of a failure. Raises only if no case could run on this target."""

    with (
        cached_worker(task.portable.session, task.entry.target, task.portable.launch) as launched,
        tempfile.TemporaryDirectory(dir=launched.scratch) as scratch,
    ):
        began, out = time.monotonic(), Path(scratch, "run")
        (launched.scratch / LOG).write_bytes(b"")  # So that a run folder has this case's log alone.
        try:
            entry = _check_examples(task, launched, out, main_job)
        except Skip as why:
            entry = replace(task.entry, status=Status.SKIPPED, remark=str(why))
        except (BisectError, OSError):
            raise
        except Exception as error:
            bug = f"bisect-model has a bug: {printable(repr(error), 300)}"
            entry = replace(task.entry, remark=OUT_OF_MEMORY if is_out_of_memory(error) else bug)
        run = FileSet.of(out, filter(Path.is_file, out.rglob("*"))).packed() if out.exists() else None
    return replace(entry, seconds=round(time.monotonic() - began, 2)), run


def _check_examples(task: Task, launched: Launch, out: Path, main_job: MainJob) -> Entry:
    spec, translation = task.portable.opened(out.with_name("case")), out.with_name(MODEL)

    def bisect(spec: RunSpec) -> Result:
        result = main_job(spec, out, None, launched)
        if spec.model == translation:  # We wrote it, so the run must keep it.
            translation.rename(out / MODEL)
        return result

    try:
        case = load_case(spec.model, task.inputs, translation, spec.seed)
    except UsageError as error:
        return replace(task.entry, remark=str(error).replace(f"{spec.model.parent}/", ""))
    for example in case.examples:
        with open_run(replace(spec, model=case.model, inputs=example.feeds), launched=launched) as run:
            own = () if spec.metric else case.criteria
            entry = _check(task.entry, run, example.outputs, own or tuple(filter(None, [run.criterion])), bisect)
        if entry.status is not Status.MATCH:
            break
    return entry


def _check(
    entry: Entry, run: OpenRun, stored: Tensors | None, criteria: tuple[Criterion, ...], bisect: Callable[..., Result]
) -> Entry:
    """`entry` is inconclusive so far. `stored` has the outputs that came with the case."""

    def faults_of(expected: Tensors, actual: Tensors) -> Iterator[Fault]:
        for name, value in expected.items():
            if not criteria and not (judgement := run.judge(value, actual[name])).agrees:
                yield f"Output {quoted(name)} differs: {judgement}.", None
            for each in criteria:
                if not replace(run.judge, criterion=each)(value, actual[name]).agrees:
                    measured = METRICS[each.name].measure(value, actual[name])
                    yield f"{each.name.upper()} is {measured:.3g}, and its threshold {each.threshold:g}.", each

    graph, feeds = run.graph, run.samples[0].load()
    computed: Tensors | None = None
    try:
        computed, remark = run.reference(feeds).outputs, ""
    except ReferenceFailure as failure:
        if stored is None:
            return replace(entry, remark=str(failure))
        remark = f"Judged by the stored outputs. {failure}"
    if computed is not None and (odd := [name for name in graph.outputs if name not in computed]):
        raise Skip(f"Output {quoted(odd[0])} is no tensor of numbers.")
    expected = computed or {}
    if stored is not None and (computed is None or any(faults_of(stored, computed))):
        if any(map(graph.is_random, graph.nodes)):
            raise Skip("Its stored outputs come from random numbers.")
        expected, remark = stored, remark or "Judged by the stored outputs, from which the reference differs."
    outcome = run.target.run(whole_job(run, feeds, expected))
    faults = [] if outcome.failure else list(faults_of(expected, outcome.values))
    if not (outcome.failure or faults):
        # A match also promises a second call, other sizes and the stock settings, which only the reference can judge.
        if expected is not computed or criteria != tuple(filter(None, [run.criterion])) or run.diagnosis().check():
            return replace(entry, status=Status.MATCH, remark=remark)
        return _diagnosed(entry, bisect(run.spec), [remark])
    seen = _unbisected(entry, outcome, faults)
    if computed is None:
        return replace(seen, remark=f"Not bisected. {remark}")
    if not outcome.failure and not any(faults_of(computed, outcome.values)):
        return replace(entry, remark="The target and the reference agree, and both differ from the stored outputs.")
    spec = run.spec
    if faults and (broken := faults[0][1]):
        spec = replace(spec, metric=broken.name, tolerance=max(broken.threshold, sys.float_info.min))
    result = bisect(spec)
    if (
        result.verdict is Verdict.MATCH
        and not any(each.differing for each in result.outputs)
        and not any(map(graph.is_random, graph.nodes))
    ):
        again = f"{seen.findings[0].summary} A second run matched."
        return replace(seen, findings=(FindingSummary(Kind.NONDETERMINISTIC, (), again),))
    if result.verdict is Verdict.INCONCLUSIVE:
        return replace(seen, remark=f"Not bisected. {result.reason}")
    return _diagnosed(entry, result, [remark, *(text for text, criterion in faults if criterion)])


def _diagnosed(entry: Entry, result: Result, remarks: list[str]) -> Entry:
    remark = "\n".join(filter(None, [*remarks, result.reason]))
    return replace(entry, status=Status(result.verdict), findings=tuple(map(_summary, result.findings)), remark=remark)


def _summary(finding: Finding) -> FindingSummary:
    doubt = "" if finding.proved or finding.kind is Kind.UNEXPLAINED else " This is not proved."
    return FindingSummary(finding.kind, finding.nodes, finding.summary + doubt)


def _unbisected(entry: Entry, outcome: Outcome, faults: list[Fault]) -> Entry:
    if (failure := outcome.failure) is None:
        return replace(entry, status=Status.DIVERGES, findings=(FindingSummary(Kind.UNEXPLAINED, (), faults[0][0]),))
    kind = Kind.UNSUPPORTED if failure.how is FailureMode.REFUSED else Kind.CRASH
    return replace(entry, status=Status.FAILS, findings=(FindingSummary(kind, (), failure_text(failure)),))
