"""Time and peak memory of a whole process and all that it starts."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bisect_tool.targets.folders import cache_home

VERDICTS = (" MATCH ", " DIVERGES ", " FAILS ", " INCONCLUSIVE ")


@dataclass(frozen=True)
class Measured:
    seconds: float
    to_verdict: float | None
    peak_bytes: int
    code: int
    output: str


def measure(command: Sequence[object], folder: Path, memory: bool = False, **environment: str) -> Measured:
    """Sampling `memory` costs time, so take the two from separate runs."""
    began = time.monotonic()
    process = psutil.Popen(
        [str(part) for part in command],
        cwd=folder,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    samples = [0]
    ended = threading.Event()

    def sample() -> None:
        while memory and not ended.wait(0.02):
            with suppress(psutil.Error):
                # PSS counts a page that a forked worker shares only once.
                family = (each.memory_full_info() for each in (process, *process.children(recursive=True)))
                samples.append(sum(getattr(info, "pss", info.rss) for info in family))

    threading.Thread(target=sample, daemon=True).start()
    to_verdict, lines = None, []
    for line in process.stdout:
        lines.append(line)
        if to_verdict is None and line.startswith(VERDICTS):
            to_verdict = time.monotonic() - began
    code = process.wait()
    ended.set()
    return Measured(time.monotonic() - began, to_verdict, max(samples), code, "".join(lines))


@contextmanager
def cold_cache() -> Iterator[dict[str, str]]:
    """The variables for a cache that has the targets' environments, and nothing else."""
    with tempfile.TemporaryDirectory(dir=cache_home()) as folder:
        Path(folder, "environments").symlink_to(cache_home() / "environments")
        yield {"BISECT_MODEL_CACHE": folder}


def measure_us(model: Path, *arguments: object, memory: bool = False) -> tuple[Measured, dict, int]:
    """One run with a cache that is on and empty. Also returns its report, and the size of its run folder."""
    with tempfile.TemporaryDirectory() as folder, cold_cache() as cache:
        command = [sys.executable, "-m", "bisect_tool", model, *arguments, "--out", "run"]
        measured = measure(command, Path(folder), memory, **cache)
        run = Path(folder) / "run"
        if measured.to_verdict is None:
            sys.exit(measured.output)
        size = sum(file.stat().st_size for file in run.rglob("*") if file.is_file())
        return measured, json.loads((run / "report.json").read_bytes()), size


def answer_of(report: dict) -> str:
    findings = (f"{each['kind']} at {', '.join(each['nodes'][:3])}" for each in report["findings"])
    return next(findings, report["verdict"]) + ("" if report["complete"] else " (not complete)")
