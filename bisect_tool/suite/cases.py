"""The cases under the paths that the user names."""

import fnmatch
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.runs.folder import INPUTS, REPORT, RUNS
from bisect_tool.suite.results_file import RESULTS
from bisect_tool.targets.registry import TargetChoice
from bisect_tool.text import counted, quoted

MODEL_SUFFIX = ".onnx"
SUFFIXES = (MODEL_SUFFIX, ".prototxt", ".pb")
DATA_SET = re.compile(r"test_data_set_(\d+)")
STOCK_ENDING = re.compile(r"(\.ncnn|_float32)$")  # What pnnx and onnx2tf add to a model's stem.
MOST_CASES = 100_000
EXPECTED = "Expected .onnx models, ONNX test folders, or MLU-OPS .prototxt and .pb cases."


@dataclass(frozen=True)
class Case:
    """A model or an MLU-OPS case, under the name that results and baselines know it by."""

    name: str
    file: Path
    inputs: tuple[Path, ...] = ()
    """Files or `test_data_set_N` folders beside the model. With none, an input is generated."""

    @property
    def is_model(self) -> bool:
        return self.file.suffix.lower() == MODEL_SUFFIX


def find_cases(paths: Sequence[Path], filters: Sequence[str] = ()) -> list[Case]:
    """Named from the path that they were found under, so that a baseline holds wherever that path is."""
    found: dict[Path, Case] = {}
    for path in paths:
        cases = list(_under(path))
        if not cases:
            raise UsageError(
                f"{quoted(str(path))} {'holds no case' if path.exists() else 'does not exist'}. {EXPECTED}"
            )
        found = {case.file.absolute(): case for case in cases} | found
    uses = Counter(case.name for case in found.values())
    cases = [replace(case, name=case.file.as_posix()) if uses[case.name] > 1 else case for case in found.values()]
    cases.sort(key=lambda case: case.name)
    chosen = [case for case in cases if not filters or any(_matches(case.name, each) for each in filters)]
    if not chosen:
        raise UsageError(f"--filter leaves none of {counted(len(cases), 'case')}, such as {quoted(cases[0].name)}.")
    return chosen


def converted_files(cases: Sequence[Case], place: Path, target: TargetChoice) -> dict[str, Path]:
    """For each case, the file under `place` that has its path, or else its stem if that is nobody else's."""
    if place.is_file() and len(cases) > 1:
        raise UsageError(f"--converted names one file, and there are {len(cases):,} cases. Name a folder of them.")
    if place.is_file():
        return {cases[0].name: place}
    suffixes = target.backend.artifact.suffixes if target.backend.artifact else ()
    files = [file for file in sorted(place.rglob("*")) if file.suffix.lower() in suffixes]
    by_path = {STOCK_ENDING.sub("", file.relative_to(place).with_suffix("").as_posix()): file for file in files}
    paths = {case.name: case.name.removesuffix(case.file.suffix) for case in cases}
    uses = [Counter(Path(each).name for each in side) for side in (by_path, paths.values())]
    by_stem = {stem: file for path, file in by_path.items() if uses[0][stem := Path(path).name] == uses[1][stem] == 1}
    return {name: file for name, path in paths.items() if (file := by_path.get(path) or by_stem.get(Path(path).name))}


def _matches(name: str, pattern: str) -> bool:
    name, pattern = name.lower(), pattern.lower()
    return pattern in name or fnmatch.fnmatchcase(name, pattern)


def _under(path: Path) -> Iterator[Case]:
    if path.is_file():
        if path.suffix.lower() in SUFFIXES:
            yield from (replace(case, name=path.name) for case in _in(path.parent, path.parent) if case.file == path)
        return
    count, seen = 0, set()
    for top, folders, files in os.walk(path, followlinks=True):
        folder, real = Path(top), os.path.realpath(top)
        if real in seen or (folder != path and {REPORT, RESULTS} & set(files)):  # Our own results hold models too.
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(each for each in folders if not (each[0] == "." or each == RUNS.name or _is_data(each)))
        for case in _in(folder, path):
            if (count := count + 1) > MOST_CASES:
                raise UsageError(f"{quoted(str(path))} holds more than {MOST_CASES:,} cases, which is the limit.")
            yield case


def _is_data(name: str) -> bool:
    return DATA_SET.fullmatch(name) is not None


def _in(folder: Path, root: Path) -> Iterator[Case]:
    entries = sorted(each for each in folder.iterdir() if not each.name.startswith("."))
    files = [each for each in entries if each.suffix.lower() in SUFFIXES and each.is_file()]
    alone = sum(each.suffix.lower() == MODEL_SUFFIX for each in files) == 1
    data_sets = sorted((each for each in entries if _is_data(each.name)), key=lambda each: (len(each.name), each))
    for file in files:
        case = Case(file.relative_to(root).as_posix(), file)
        if not case.is_model:
            yield case
        elif data_sets and alone:
            name = folder.resolve().name if folder == root else folder.relative_to(root).as_posix()
            yield Case(name, file, tuple(data_sets))
        else:
            beside = [file.with_suffix(".npz"), file.with_suffix(".npy"), *[folder / INPUTS] * alone]
            yield replace(case, inputs=tuple(filter(Path.is_file, beside))[:1] or tuple(data_sets))
