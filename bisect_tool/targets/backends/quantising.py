"""Running a quantiser that is a script in `scripts/`. A shipped folder gets a copy, to make the same files with."""

from __future__ import annotations

import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .base import WINDOWS_CRASHES, Died, Task
from .scripts import FOLDER

SCRIPT, SETTINGS, SAMPLES, RANGES = "quantise.py", "quantise.json", "calibration.npz", "ranges.json"
PRIVATE = [SETTINGS, SAMPLES]


def run_quantiser(
    name: str, task: Task, sources: Sequence[str], samples: Iterable[Iterable[np.ndarray]], **settings: Any
) -> None:
    """`sources` are the float model's files. Its ranges are found once, whichever nodes are left in float."""
    values = {f"{number}-{at}": x for number, sample in enumerate(samples) for at, x in enumerate(sample)}
    np.savez(SAMPLES, **values)  # type: ignore[arg-type]
    settings |= {"samples": len(task.calibration), "method": task.calibration_method}
    Path(SETTINGS).write_text(json.dumps(settings), encoding="utf-8")
    shutil.copyfile(FOLDER / f"{name}.py", SCRIPT)
    digest = hashlib.sha256(b"".join(Path(each).read_bytes() for each in sources)).hexdigest()
    known = Path(task.calibration_folder, f"{digest}-{task.calibration_method}.json")
    if known.exists():
        shutil.copyfile(known, RANGES)
    command = [task.quantiser_python or sys.executable, SCRIPT]
    done = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    print(done.stderr, end="", file=sys.stderr, flush=True)
    if not 0 <= done.returncode < WINDOWS_CRASHES:
        raise Died(-done.returncode)
    if done.returncode:
        raise RuntimeError(f"The quantiser: {done.stderr.strip().rpartition(chr(10))[2]}")
    shutil.copyfile(RANGES, known)
