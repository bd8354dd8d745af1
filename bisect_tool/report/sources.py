"""What the reports read beside the result. Any of it may be gone or damaged, and a report then does without."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError

from bisect_tool.errors import UsageError
from bisect_tool.graph.files import file_hash
from bisect_tool.graph.model import Graph
from bisect_tool.runs.error_folder import ERROR_FOLDER, INDEX
from bisect_tool.runs.folder import place_in
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.search.result import Finding, Result

MOST_MODEL_BYTES = 256 * 2**20  # Reading a larger one again would take seconds.
MOST_TEXT_BYTES = 16 * 2**20


@dataclass(frozen=True)
class KeptSide:
    shape: tuple[int, ...]
    dtype: str
    npy: str
    text: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class KeptTensor:
    """An entry of `.error/index.json`."""

    tensor: str
    role: str
    target: KeptSide
    reference: KeptSide


@dataclass(frozen=True)
class _Index:
    tensors: tuple[KeptTensor, ...]


def graph_of(result: Result) -> Graph | None:
    """The run's model, if it is still where it was and as it was. External weights stay unread."""
    return _graph(Path(result.model.path), result.model.sha256)


def reproducer_graph(result: Result, finding: Finding) -> Graph | None:
    if not (finding.reproducer and result.folder):
        return None
    return _graph(place_in(result, f"{finding.reproducer}/model.onnx"))


def script_of(result: Result, finding: Finding) -> str | None:
    if not (finding.reproducer and result.folder):
        return None
    path = place_in(result, f"{finding.reproducer}/{SCRIPT}")
    if not path.is_file() or path.stat().st_size > MOST_TEXT_BYTES:
        return None
    return path.read_text(encoding="utf-8", errors="replace")


def _graph(path: Path, sha256: str | None = None) -> Graph | None:
    try:
        if not path.is_file() or path.stat().st_size > MOST_MODEL_BYTES:
            return None
        if sha256 is not None and file_hash(path) != sha256:
            return None
        return Graph(onnx.load_model_from_string(path.read_bytes()), path.parent)
    except (OSError, ValueError, DecodeError, UsageError):
        return None


def kept_tensors(result: Result) -> tuple[KeptTensor, ...]:
    if not result.folder:
        return ()
    try:
        index = place_in(result, f"{ERROR_FOLDER}/{INDEX}")
        if not index.is_file() or index.stat().st_size > MOST_TEXT_BYTES:
            return ()
        return msgspec.json.decode(index.read_bytes(), type=_Index).tensors
    except (OSError, msgspec.DecodeError):
        return ()


def values_of(result: Result, side: KeptSide) -> np.ndarray | None:
    """Mapped, so that only what is looked at is read."""
    try:
        values = np.load(place_in(result, f"{ERROR_FOLDER}/{side.npy}"), mmap_mode="r", allow_pickle=False)
    except (OSError, ValueError, EOFError):
        return None
    return values if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" else None
