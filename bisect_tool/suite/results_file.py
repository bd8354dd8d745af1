"""A suite's folder. Each entry is written as it ends, so that a stopped suite can go on."""

import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from bisect_tool.errors import UsageError
from bisect_tool.executors.file_set import FileSet
from bisect_tool.graph.files import whole_path
from bisect_tool.runs.folder import read_run
from bisect_tool.search.result import Result
from bisect_tool.spec import RunSpec
from bisect_tool.suite.result import Entry
from bisect_tool.targets.keys import hash_of
from bisect_tool.text import quoted

FORMAT = 1
RESULTS = "results.jsonl"
LOCK = ".lock"
MODEL = "model.onnx"


class ResultsFile:
    """The entries of `results.jsonl`, and the run folders of the failures beside it."""

    def __init__(self, folder: Path, write_reports: Callable[[Result], None]) -> None:
        self.folder, self._file, self._write_reports = folder, folder / RESULTS, write_reports
        self.entries: dict[tuple[str, str], Entry] = {}
        content = self._file.read_bytes()
        whole = content[: content.rfind(b"\n") + 1]  # A killed suite may have left half a line.
        for number, line in enumerate(whole.splitlines(), 1):
            if line.strip():
                entry = self._decoded(line, number)
                self.entries[entry.case, entry.target] = entry
        with self._file.open("r+b") as file:
            file.truncate(len(whole))

    def add(self, entry: Entry, run: FileSet | None = None, spec: RunSpec | None = None) -> Entry:
        """`run` was made elsewhere, on copies of the files of `spec`, or else on a model that it brings along."""
        place = Path("runs", _file_name(entry.target), _file_name(entry.case))
        folder = self.folder / place
        shutil.rmtree(folder, ignore_errors=True)
        if run and spec:
            result = read_run(run.opened(folder))
            path = whole_path(folder / MODEL if MODEL in run.names else spec.model)
            self._write_reports(replace(result, model=replace(result.model, path=str(path))))
            entry = replace(entry, run=place.as_posix())
        with self._file.open("a", encoding="ascii") as file:
            file.write(json.dumps({"format": FORMAT, **msgspec.to_builtins(entry)}) + "\n")
        self.entries[entry.case, entry.target] = entry
        return entry

    def _decoded(self, line: bytes, number: int) -> Entry:
        shown = quoted(str(self._file))
        try:
            fields = json.loads(line)
            if fields["format"] > FORMAT:
                raise UsageError(f"{shown} was written by a newer bisect-model. Upgrade to resume it.")
            return msgspec.convert(fields, Entry)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UsageError(f"Line {number:,} of {shown} is damaged. Delete it, and its case runs again.") from None


@contextmanager
def open_results(folder: Path, write_reports: Callable[[Result], None]) -> Iterator[ResultsFile]:
    if not (folder / RESULTS).is_file():
        raise UsageError(f"--resume {quoted(str(folder))} has no {RESULTS}. Expected the folder of an earlier suite.")
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise UsageError(f"{quoted(str(folder))} is in use by a suite that is still running.") from None
    try:
        with held:
            yield ResultsFile(folder, write_reports)
    finally:
        if not (folder / RESULTS).stat().st_size:  # Nothing ran, so the next try may have the same --out.
            for name in (RESULTS, LOCK):
                (folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()


def _file_name(name: str) -> str:
    """Safe anywhere, and apart from every other name's where letter case does not count."""
    plain = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[-80:]
    return (
        plain
        if plain == name and not re.fullmatch(r"con|prn|aux|nul|(com|lpt)\d", name)
        else f"{plain}-{hash_of(name)[:6]}"
    )
