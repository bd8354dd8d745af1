"""Hands a suite's cases to an executor, and records what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.executors.file_set import FileSet, model_files
from bisect_tool.executors.local import LOST, Executor
from bisect_tool.executors.portable import PortableSpec, checked_target
from bisect_tool.graph.files import file_hash
from bisect_tool.progress import Progress
from bisect_tool.spec import RunSpec
from bisect_tool.suite.cases import Case, converted_files
from bisect_tool.suite.check import MainJob, Task, check_case
from bisect_tool.suite.result import Entry, Status
from bisect_tool.suite.results_file import ResultsFile
from bisect_tool.targets.keys import hash_of
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.text import quoted


def targets_of(spec: RunSpec, names: Sequence[str], here: bool, progress: Progress) -> list[str]:
    """Those that were named, or else those whose files --converted holds."""
    if spec.converted and not spec.converted.exists():
        raise UsageError(f"--converted {quoted(str(spec.converted))} does not exist.")
    if spec.converted and spec.converted.is_dir():
        found = {file.suffix.lower() for file in spec.converted.rglob("*")}
        names = names or [
            name for name, each in BACKENDS.items() if each.artifact and found & {*each.artifact.suffixes}
        ]
        spec = replace(spec, converted=None)
    specs = [replace(spec, target=each) for each in names] or [spec]
    return list(dict.fromkeys(checked_target(each, here, progress) for each in specs))


def run_suite(
    cases: Sequence[Case], targets: Sequence[str], spec: RunSpec, results: ResultsFile, executor: Executor, job: MainJob
) -> Iterator[Entry]:
    """An entry for each case and target, as they end. What `results` has settled is not run again."""
    converted = {each: converted_files(cases, spec.converted, parse_target(each)) for each in targets if spec.converted}
    tasks = []
    for case in cases:
        for target in targets:
            entry, file = Entry(case.name, target, Status.INCONCLUSIVE), converted.get(target, {}).get(case.name)
            if spec.converted and not file:
                yield results.add(replace(entry, remark="--converted holds no file of this model's name."))
                continue
            try:
                own = replace(spec, model=case.file, target=target, converted=file, cache=False, find_all=True)
                portable = PortableSpec.of(own, _files_of(case))  # With `find_all`, a known finding hides no new one.
                entry = replace(entry, digest=_digest(portable))
            except OSError as error:
                yield results.add(replace(entry, remark=f"A file of this case cannot be read: {error.strerror}."))
                continue
            known = results.entries.get((case.name, target))
            if known and known.digest == entry.digest and known.status is not Status.INCONCLUSIVE:
                yield known
            else:
                tasks.append(Task(entry, portable, tuple(each.name for each in case.inputs)))
    sent = tasks if executor.shares_files else (replace(task, portable=task.portable.packed()) for task in tasks)
    for task, answer in executor.map(check_case, job, sent):
        yield results.add(*(answer or (replace(task.entry, remark=LOST), None)), task.portable.spec)


def _digest(portable: PortableSpec) -> str:
    """A setting of the second line counts only if it is given, so that results stored without it still stand."""
    spec, python = portable.spec, portable.spec.python and str(portable.spec.python)
    settings = [spec.precision or "fp32", spec.tolerance, dict(spec.options), python, spec.device, spec.timeout]
    more = [spec.metric, spec.calibration, spec.seed, spec.probe_timeout, spec.strategy != "auto"]
    files = [(name, file_hash(Path(each.root, name))) for each in portable.files.values() for name in each.names]
    return hash_of(settings + more * any(more), files)[:32]


def _files_of(case: Case) -> FileSet:
    if not case.is_model:
        from bisect_tool.suite.mluops import data_files

        return FileSet.of(case.file.parent, [case.file, *data_files(case.file)])
    inputs = (file for each in case.inputs for file in (sorted(each.glob("*.pb")) if each.is_dir() else [each]))
    return FileSet.of(case.file.parent, [*model_files(case.file), *inputs])
