"""What `--input` names, as samples: each one a full set of the model's inputs, read when it is needed."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.inputs import foreign
from bisect_tool.inputs.foreign import Specs
from bisect_tool.inputs.formats import RAW_SUFFIXES, TEXT_SUFFIXES, named_pb, read_raw, read_text
from bisect_tool.inputs.images import IMAGE_SUFFIXES, Preprocessing, load_image
from bisect_tool.inputs.read import checked, read_inputs
from bisect_tool.inputs.specs import expectation
from bisect_tool.text import listed, quoted

SUFFIXES = (".npz", ".npy", ".pb", ".json", *IMAGE_SUFFIXES, *RAW_SUFFIXES, *TEXT_SUFFIXES)
MOST_SAMPLES = 100_000
MOST_DEPTH = 3
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    """One full set of a model's inputs, not yet read."""

    name: str
    load: Callable[[], Arrays]


def read_samples(items: Sequence[str | os.PathLike[str]], specs: Specs, preprocessing: Preprocessing) -> list[Sample]:
    """Each item is a path, or `NAME=PATH` for one of several inputs."""
    named = [_split(os.fspath(item), specs) for item in items]
    if not any(name for name, _ in named):
        return [sample for _, path in named for sample in _all_in(path, specs, preprocessing)]
    if not all(name for name, _ in named):
        raise UsageError("Some --input values are NAME=FILE and others are not. Name all of them, or none.")
    if missing := [name for name in specs if name not in dict(named)]:
        raise UsageError(f"--input gives nothing for {listed(map(quoted, missing))}. {expectation(specs)}")
    columns: dict[str, list[Sample]] = {name: [] for name in specs}
    for name, path in named:
        columns[name] += _all_in(path, {name: specs[name]}, preprocessing)
    count = max(map(len, columns.values()))
    if {len(column) for column in columns.values()} - {1, count}:
        counts = listed(f"{len(column):,} for {quoted(name)}" for name, column in columns.items())
        raise UsageError(f"--input gives unequal numbers of samples: {counts}. Expected the same number, or one.")
    rows = ([column[row % len(column)] for column in columns.values()] for row in range(count))
    return [Sample(", ".join(part.name for part in parts), partial(_joined, parts)) for parts in rows]


def _joined(parts: list[Sample]) -> Arrays:
    return {name: value for part in parts for name, value in part.load().items()}


def _split(item: str, specs: Specs) -> tuple[str, Path]:
    if os.path.exists(item) or "=" not in item:  # noqa: PTH110  # Path.exists raises if a name is too long.
        return "", Path(item)
    if name := max((name for name in specs if item.startswith(f"{name}=")), key=len, default=""):
        return name, Path(item[len(name) + 1 :]).expanduser()  # A shell leaves the tilde alone after NAME=.
    raise UsageError(f"--input {quoted(item)} is neither a file nor NAME=FILE for an input. {expectation(specs)}")


def _all_in(path: Path, specs: Specs, preprocessing: Preprocessing) -> list[Sample]:
    shown = quoted(str(path))
    if not (path.is_file() or path.is_dir()):
        raise UsageError(f"The input {shown} does not exist. Expected a file or a folder. {expectation(specs)}")
    samples = list(islice(_samples(path, path.name or str(path), specs, preprocessing, 0), MOST_SAMPLES + 1))
    if not 0 < len(samples) <= MOST_SAMPLES:
        amount = f"more than {MOST_SAMPLES:,} samples, the limit" if samples else "no sample"
        raise UsageError(f"The input {shown} holds {amount}. Samples are files that end in {', '.join(SUFFIXES)}.")
    return samples


def _samples(path: Path, name: str, specs: Specs, preprocessing: Preprocessing, depth: int) -> Iterator[Sample]:
    def sample(read: Callable[[], Arrays], title: str = name) -> Sample:
        def load() -> Arrays:
            try:
                return checked(read(), specs, quoted(str(path)))
            except OSError as error:
                raise UsageError(f"The input {quoted(str(path))} cannot be read: {error.strerror}.") from None

        return Sample(title, load)

    if path.is_file() and path.suffix.lower() == ".json" and isinstance(content := foreign.read_json(path), list):
        for number, each in enumerate(content, 1):
            title = f"{name} #{number}" if len(content) > 1 else name
            yield sample(partial(foreign.decode_polygraphy, each, quoted(str(path))), title)
    elif path.is_file():
        yield sample(partial(_read_file, path, specs, preprocessing))
    elif (path / foreign.MNN_INDEX).is_file():
        yield sample(partial(foreign.read_mnn_folder, path / foreign.MNN_INDEX, specs))
    elif foreign.test_data_files(path):
        yield sample(partial(foreign.read_test_data, path, specs))
    elif depth < MOST_DEPTH:
        for entry in _entries(path):
            yield from _samples(entry, f"{name}/{entry.name}", specs, preprocessing, depth + 1)


def _entries(folder: Path) -> list[Path]:
    """Text beside other samples is labels or notes."""
    entries = sorted(
        each
        for each in folder.iterdir()
        if not each.name.startswith(".") and (each.is_dir() or (each.is_file() and each.suffix.lower() in SUFFIXES))
    )
    return [each for each in entries if each.suffix.lower() not in (".json", *TEXT_SUFFIXES)] or entries


def _read_file(path: Path, specs: Specs, preprocessing: Preprocessing) -> Arrays:
    suffix, shown = path.suffix.lower(), quoted(str(path))
    if suffix not in SUFFIXES:
        raise UsageError(f"The format of the input {shown} is not known. Expected {', '.join(SUFFIXES)}.")
    if suffix in (".npz", ".npy"):
        return read_inputs(path, specs)
    if suffix == ".json":
        return foreign.read_mnn_folder(path, specs)
    if len(specs) != 1:
        raise UsageError(f"{shown} holds one tensor. {expectation(specs)} Give each as --input NAME=FILE.")
    [spec] = specs.values()
    if suffix == ".pb":
        return {spec.name: named_pb(path)[1]}
    if suffix in IMAGE_SUFFIXES:
        return {spec.name: load_image(path, spec, preprocessing)}
    return {spec.name: (read_raw if suffix in RAW_SUFFIXES else read_text)(path, spec)}
