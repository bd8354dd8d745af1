"""The cap on the memory of a converter or runtime. One that misreads a shape can ask for all that the machine has."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from bisect_tool.errors import UsageError
from bisect_tool.text import parse_size, size_text
from bisect_tool.thresholds import LEAST_MEMORY_CAP, MEMORY_CAP_PER_BYTE

CAP_VARIABLE = "BISECT_MODEL_TARGET_MEMORY"
LOOK_SECONDS = 0.25  # A look goes through all of the system's processes, which takes some milliseconds.


class MemoryCap:
    """For one piece of work on `files`."""

    def __init__(self, files: Iterable[Path], idle: int | None = None) -> None:
        """`idle` is a process that holds another model, and so had another cap."""
        try:
            given = parse_size(os.environ.get(CAP_VARIABLE) or "0")
        except ValueError as error:
            raise UsageError(f"{CAP_VARIABLE}: {error}") from None
        self.bytes = given or max(LEAST_MEMORY_CAP, MEMORY_CAP_PER_BYTE * sum(map(_size_of, files)))
        self._next_look, self._idle = 0.0, idle

    def is_exceeded_by(self, pid: int) -> bool:
        """By the process or by one of its children. A sum would count a fork's shared pages twice."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_SECONDS
            with suppress(psutil.Error):
                parent = psutil.Process(pid)
                family = (each for each in (parent, *parent.children(recursive=True)) if each.pid != self._idle)
                return any(_resident(each) > self.bytes for each in family)
        return False

    @property
    def excess_text(self) -> str:
        return f"It was ended for taking over {size_text(self.bytes)} of memory. {CAP_VARIABLE}=SIZE sets another cap."


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.Error):  # The child of the request before may just be going.
        return process.memory_info().rss
    return 0


def _size_of(file: Path) -> int:
    with suppress(FileNotFoundError):  # Another worker may be at work in the same folder.
        return file.stat().st_size
    return 0
