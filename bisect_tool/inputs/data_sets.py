"""What `--data` names, as samples with or without labels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bisect_tool.errors import UsageError
from bisect_tool.inputs.data_lists import SUFFIXES, Row, read_lines, read_list, read_names
from bisect_tool.inputs.images import IMAGE_SUFFIXES, Preprocessing, channel_axis
from bisect_tool.inputs.paddle_config import is_config, read_config
from bisect_tool.inputs.samples import Arrays, Sample, read_samples
from bisect_tool.inputs.specs import InputSpec
from bisect_tool.text import counted, quoted

Specs = dict[str, InputSpec]
# 7, 7.0, or 7.000e+00 as numpy saves it. 7.000 could be seven thousand.
NUMBER = re.compile(r"\+?[0-9]{1,9}([.,]0{1,2}|(\.[0-9]+)?[eE]\+[0-9]{1,2})?")


@dataclass(frozen=True)
class LabelledSample:
    """A sample, its file, and its label if it has one."""

    sample: Sample
    file: Path
    label: str = ""
    """As the user wrote it: a class's number or name."""
    line: int | None = None
    """In the list, if there is one."""

    @property
    def is_image(self) -> bool:
        return self.file.suffix.lower() in IMAGE_SUFFIXES


@dataclass(frozen=True)
class DataSet:
    """The samples of `--data`, with what a config says of them."""

    source: Path
    items: list[LabelledSample]
    preprocessing: Preprocessing
    names: Path | None = None
    top_k: int | None = None


@dataclass(frozen=True)
class Labels:
    """The samples' classes as numbers, and the classes' names."""

    numbers: list[int] | None = None
    """Each item's class."""
    names: list[str] | None = None
    note: str = ""


def read_data(path: Path, specs: Specs, image: Mapping[str, Any]) -> DataSet:
    """`image` has the user's keywords for `Preprocessing`, which win over a config's."""
    if not path.exists():
        raise UsageError(f"--data {quoted(str(path))} does not exist. Expected a folder, a list or a config.txt.")
    if path.is_dir() or path.suffix.lower() in (*SUFFIXES, ".json"):
        return _from_folder(path, specs, Preprocessing(**image))
    if not is_config(lines := read_lines(path)):
        return _from_list(path, read_list(path, lines), specs, Preprocessing(**image))
    config = read_config(path, lines)
    preprocessing = Preprocessing(**{**config.image, **image})
    for spec in specs.values() if preprocessing.size else ():
        shape = spec.shape or ()
        sides = shape[-2:] if channel_axis(shape) == -3 else shape[-3:-1]
        if any(isinstance(side, int) and (side, side) != preprocessing.size for side in sides):
            raise UsageError(f"The crop_size of {quoted(str(path))} is not the size of the model's input, {spec}.")
    data = _from_list(config.samples, read_list(config.samples, read_lines(config.samples)), specs, preprocessing)
    return replace(data, names=config.names, top_k=config.top_k)


def _from_folder(path: Path, specs: Specs, preprocessing: Preprocessing) -> DataSet:
    items = []
    for sample in read_samples([path], specs, preprocessing):
        name = sample.name.removeprefix(f"{path.name or path}/")
        folder, nested, _ = name.partition("/")
        items.append(
            LabelledSample(replace(sample, name=name), path / name if path.is_dir() else path, folder * bool(nested))
        )
    return DataSet(path, items, preprocessing)


def _from_list(path: Path, rows: list[Row], specs: Specs, preprocessing: Preprocessing) -> DataSet:
    def load(file: Path) -> Arrays:
        return read_samples([file], specs, preprocessing)[0].load()

    files = [path.parent / row.file for row in rows]
    pairs = zip(rows, files, strict=True)
    items = [LabelledSample(Sample(row.file, partial(load, file)), file, row.label, row.line) for row, file in pairs]
    return DataSet(path, items, preprocessing)


def labels_of(data: DataSet, classes: int | None, names_file: Path | None) -> Labels:
    """`classes` is how many the model has, if it is a classifier."""
    listed, given = data.items[0].line is not None, {item.label for item in data.items}
    if classes is None:
        if names_file or (listed and any(given)):
            return Labels(note="The labels were not used, since the outputs are not read as classes.")
        return Labels()
    file = names_file or data.names
    names = read_names(file, classes) if file else None
    if not any(given):
        return Labels(names=names)
    numbers = _numbered(given, classes, names)
    if not (listed or names or all(given)) or (not (listed or names) and len(numbers) < len(given) != classes):
        why = f"the model has {classes:,} classes" if all(given) else "some samples lie outside them"
        note = f"The {counted(len(given - {''}), 'folder')} gave no labels, since {why}. --labels names the classes."
        return Labels(note=note)
    note = ""
    if not (listed or names) and len(numbers) < len(given):
        names = sorted(given, key=lambda name: (int(name) if name.isdecimal() else 0, name))
        numbers = {name: number for number, name in enumerate(names)}
        note = "The classes are the folders in sorted order. If the model's order is another, give it with --labels."
    if bad := next((item for item in data.items if item.label not in numbers), None):
        place = (
            f"Line {bad.line:,} of {quoted(str(data.source))}" if listed else f"The folder of {quoted(bad.sample.name)}"
        )
        known = f"or just one name in {quoted(str(file))}" if file else "or a name together with --labels"
        raise UsageError(f"{place} gives the class {quoted(bad.label)}. Expected 0 to {classes - 1:,}, {known}.")
    return Labels([numbers[item.label] for item in data.items], names, note)


def _numbered(labels: set[str], classes: int, names: list[str] | None) -> dict[str, int]:
    """Those that have one meaning. A name also goes by its first word, as in `n01440764 tench`."""
    whole: dict[str, set[int]] = {}
    first: dict[str, set[int]] = {}
    for number, name in enumerate(names or ()):
        whole.setdefault(_plain(name), set()).add(number)
        first.setdefault(_plain(name.split()[0]), set()).add(number)
    numbers = {}
    for label in labels:
        value = float(label.replace(",", ".")) if NUMBER.fullmatch(label) else classes
        as_number = {int(value)} if value < classes and value == int(value) else None
        meanings = as_number or whole.get(_plain(label)) or first.get(_plain(label)) or set()
        if len(meanings) == 1:
            [numbers[label]] = meanings
    return numbers


def _plain(name: str) -> str:
    """A folder cannot be called `T-shirt/top`."""
    return re.sub(r"[\s_/-]+", " ", name.casefold())
