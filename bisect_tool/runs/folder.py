"""The run folder and its `report.json`."""

import errno
import itertools
import json
import os
import re
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.runs.opening import check_free
from bisect_tool.search.result import Result
from bisect_tool.text import printable, quoted

FORMAT = 1
REPORT = "report.json"
CONVERSION, LEFT = "convert.json", "left"
"""What `convert` writes in place of a report, and its run of what nothing cured."""
INPUTS = "inputs.npz"
LOG = "target.log"
RUNS = Path("bisect-runs")
MAX_REPORT_BYTES = 512 * 2**20


def new_folder(out: Path | None, title: str, marker: str) -> Path:
    """Making the empty file `marker` is what claims it."""
    if out:
        check_free(out)
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]+', '_', title)[:60]}"
    fresh = (RUNS / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    for folder in [out] if out else fresh:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / marker).touch(exist_ok=False)
        except OSError as error:
            if error.errno == errno.ENOSPC:  # No fault of the arguments.
                raise
            if os.path.lexists(folder / marker):
                continue
            raise UsageError(
                f"{quoted(str(folder))} cannot be written to: {error.strerror}. Name another with --out."
            ) from None
        return folder
    raise UsageError(f"--out {quoted(str(out))} is in use by another run. Expected a new or empty folder.")


def claim_folder(out: Path | None, title: str, first: Result) -> Path:
    """A folder that no other run writes to. It has a valid report from the start, whatever happens later."""
    folder = new_folder(out, title, REPORT)
    try:
        write_report(first, folder)
    except OSError:
        (folder / REPORT).unlink()
        raise
    return folder


def encode(result: Result) -> bytes:
    fields = msgspec.to_builtins(replace(result, folder=None))
    del fields["folder"]
    # A path can hold bytes that are no text, which msgspec refuses and the standard library escapes.
    return json.dumps({"format": FORMAT, **fields}, indent=1, allow_nan=False).encode() + b"\n"


def write_report(result: Result, folder: Path) -> None:
    replace_file(folder / REPORT, encode(result))


def replace_file(path: Path, content: bytes) -> None:
    """All or nothing, so that a full disk leaves the file as it was."""
    draft = path.with_name(f".{path.name}.part")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_run(path: Path) -> Result:
    """`path` is a run folder, or its `report.json`."""
    file = path if path.is_file() else path / REPORT
    shown = quoted(str(path))
    if not file.is_file() and conversion_folder(path):
        left = f" What is left there is a run: {quoted(str(path / LEFT))}." if (path / LEFT).is_dir() else ""
        raise UsageError(f"{shown} is from `bisect-model convert`, and holds no search. `show` prints it.{left}")
    if not file.is_file():
        raise UsageError(f"{shown} is not a run. Expected a folder with a {REPORT}, such as one under {RUNS}/.")
    if file.stat().st_size > MAX_REPORT_BYTES:
        raise UsageError(f"{shown} is not a run: its report is over 512 MiB.")
    try:
        fields = json.loads(file.read_bytes())
        if fields["format"] > FORMAT:
            raise UsageError(f"{shown} was written by a newer bisect-model. Upgrade to open it.")
        return replace(msgspec.convert({**fields, "folder": None}, Result, dec_hook=_path), folder=file.parent)
    except (OSError, ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{shown} has no readable {REPORT}: {printable(str(error), 200)}") from None


def conversion_folder(path: Path) -> Path | None:
    """The folder, if `path` is one that `convert` wrote, or its convert.json."""
    folder = path.parent if path.name == CONVERSION and path.is_file() else path
    return folder if (folder / CONVERSION).is_file() else None


def tolerance_of(result: Result) -> Tolerance:
    return Tolerance(result.setup.tolerance, result.setup.floor, coarse=result.target.precision != "fp32")


def place_in(result: Result, relative: str) -> Path:
    """A path that a report names. The report may come from a stranger, so it must stay in the run's folder."""
    assert result.folder
    path = result.folder / relative
    if not path.resolve().is_relative_to(result.folder.resolve()):
        raise UsageError(f"The report names {quoted(relative)}, which is outside its run folder.")
    return path


def latest_run(or_conversion: bool = False) -> Path:
    reports = [*RUNS.glob(f"*/{REPORT}"), *(RUNS.glob(f"*/{CONVERSION}") if or_conversion else ())]
    reports.sort(key=lambda report: report.stat().st_mtime)
    if not reports:
        raise UsageError(
            f"There is no run under {RUNS}/. Name a run folder, or make one: bisect-model MODEL --target T"
        )
    return reports[-1].parent


def _path(_: type, value: str) -> Path:
    return Path(value)
