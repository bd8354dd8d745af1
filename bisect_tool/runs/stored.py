"""What a run keeps beside its report, read back. Any file may be gone or damaged, and the folder a stranger's."""

import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.graph.files import file_hash, load_graph
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.specs import MAX_INPUT_BYTES
from bisect_tool.runs.error_folder import ERROR_FOLDER, FORMAT, INDEX
from bisect_tool.runs.folder import place_in, tolerance_of
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.search.result import Finding, Result
from bisect_tool.text import quoted

MOST_TEXT_BYTES = 64 * 2**20
UNREADABLE = (OSError, EOFError, ValueError, KeyError, RuntimeError, MemoryError, UsageError, zipfile.error, zlib.error)


@dataclass(frozen=True, eq=False)
class TensorPair:
    """One tensor's values on both sides."""

    reference: np.ndarray
    target: np.ndarray


@dataclass(frozen=True)
class StoredArray:
    """The files in `.error/` that hold one side of a tensor."""

    shape: tuple[int, ...]
    dtype: str
    npy: str
    text: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class StoredTensor:
    """An entry of `.error/index.json`. Its `role` is `output` or `culprit`."""

    tensor: str
    role: str
    target: StoredArray
    reference: StoredArray


def usable_tolerance(result: Result) -> Tolerance:
    usable = 1e-30 < result.setup.tolerance < 1e30 and 0 < result.setup.floor < 1e30
    return tolerance_of(result) if usable else Tolerance.of("fp32")


def load_model(result: Result, moved_to: Path | None = None) -> Graph:
    return load_graph(checked_model_path(result, moved_to))


def checked_model_path(result: Result, moved_to: Path | None = None) -> Path:
    """The run's model. Raises `UsageError` if it is gone, or is no longer the one that was run."""
    path = moved_to or Path(result.model.path)
    shown = quoted(str(moved_to or path.name))
    try:
        if not path.is_file():
            raise UsageError(f"The model {shown} is not here.")
        if file_hash(path) != result.model.sha256:
            raise UsageError(f"{shown} is not the model that this run was made from.")
    except OSError as error:
        raise UsageError(f"The model {shown} cannot be read: {error.strerror}.") from None
    return path


def model_if_present(result: Result) -> Graph | None:
    with suppress(*UNREADABLE):
        return load_model(result)
    return None


def reproducer_graph(result: Result, finding: Finding) -> Graph | None:
    with suppress(*UNREADABLE):
        return load_graph(_file(result, finding.reproducer, "model.onnx"))
    return None


def script_of(result: Result, finding: Finding) -> str | None:
    with suppress(*UNREADABLE):
        return _file(result, finding.reproducer, SCRIPT, MOST_TEXT_BYTES).read_text("utf-8", errors="replace")
    return None


def stored_tensors(result: Result) -> tuple[StoredTensor, ...]:
    with suppress(*UNREADABLE, TypeError, msgspec.DecodeError):
        index = msgspec.json.decode(_file(result, ERROR_FOLDER, INDEX, MOST_TEXT_BYTES).read_bytes())
        return msgspec.convert(index["tensors"] if index["format"] <= FORMAT else (), tuple[StoredTensor, ...])
    return ()


def stored_pair(result: Result, stored: StoredTensor) -> TensorPair | None:
    """Mapped, so that only what is looked at is read."""
    with suppress(*UNREADABLE):
        files = (_file(result, ERROR_FOLDER, side.npy) for side in (stored.reference, stored.target))
        return _numeric_pair(*(np.asarray(np.lib.format.open_memmap(file, mode="r")) for file in files))
    return None


def reproducer_pair(result: Result, finding: Finding, tensor: str) -> TensorPair | None:
    with suppress(*UNREADABLE):
        files = (_file(result, finding.reproducer, f"{side}.npz") for side in ("expected", "actual"))
        return _numeric_pair(*(_npz_member(file, tensor) for file in files))
    return None


def _file(result: Result, folder: str | None, name: str, most_bytes: float = np.inf) -> Path:
    path = place_in(result, f"{folder}/{name}") if folder and result.folder else None
    if not (path and path.is_file() and path.stat().st_size <= most_bytes):
        raise FileNotFoundError(name)
    return path


def _npz_member(file: Path, tensor: str) -> np.ndarray:
    with zipfile.ZipFile(file) as archive:
        member = archive.getinfo(f"{tensor}.npy")
        if member.file_size > MAX_INPUT_BYTES:
            raise MemoryError
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)


def _numeric_pair(*sides: np.ndarray) -> TensorPair | None:
    return TensorPair(*sides) if all(side.dtype.kind in "biuf" for side in sides) else None
