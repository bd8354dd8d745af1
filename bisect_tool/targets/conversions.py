"""The last few converted models of one converter, so that a model is converted once however often it is run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.reference.interrupt import holding
from bisect_tool.targets.worker.process import Json

KEPT = 4  # Of large models, and again of small ones, so that many probes do not push the whole model out.


@dataclass
class Conversion:
    """A folder with the converter's files, which lasts while someone holds it, and what the converter answered."""

    folder: TemporaryFolder
    answer: Json = field(default_factory=dict)
    timeout: float = 0
    is_large: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def uncounted(self) -> int:
        """The conversions that it took, for the first who asks."""
        return self.answer.pop("conversions", 0)


class Conversions:
    """Several threads may ask at once, for the same model too."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._kept: dict[str, Conversion] = {}

    def get(self, key: str, convert: Callable[[Path], Json], timeout: float, is_large: bool = False) -> Conversion:
        with self._lock:
            conversion = self._kept.pop(key) if key in self._kept else Conversion(TemporaryFolder(self._scratch))
            self._kept[key], conversion.is_large = conversion, is_large
            for old in [name for name, each in self._kept.items() if each.is_large is is_large][:-KEPT]:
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
