"""Hands a suite's cases to an executor, and records what comes back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from bisect_tool.evaluate.setting import Setting
from bisect_tool.executors.file_set import FileSet, model_files
from bisect_tool.executors.local import Executor
from bisect_tool.graph.files import file_hash
from bisect_tool.suite.cases import Case
from bisect_tool.suite.ledger import Ledger
from bisect_tool.suite.result import Entry, Status
from bisect_tool.suite.trial import Task, try_case
from bisect_tool.targets.keys import hash_of

LOST = "Every process that tried it died. The reference may crash on it, or memory may have run out."


def run_suite(
    cases: Sequence[Case],
    targets: Sequence[str],
    setting: Setting,
    timeout: float | None,
    ledger: Ledger,
    executor: Executor,
) -> Iterator[Entry]:
    """An entry for each case and target, as they end. What the ledger has settled is not run again."""
    models = {case.name: case.file for case in cases if case.is_model}
    settings = (setting.precision, setting.tolerance, dict(setting.options), setting.python, setting.device, timeout)
    tasks = []
    for case in cases:
        try:
            files = _files_of(case)
            digest = hash_of(settings, [(name, file_hash(Path(files.root, name))) for name in files.names])[:32]
        except OSError as error:
            why = f"A file of this case cannot be read: {error.strerror}."
            yield from (
                ledger.add(Entry(case.name, each, Status.INCONCLUSIVE, remark=why), None, None) for each in targets
            )
            continue
        for target in targets:
            known = ledger.entries.get((case.name, target))
            if known and known.digest == digest and known.status is not Status.INCONCLUSIVE:
                yield known
            else:
                lost = Entry(case.name, target, Status.INCONCLUSIVE, digest=digest)
                tasks.append(Task(lost, files, tuple(each.name for each in case.inputs), timeout))
    sent = tasks if executor.shares_files else (replace(task, files=task.files.packed()) for task in tasks)
    for task, answer in executor.map(try_case, setting, sent):
        entry, run = answer or (replace(task.entry, remark=LOST), None)
        yield ledger.add(entry, run, models.get(entry.case))


def _files_of(case: Case) -> FileSet:
    if not case.is_model:
        from bisect_tool.suite.mluops import data_files

        return FileSet.of(case.file.parent, [case.file, *data_files(case.file)])
    inputs = (file for each in case.inputs for file in (sorted(each.glob("*.pb")) if each.is_dir() else [each]))
    return FileSet.of(case.file.parent, [*model_files(case.file), *inputs])
