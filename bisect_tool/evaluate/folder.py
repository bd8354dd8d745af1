"""A fresh folder for an evaluation or a suite."""

import itertools
import re
import time
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.runs.folder import RUNS, check_free
from bisect_tool.text import quoted


def new_folder(out: Path | None, title: str, marker: str) -> Path:
    """Making the empty file `marker` is what claims it."""
    if out:
        check_free(out)
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]+', '_', title)[:60]}"
    fresh = (RUNS / (stem if number == 1 else f"{stem}-{number}") for number in itertools.count(1))
    for folder in [out] if out else fresh:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / marker).touch(exist_ok=False)
        except OSError as error:
            if (folder / marker).exists():
                continue
            raise UsageError(
                f"{quoted(str(folder))} cannot be written to: {error.strerror}. Name another with --out."
            ) from None
        return folder
    raise UsageError(f"--out {quoted(str(out))} is in use by another run. Expected a new or empty folder.")
