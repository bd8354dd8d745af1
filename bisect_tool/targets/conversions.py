"""The last few converted models of one converter, so that a model is converted once however often it is run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.reference.interrupt import holding
from bisect_tool.targets.worker.process import Json


class Size(IntEnum):
    """Each has places of its own, so that many probes do not push the whole model out."""

    SMALL = 0
    LARGE = 1
    WHOLE = 2


KEPT = {Size.SMALL: 8, Size.LARGE: 2, Size.WHOLE: 4}


@dataclass
class Conversion:
    """A folder with the converter's files, which lasts while someone holds it, and what the converter answered."""

    folder: TemporaryFolder
    answer: Json = field(default_factory=dict)
    timeout: float = 0
    size: Size = Size.SMALL
    lock: threading.Lock = field(default_factory=threading.Lock)

    def uncounted(self) -> int:
        """The conversions that it took, for the first who asks."""
        return self.answer.pop("conversions", 0)


class Conversions:
    """Several threads may ask at once, for the same model too."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._kept: dict[str, Conversion] = {}

    def get(self, key: str, convert: Callable[[Path], Json], timeout: float, size: Size = Size.SMALL) -> Conversion:
        with self._lock:
            conversion = self._kept.pop(key) if key in self._kept else Conversion(TemporaryFolder(self._scratch))
            self._kept[key], conversion.size = conversion, (size := max(size, conversion.size))
            for old in [name for name, each in self._kept.items() if each.size is size][: -KEPT[size]]:
                del self._kept[old]
        with holding(conversion.lock):
            if "hung" in conversion.answer and conversion.timeout < timeout:  # A deadline may have cut it short.
                conversion.answer, conversion.folder = {}, TemporaryFolder(self._scratch)
            if not conversion.answer:
                try:
                    conversion.answer, conversion.timeout = convert(conversion.folder.path), timeout
                except BaseException:
                    conversion.folder = TemporaryFolder(self._scratch)  # The next try must not find this one's files.
                    raise
        return conversion

    def forget(self, key: str) -> None:
        with self._lock:
            self._kept.pop(key, None)
