"""Tensors that were dumped on a device, as a target that can only be read."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.formats import shaped
from bisect_tool.inputs.specs import InputSpec
from bisect_tool.targets.contract import Capability, Job, Outcome, Target, TensorSpec
from bisect_tool.text import listed, printable, quoted
from bisect_tool.thresholds import ENOUGH_LAYOUT_VOTES

# A tensor's name in a file's: from an RKNN board, `qnn-net-run --use_native_output_files`, MACE, and any other.
RKNN_BOARD = re.compile(r"\d{3,}_[a-z0-9]+_(.+)_shape_(?:\d+_)*[a-z0-9]+\.npy", re.IGNORECASE)
NATIVE = re.compile(r"(.+)_native\.raw", re.IGNORECASE)
PLAIN = re.compile(r"(?:model_(?:input|out)_)?(.+?)(?:\.(?:raw|bin|npy))?", re.IGNORECASE | re.DOTALL)
# Where the tools put them, under the folder that they are given. RKNN's accuracy_analysis writes the last three.
SUBFOLDERS = ("Result_0", "runtime/npy", "simulator/npy", "npy")


def key_of(name: str) -> str:
    """Tools replace in different ways what a file name cannot hold."""
    return re.sub(r"[^A-Za-z0-9]", "_", name).strip("_")


class Dumps(Target):
    """`--dumps`: a folder with one file for each tensor."""

    capabilities, title = Capability.READS_INNER, "the dumps"

    def __init__(self, graph: Graph, folder: Path, precision: str) -> None:
        self._graph, self._shown = graph, quoted(str(folder))
        self.precision = precision
        self.channel_last = False
        if not folder.is_dir():
            raise UsageError(f"--dumps {self._shown} is not a folder.")
        root = next(filter(Path.is_dir, (folder / each for each in SUBFOLDERS)), folder)
        if root.parent.name == "simulator":
            self.title = "the dumps of RKNN's simulator"
        names = [*graph.inputs, *graph.producer]
        sharing = Counter(map(key_of, names))
        places = {file.relative_to(root).as_posix(): file for file in sorted(root.rglob("*")) if file.is_file()}
        readings = (
            (style.fullmatch(place), file) for style in (RKNN_BOARD, NATIVE, PLAIN) for place, file in places.items()
        )
        files = {key_of(found[1]): file for found, file in readings if found}  # A later style wins.
        self._files = {name: files[key] for name in names if (key := key_of(name)) in files and sharing[key] == 1}
        if missing := [name for name in graph.outputs if name not in self._files]:
            raise UsageError(
                f"--dumps {self._shown} has no file for the output {listed(map(quoted, missing), 3)}. Expected one for "
                "each tensor, named after it: NAME.npy, NAME.raw or model_out_NAME, with _ for any other character."
            )

    def inputs(self, specs: Mapping[str, InputSpec]) -> dict[str, np.ndarray]:
        if missing := [name for name in specs if name not in self._files]:
            raise UsageError(
                f"--dumps {self._shown} lacks {quoted(missing[0])}. Give the device's inputs with --input."
            )
        return {name: self._input(spec) for name, spec in specs.items()}

    def _input(self, spec: InputSpec) -> np.ndarray:
        file = self._files[spec.name]
        value = _unquantised(_load(file, spec.dtype), spec.dtype, file)
        if file.suffix.lower() != ".npy":
            shape = shaped(value, spec, file).shape
        else:
            shape = value.shape if spec.accepts_shape(value.shape) or value.ndim != 4 else _first(value).shape
        return np.array(self._arranged(value, shape), spec.dtype, order="C")

    def layout_votes(self, values: Tensors) -> int:
        """By how many tensors `channel_last` fits better than its opposite.

        One layout holds for the whole folder, so that a single transposed tensor still shows as a fault.
        """
        votes = 0
        for name in [name for name in self._graph.producer if name in self._files and name in values]:
            expected = values[name]
            if expected.ndim == 4 and (value := self._read(name, expected.shape, expected.dtype)).size == expected.size:
                last = _first(value.reshape(_last(expected).shape))
                with np.errstate(invalid="ignore", over="ignore"):
                    gaps = [np.abs(each - 1.0 * expected).mean() for each in (value.reshape(expected.shape), last)]
                votes += int(gaps[1] < gaps[0] / 2) - int(gaps[0] < gaps[1] / 2)
            if abs(votes) >= ENOUGH_LAYOUT_VOTES:
                break
        return votes if self.channel_last else -votes

    def run(self, job: Job) -> Outcome:
        outputs = {spec.name: self._tensor(spec) for spec in job.outputs}
        inner = ((spec, self._tensor(spec)) for spec in job.inner if spec.name in self._files)
        return Outcome(outputs | {spec.name: value for spec, value in inner if value.shape == spec.shape})

    def run_many(self, job: Job, samples: Sequence[Tensors]) -> list[Outcome]:
        raise UsageError("Dumps come from one set of inputs, and --input gives several.")

    def _tensor(self, spec: TensorSpec) -> np.ndarray:
        value = self._read(spec.name, spec.shape, np.dtype(spec.dtype))
        return self._arranged(value, spec.shape).astype(spec.dtype, copy=False)

    def _read(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        file = self._files[name]
        size, count = file.stat().st_size, math.prod(shape)
        if dtype.kind != "f":  # Devices have no 64-bit integers.
            return _load(file, dtype if size == count * dtype.itemsize else np.dtype(np.int32))
        stored = "float32"
        if NATIVE.fullmatch(file.name) and count and size in (count, 2 * count):
            # Nothing in two bytes tells float16 from quantised uint16.
            stored = "float16" if size > count and (self.precision == "fp16" or dtype == np.float16) else "uint8"
        return _unquantised(_load(file, np.dtype(stored)), dtype, file)

    def _arranged(self, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if value.size != math.prod(shape):
            return value
        if self.channel_last and len(shape) == 4:
            return _first(value.reshape(shape[0], *shape[2:], shape[1]))
        return value.reshape(shape)


def _unquantised(value: np.ndarray, wanted: np.dtype, file: Path) -> np.ndarray:
    if wanted.kind == "f" and value.dtype.kind != "f":
        raise UsageError(
            f"The dump {quoted(str(file))} holds integers with no scale, and the tensor is a float. Dump floats, as "
            "qnn-net-run does without --use_native_output_files. If it holds float16, give --precision fp16. "
            "If it is an input, give the model's own with --input."
        )
    return value


def _first(value: np.ndarray) -> np.ndarray:
    return np.moveaxis(value, -1, 1)


def _last(value: np.ndarray) -> np.ndarray:
    return np.moveaxis(value, 1, -1)


def _load(file: Path, dtype: np.dtype) -> np.ndarray:
    """Mapped, since all of a model's dumps may not fit in memory."""
    try:
        if file.suffix.lower() == ".npy":
            return np.asarray(np.load(file, mmap_mode="r", allow_pickle=False))
        return np.asarray(np.memmap(file, dtype.newbyteorder("<"), "r")) if file.stat().st_size else np.empty(0, dtype)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"The dump {quoted(str(file))} cannot be read: {printable(str(error), 200)}.") from None
