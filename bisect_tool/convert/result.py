"""What `convert` returns, and stores as convert.json."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from bisect_tool.compare.judge import Judgement
from bisect_tool.errors import UsageError
from bisect_tool.repair.result import Change, Cut
from bisect_tool.runs.folder import CONVERSION
from bisect_tool.search.result import Finding, Stats
from bisect_tool.text import printable, quoted

FORMAT = 1
RESULT = CONVERSION


@dataclass(frozen=True)
class Comparison:
    """One run of the shipped folder, compared with the user's model in the reference."""

    inputs: str
    """Where they came from."""
    shapes: dict[str, tuple[int, ...]]
    error: float
    """The largest over all outputs, relative to their scale, as the tolerance is."""
    reordered: bool = False
    """A tie put rows in another order, and `error` is between matched rows."""


@dataclass(frozen=True)
class Measured:
    """One measure of one output, over the held-out samples."""

    output: str
    use: str
    """What it was taken to be for. Empty if the user chose the measure or its limit."""
    judgement: Judgement


@dataclass(frozen=True)
class Accuracy:
    """How close a quantised model stays. The counts are of samples, and the sizes in bytes."""

    calibrated_on: int
    tuned_on: int
    held_out: int
    measured: tuple[Measured, ...]
    size: int
    original_size: int
    step: str = ""
    """Which of the ways to quantise it took, as a sentence."""
    clips: bool = True
    """Whether activations are in int8 too, and so are clipped beyond their calibrated ranges."""


@dataclass(frozen=True)
class Top1:
    """How many labelled samples the original and the shipped files get right. In int8 they are the held-out ones."""

    samples: int
    before: int
    after: int
    interval: tuple[float, float]
    """Of the change in the share that is right, at 95%."""
    max_drop: float | None = None


@dataclass(frozen=True)
class Cost:
    """The bytes of a converted model's files, and the seconds of its fastest call."""

    size: int
    seconds: float


@dataclass(frozen=True)
class GpuDelegate:
    """What LiteRT's GPU delegate for Android would make of a .tflite file, by rules read from its source."""

    operators: int
    on_cpu: int
    fails: bool
    """It cannot be applied at all, because of those that are `refused`."""
    refused: tuple[tuple[str, str, int], ...]
    """An operator's name, why, and how many of them."""


@dataclass(frozen=True)
class Package:
    """The converted files, and how to make and use them."""

    files: tuple[str, ...]
    commands: tuple[str, ...]
    """The stock tools' commands that make the same files."""
    described: dict[str, Any]
    """The contents of model.json."""
    private: tuple[str, ...] = ()
    """What the commands read of the user's data, from the folder that holds `ship/`."""
    advice: tuple[str, ...] = ()
    """What an application must mind with this model in this runtime."""
    gpu_delegate: GpuDelegate | None = None
    cpp: tuple[str, ...] = ()
    """The files of the C++ program, if the target has one."""


@dataclass(frozen=True)
class Conversion:
    """What `convert` delivered, or how far it came."""

    model: str
    target: str
    """Its name and version."""
    precision: str
    tolerance: float
    folder: Path
    ship: Path | None = None
    """None unless the folder has passed its checks."""
    changes: tuple[Change, ...] = ()
    cuts: tuple[Cut, ...] = ()
    package: Package | None = None
    checks: tuple[Comparison, ...] = ()
    packages: dict[str, str] = field(default_factory=dict)
    """The versions of the converter and the runtime."""
    obstacle: str = ""
    """Why nothing was shipped."""
    partial: Path | None = None
    """The model as far as it was cured."""
    left: tuple[Finding, ...] = ()
    """What is still wrong with that. Reproducers are under `folder`."""
    notes: tuple[str, ...] = ()
    stats: Stats | None = None
    limits: tuple[str, ...] = ()
    """What run.py asks of its inputs beyond their shapes and types, a line for each."""
    covered: tuple[str, ...] = ()
    """The kinds of input that the checks had. `uncovered` are those that none had."""
    uncovered: tuple[str, ...] = ()
    ties: tuple[str, ...] = ()
    """Where the files may choose otherwise between equal values."""
    measure: str = ""
    """What each check's `error` and the `tolerance` measure, as a phrase that follows "The error is"."""
    accuracy: Accuracy | None = None
    """In int8. `measure` is then the one of these that is closest to its limit."""
    state: dict[str, str] = field(default_factory=dict)
    """For each output that the next call takes, the input that it goes to."""
    top_1: Top1 | None = None
    before: Cost | None = None
    """In fp16 and int8, of the same model in float32. `after` is of the shipped one."""
    after: Cost | None = None
    stock: Cost | None = None
    """Of the file that the stock tools make of the model before its cures, if that runs. It may be wrong."""
    onnxruntime: Cost | None = None
    timed_on: str = ""
    """Empty for the machine that converted it."""
    processor: str = ""
    """Where it was checked."""
    float16_arithmetic: bool = False


def write_conversion(result: Conversion, folder: Path | None = None) -> None:
    """Into its own folder, unless another is given."""
    fields = msgspec.to_builtins(result, enc_hook=str)
    text = json.dumps({"format": FORMAT, **fields}, indent=1, allow_nan=False)
    ((folder or result.folder) / RESULT).write_text(text + "\n", encoding="utf-8")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Around whatever reads a stored `Conversion`, since nothing checks what its `Package` has `described`."""
    try:
        yield
    except (KeyError, IndexError, TypeError, AssertionError) as error:
        raise UsageError(f"{quoted(str(folder))} has a damaged {RESULT}: {printable(repr(error), 200)}") from None


def read_conversion(folder: Path) -> Conversion:
    """What `convert` left in `folder`, which may have moved since."""
    try:
        fields = json.loads((folder / RESULT).read_bytes())
        if fields["format"] > FORMAT:
            raise UsageError(f"{quoted(str(folder))} was written by a newer bisect-model. Upgrade to open it.")
        result = msgspec.convert(fields, Conversion, dec_hook=lambda _, text: Path(text))
    except (OSError, ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{quoted(str(folder))} has no readable {RESULT}: {printable(str(error), 200)}") from None
    ship, partial = (path and folder / PureWindowsPath(path).name for path in (result.ship, result.partial))
    return replace(result, folder=folder, ship=ship, partial=partial)
