"""The cap on the memory of a converter or runtime. One that misreads a shape can ask for all that the machine has."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from bisect_tool.errors import UsageError
from bisect_tool.text import parse_size, size_text

CAP_VARIABLE = "BISECT_MODEL_TARGET_MEMORY"
LEAST_CAP = 6 * 10**9  # Four times the most that we measured on a sound model: LiteRT with all of YOLOv10's tensors.
CAP_PER_BYTE = 40  # Of the model and its inputs. Converters hold several copies, and activations outgrow inputs.
POLL_SECONDS = 0.1


def cap_for(files: Iterable[Path]) -> int:
    """`files` are what the process is to work on."""
    try:
        given = parse_size(os.environ.get(CAP_VARIABLE) or "0")
    except ValueError as error:
        raise UsageError(f"{CAP_VARIABLE}: {error}") from None
    return given or max(LEAST_CAP, CAP_PER_BYTE * sum(map(_size_of, files)))


def _size_of(file: Path) -> int:
    with suppress(FileNotFoundError):  # Another worker may be at work in the same folder.
        return file.stat().st_size
    return 0


def exceeds(pid: int, cap: int) -> bool:
    """Whether the process or one of its children does. A sum would count a fork's shared pages twice."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return any(each.memory_info().rss > cap for each in (parent, *parent.children(recursive=True)))
    return False


def excess_text(cap: int) -> str:
    return f"It was ended for taking over {size_text(cap)} of memory. {CAP_VARIABLE}=SIZE sets another cap."
