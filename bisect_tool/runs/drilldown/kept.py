"""The tensors that a run folder holds. Any file may be missing or damaged, and the folder may be a stranger's."""

import json
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.inputs.specs import MAX_INPUT_BYTES
from bisect_tool.runs.error_folder import ERROR_FOLDER, FORMAT, INDEX
from bisect_tool.runs.folder import place_in
from bisect_tool.search.result import Finding, Result

MOST_INDEX_BYTES = 64 * 2**20
UNREADABLE = (
    *(OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, MemoryError),
    *(UsageError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True, eq=False)
class Pair:
    reference: np.ndarray
    target: np.ndarray


class Kept:
    def __init__(self, result: Result) -> None:
        self._result = result

    def in_error_folder(self, tensor: str, role: str) -> Pair | None:
        """`role` is `output` or `culprit`."""
        if files := self._index.get((tensor, role)):
            return _pair(lambda: [self._npy(name) for name in files])
        return None

    def in_reproducer(self, finding: Finding, tensor: str) -> Pair | None:
        files = (f"{finding.reproducer}/{side}.npz" for side in ("expected", "actual"))
        return _pair(lambda: [self._npz(file, tensor) for file in files]) if finding.reproducer else None

    @cached_property
    def _index(self) -> dict[tuple[str, str], tuple[str, str]]:
        try:
            file = place_in(self._result, f"{ERROR_FOLDER}/{INDEX}")
            if not file.is_file() or file.stat().st_size > MOST_INDEX_BYTES:
                return {}
            index = json.loads(file.read_bytes())
            entries = index["tensors"] if index["format"] <= FORMAT else ()
            return {(e["tensor"], e["role"]): (e["reference"]["npy"], e["target"]["npy"]) for e in entries}
        except UNREADABLE:
            return {}

    def _npy(self, name: str) -> np.ndarray:
        file = place_in(self._result, f"{ERROR_FOLDER}/{name}")
        if not file.is_file():
            raise FileNotFoundError(file)
        return np.asarray(np.lib.format.open_memmap(file, mode="r"))

    def _npz(self, relative: str, tensor: str) -> np.ndarray:
        file = place_in(self._result, relative)
        if not file.is_file():
            raise FileNotFoundError(file)
        with zipfile.ZipFile(file) as archive:
            member = archive.getinfo(f"{tensor}.npy")
            if member.file_size > MAX_INPUT_BYTES:
                raise MemoryError
            with archive.open(member) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)


def _pair(read: Callable[[], list[np.ndarray]]) -> Pair | None:
    try:
        sides = read()
    except UNREADABLE:
        return None
    return Pair(*sides) if all(side.dtype.kind in "biuf" for side in sides) else None
