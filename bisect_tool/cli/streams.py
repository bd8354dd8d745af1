"""Standard output and error that no reader and no encoding can break."""

import errno
import io
import sys
from typing import Any


class _Pipe(io.FileIO):
    """Drops what is written once the reader has gone, as `head` does. The run goes on, and its exit code holds."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows says the second.
                raise
            return len(data)


def prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or stream is not getattr(sys, f"__{name}__"):
            continue
        if not stream.isatty():
            raw = _Pipe(stream.fileno(), "w", closefd=False)
            stream = io.TextIOWrapper(io.BufferedWriter(raw), stream.encoding, line_buffering=True)
            setattr(sys, name, stream)
        stream.reconfigure(errors="backslashreplace")  # A node's name may not fit the encoding.
