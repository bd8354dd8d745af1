"""The errors that end a command with a message instead of a result."""

import errno
import os
import re

OUT_OF_MEMORY = "Memory ran out. A lower --memory keeps more tensors on disk; if that fails too, use a smaller input."
# How C++, onnxruntime, protobuf, the system's loader and threads say it.
NO_MEMORY = re.compile(
    r"bad[_ ]alloc|(?:Failed to|Cannot) allocate memory|Arena alloc failed|failed to map segment|can't start new thread"
    r"|pthread_create failed|paging file is too small"
)
NO_SPACE = os.strerror(errno.ENOSPC)
SHORT_WRITE = re.compile(r"\d+ requested and \d+ written")  # All that numpy says when the disk fills under it.


class BisectError(Exception):
    """Something that stops the work. The message says what was wrong and what to do."""


class UsageError(BisectError):
    """A bad argument or input file."""


class SetupError(BisectError):
    """No comparison is possible here: a target cannot be installed or started, or the reference cannot run."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(NO_MEMORY.search(str(error)))


def says_disk_is_full(said: str) -> bool:
    return NO_SPACE in said or bool(SHORT_WRITE.search(said))
