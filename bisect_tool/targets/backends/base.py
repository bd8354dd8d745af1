"""What a target's file provides, and what it is given. Plug-ins import it as `bisect_tool.plugin`."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

__all__ = [
    "MODEL_FILE", "YES_OR_NO", "Artifact", "Backend", "Died", "Fallback", "Inputs", "Int8", "Readings", "Runner",
    "Stock", "Switch", "Task", "TensorSpec", "Unfit", "choose", "others", "source_of", "typed",
]  # fmt: skip

CONVERTER_SAID = "The converter said: "  # Begins a note that quotes a complaint of a converter that went on.
MODEL_FILE = "model.onnx"
LARGE_FILE = 2**24  # Bytes. A smaller model is converted on the usual heap, on which memory faults depend.
WEIGHTS_ALONE = "none"  # The calibration method that finds no ranges, and so leaves all but the weights in float.
WINDOWS_CRASHES = 0xC0000000  # Exit codes from here up stand for what signals do elsewhere.


@dataclass(frozen=True)
class TensorSpec:
    """A tensor to read, with its name, shape and type in the ONNX model."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    optional: bool = False
    """Leave it out, and do not fail, if the converter lost it."""


class Fallback(NamedTuple):
    """How many of the model's `nodes` ran `on_cpu`, though another processor was `asked` for."""

    asked: str
    on_cpu: int
    nodes: int


@dataclass
class Task:
    """One model to convert and run. Both happen with `folder`, which holds a copy of it, as the working folder."""

    folder: Path
    inputs: dict[str, np.ndarray]
    """The first inputs that it will be run on. Any others have the same shapes."""
    outputs: list[TensorSpec]
    inner: list[TensorSpec]
    """Tensors to read from inside the artifact, for a back end that `reads_inner`."""
    options: dict[str, str]
    precision: str
    given: bool = False
    """The folder holds the user's own converted files, made with flags that we do not know."""
    calibration: list[dict[str, np.ndarray]] = field(default_factory=list)
    """For a back end with its own quantiser. So is `keep_float`: the outputs of the nodes to leave alone."""
    keep_float: list[str] = field(default_factory=list)
    float_weights: list[list[int]] = field(default_factory=list)
    """The `largest_of_rows` of those nodes' weights, for a back end in whose files no names survive."""
    traced: list[dict[str, np.ndarray]] = field(default_factory=list)
    """With the back end's `two_sizes` option, two sets of inputs that differ in every free dim that can."""
    calibration_method: str = "minmax"
    calibration_folder: str = ""
    """It lasts from one conversion to the next, for as long as the samples stay the same."""
    quantiser_python: str = ""
    """Has the back end's `other_quantiser`, if the options ask for that."""
    notes: list[str] = field(default_factory=list)
    """Whatever the user should know about how the model was run."""
    extra_conversions: int = 0
    declared: dict[str, list[int]] = field(default_factory=dict)
    """Each input's shape in the ONNX model, with -1 for a free dim."""
    fallback: Fallback | None = None
    """Set it if a GPU, delegate or provider was asked for, and the CPU ran some nodes in its place."""
    computed_in: str = ""
    """Set it to `bf16` if the runtime chose that by itself."""
    suspects: list[str] = field(default_factory=list)
    """Before raising, set it to the outputs that need what the runtime lacks, if the converted files tell."""

    @property
    def is_large(self) -> bool:
        return sum(file.stat().st_size for file in self.folder.glob(f"{MODEL_FILE}*")) > LARGE_FILE


# A tensor's name and its value. A second value for an inner tensor is another layout that fits as well.
Readings = Iterator[tuple[str, np.ndarray]]
Inputs = Mapping[str, np.ndarray]
Runner = Callable[[Inputs], Readings]


class Died(Exception):
    """A program that the back end started was killed by a signal."""


class Unfit(Exception):
    """The set-up is at fault and not the model, so the search stops. The message says the cure."""


@dataclass(frozen=True)
class Switch:
    """A setting worth trying on a fault."""

    option: str
    values: tuple[str, ...]
    """One value, or the items of a comma-separated list, of which the fewest that cure the fault are sought."""
    meaning: str
    ships: bool = True
    """False for one that only serves to find a fault, and is too slow for an application."""
    if_given: bool = False
    """It only undoes an option, so it is worth trying only if that was given."""
    converts: bool = True
    """False for an option that only `start` reads, so that the same converted files serve for every value."""
    for_free_dims: bool = False
    """Without it, nodes with free dims go wrong alone for no fault of their own."""
    is_slow: bool = False
    """It costs more at run time than the rewrites that cure the same, so `convert` tries those first."""
    for_operators: str = ""
    """It changes nothing in a model with none of these."""
    for_float16: bool = False
    """It is worth trying only where the runtime computes in float16."""

    def may_change(self, operators: Iterable[str]) -> bool:
        return not self.for_operators or not set(self.for_operators.split()).isdisjoint(operators)


@dataclass(frozen=True)
class Quantiser:
    """A package in an environment of its own, chosen by the option `quantiser=NAME`. It can leave nodes in float."""

    name: str
    package: str
    version: str
    calibrations: tuple[str, ...]


class Shapes(Enum):
    """What a target makes of a model's arithmetic on its free dims."""

    FOLLOWED = auto()
    OFTEN_FIXED = auto()
    """Its converter writes a size into the file for much of it."""
    NO_TENSORS = auto()
    """Its runtime has no tensors of sizes or positions, and keeps the batch outside of a tensor's shape."""


class Int8(Enum):
    """How a target comes by an int8 model."""

    NONE = auto()
    QDQ = auto()
    """It is given a model with Q/DQ nodes, from onnxruntime's quantiser."""
    OWN = auto()
    """`convert` quantises, and cannot leave chosen nodes alone."""
    OWN_SELECTIVE = auto()


@dataclass(frozen=True)
class Artifact:
    """The files of a converted model, for `--converted`."""

    suffixes: tuple[str, ...]
    files: Callable[[Path], Mapping[str, Path]]
    """From the user's file, where to find each one that `convert` would have written. Missing ones are skipped."""
    misfit: Callable[[Path, str], str | None] = lambda file, machine: None
    """Why the file cannot run on a machine with this `uname -m`, if the file tells."""


@dataclass(frozen=True)
class Stock:
    """The tools' own default settings, where those keep float16 weights: the `options` for them, in fp16."""

    options: Mapping[str, str]
    cure: str
    """What to give the stock tools for exact float32."""


@dataclass(frozen=True)
class Shipping:
    """How one conversion is made and run without us. The back end's file in `runtimes/` gets the first three."""

    settings: dict[str, Any]
    inputs: list[dict[str, Any]]
    """In the runtime's order, each with its ONNX `name`, and how the file differs: `dtype`, `channel_last`."""
    outputs: list[dict[str, Any]]
    """Likewise, with `file_dtype`, and a `file_shape` if the runtime adds or drops axes of size 1."""
    files: list[str]
    """What the runtime reads, as far as it exists."""
    commands: list[list[str]]
    """The stock tools' commands that make those from the ONNX model."""
    private: list[str] = field(default_factory=list)
    """What else the commands read. It holds the user's data."""
    advice: list[str] = field(default_factory=list)
    """What an application must mind with this model, in Markdown."""
    scripts: list[str] = field(default_factory=list)
    """What the commands need besides the model, and holds nothing of the user's."""
    gpu_delegate: dict[str, Any] | None = None
    """For a .tflite file, its `litert_gpu.placement`."""


@dataclass(frozen=True)
class Backend:
    """A target: how to install its converter and runtime, convert a model, run it, and write a reproducer."""

    name: str
    summary: str
    package: str
    """The converter's distribution. The target's version is its version."""
    version: str
    """The version that we test."""
    python: str
    requirements: Callable[[str], list[str]]
    issues: str
    load: Callable[[], None]
    """Import the converter, once for the worker's life."""
    convert: Callable[[Task], None]
    start: Callable[[Task], Runner]
    """Load the converted model, to run it any number of times."""
    script: Callable[[Mapping[str, str], str], str]
    """From options and precision, Python source that defines `run(model, inputs, expected)` for a reproducer.
    It may use `os`, `sys`, `shutil`, `tempfile`, `Path` and `np` without importing them."""
    options: Mapping[str, str]
    switches: tuple[Switch, ...] = ()
    reported: tuple[str, ...] = ()
    """More distributions whose versions belong in a report."""
    install_flags: tuple[str, ...] = ()
    reads_inner: bool = False
    converts_in_worker: bool = False
    """For a converter in plain Python, which cannot corrupt the worker and is quicker the second time."""
    converts_without_inputs: bool = False
    """In fp32, `convert` reads nothing of its task but the model and the options."""
    simulates_fp16: bool = False
    int8: Int8 = Int8.NONE
    calibrations: tuple[str, ...] = ("minmax", "entropy")
    """What its quantiser offers, the default first."""
    other_quantiser: Quantiser | None = None
    artifact: Artifact | None = None
    bundled: bool = False
    """It is among our own dependencies, so it needs no install when no version is asked for."""
    precisions: tuple[str, ...] = ("fp32", "fp16", "int8")
    """The widest first."""
    symmetric_int8: bool = False
    """Its Q/DQ nodes must have zero points of 0, and biases must stay in float."""
    converts_on_device: bool = False
    """With `--device` nothing of it is installed here. What `convert` makes must be the files of its `artifact`."""
    cached: bool = True
    """Whether its packages' versions and the CPU settle a result. A driver or a vendor's SDK changes unseen."""
    preflight: Callable[[], None] = lambda: None
    """Raises `Unfit` if this machine cannot run it, before anything is installed."""
    no_wheels: tuple[str, ...] = ()
    """Where `version` cannot be installed: Linux, macOS or Windows, then x86-64 or ARM, as in `Linux ARM`."""
    oldest: str = "0"
    """The oldest release that `requirements` makes a working environment for."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that its worker needs from the start."""
    caveat: str = ""
    """Shown in the list of targets and in every report."""
    source: str | None = None
    """A plug-in's file. We set it, and `recipe` too."""
    recipe: Mapping[str, Any] | None = None
    resizes: bool = False
    """What `convert` made takes any size that the model allows: `start` may get other shapes than `convert` did."""
    shapes: Shapes = Shapes.FOLLOWED
    two_sizes: str = ""
    """The option that gives the converter two sizes, if it fixes every free dim otherwise."""
    stock: Stock | None = None
    reset: str = ""
    """Advice on clearing the state that its runtime keeps between calls."""
    side_by_side: bool = False
    """Several workers may convert at the same time, and may run the files of one folder at the same time."""
    ship: Callable[[Task], Shipping] | None = None
    """Describes what `convert` made, in the worker. Only a built-in target with a file in `runtimes/` has it."""
    ships_with: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By precision, the options that a shipped model has unless the user gives others."""
    runtime: tuple[str, ...] = ()
    """The distributions that run a converted model, if those have wheels for ARM."""
    in_float16: Callable[[Mapping[str, str]], bool] = lambda options: False
    """Whether, in fp16, these options have float16 activations on a phone or board, which a run here may lack."""
    float32_arithmetic: Mapping[str, str] = field(default_factory=dict)
    """The options that turn those off, for a runtime that has them wherever its CPU has."""
    always_float16: bool = False
    """In fp16, its activations are float16 on whatever runs it."""
    patience: float = 1
    """How many times the usual time a conversion or a run may take before it is a hang."""
    has_gpu_rules: bool = False
    """Whether its `ship` gives a `gpu_delegate`."""
    keeps_names: bool = True
    """Whether the converted model knows tensors by their names in ONNX."""

    def quantiser_for(self, options: Mapping[str, str]) -> Quantiser | None:
        other = self.other_quantiser
        return other if other and options.get("quantiser") == other.name else None

    def calibrations_for(self, options: Mapping[str, str]) -> tuple[str, ...]:
        return (self.quantiser_for(options) or self).calibrations

    def keeps_float(self, options: Mapping[str, str], method: str | None) -> bool:
        return self.int8 is not Int8.OWN or method == WEIGHTS_ALONE or self.quantiser_for(options) is not None


def typed(text: str) -> Any:
    """An option's value as a number, boolean or list, if it reads as one."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def choose(options: Mapping[str, str], key: str, choices: Mapping[str, Any]) -> Any:
    """The meaning of an option with a few named values. The first is the default."""
    value = options.get(key, next(iter(choices))).lower()
    if value not in choices:
        raise ValueError(f"{key} must be one of {', '.join(choices)}")
    return choices[value]


def others(options: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in known}


def named(names: Iterable[str]) -> list[dict[str, Any]]:
    return [{"name": name} for name in names]


def largest_of_rows(weights: np.ndarray) -> list[int]:
    """For each output channel, where its largest weight is. That stays when a BatchNorm is folded in."""
    return np.abs(weights.reshape(len(weights), -1)).argmax(axis=1).tolist()


def never_run(setting: str) -> Unfit:
    """For a back end's `ship`."""
    return Unfit(
        f"convert ships only what it has run, and a phone may compute in a type that was not run here with {setting}. "
        "Leave that --option out, or add --device arm, which runs it."
    )


def has_float16() -> bool:
    """Whether this is an ARM CPU that computes in float16, as those of phones since about 2018 do."""
    core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules["numpy.core._multiarray_umath"]
    return bool(core.__cpu_features__.get("ASIMDHP"))


def source_of(*functions: Callable[..., Any]) -> str:
    """For a reproducer that runs the very code that found the fault."""
    return "\n\n".join(map(inspect.getsource, functions))


WEIGHT_BITS = {
    "weight_bits": "8 or 7, in int8. By default 7 if this CPU's sums overflow with 8, as on x86 without VNNI"
}
YES_OR_NO = {"true": True, "false": False, "1": True, "0": False}
