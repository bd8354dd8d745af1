"""Tensors kept in files, so that a survey need not fit in memory."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

MAPPED_BYTES = 2**18
RESULTS = "results.bin"


def default_memory() -> int:
    return int(psutil.virtual_memory().available) // 2


def save_tensors(tensors: Mapping[str, np.ndarray], stem: Path) -> dict[str, str]:
    """One .npy file for each, for the worker. Their names come from `stem`, never from the model."""
    files = {name: f"{stem}-{position}.npy" for position, name in enumerate(tensors)}
    for name, file in files.items():
        np.save(file, tensors[name])
    return files


class TemporaryFolder:
    """Removed as soon as nothing refers to it."""

    def __init__(self, parent: Path) -> None:
        self.path = Path(tempfile.mkdtemp(dir=parent))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class FileTensors(Mapping[str, np.ndarray]):
    """Tensors in one file. Each is mapped anew on use, so that it takes memory only while someone holds it."""

    def __init__(self, folder: TemporaryFolder, places: Mapping[str, tuple[int, str, Sequence[int]]]) -> None:
        self._folder, self._places = folder, places

    def __getitem__(self, name: str) -> np.ndarray:
        offset, dtype, shape = self._places[name]
        count, file = math.prod(shape), self._folder.path / RESULTS
        if count * np.dtype(dtype).itemsize <= MAPPED_BYTES:
            return np.fromfile(file, dtype, count, offset=offset).reshape(shape)
        return np.asarray(np.memmap(file, dtype, "r", offset, tuple(shape)))

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class TensorStore(Mapping[str, np.ndarray]):
    """In memory up to `budget` bytes, and on disk from there on."""

    def __init__(self, scratch: Path, budget: int) -> None:
        self._scratch, self._room = scratch, budget
        self._items: dict[str, np.ndarray | Path] = {}
        self._folder: TemporaryFolder | None = None
        self._written = 0

    def __setitem__(self, name: str, value: np.ndarray) -> None:
        if value.nbytes <= max(self._room, 1024):
            self._room -= value.nbytes
            self._items[name] = value
            return
        self._folder = self._folder or TemporaryFolder(self._scratch)
        self._written += 1
        self._items[name] = file = self._folder.path / f"{self._written}.npy"
        np.save(file, value)

    def discard(self, name: str) -> None:
        item = self._items.pop(name, None)
        if isinstance(item, np.ndarray):
            self._room += item.nbytes
        elif item is not None:
            with suppress(PermissionError):  # Windows keeps a file that is still mapped. It goes with the folder.
                item.unlink()

    def __getitem__(self, name: str) -> np.ndarray:
        item = self._items[name]
        return _read(item) if isinstance(item, Path) else item

    def __contains__(self, name: object) -> bool:
        return name in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


class LazyTensors(Mapping[str, np.ndarray]):
    """Each tensor from a source of its own, read only when it is used."""

    def __init__(self, sources: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        self.sources = sources

    def __getitem__(self, name: str) -> np.ndarray:
        return self.sources[name][name]

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def _read(file: Path) -> np.ndarray:
    return np.asarray(np.load(file, mmap_mode="r" if file.stat().st_size > MAPPED_BYTES else None))
