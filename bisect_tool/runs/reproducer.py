"""A folder that shows one finding to a converter's maintainer, with nothing of ours installed."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from bisect_tool.compare.difference import compare
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.files import save_model
from bisect_tool.graph.source import without_metadata
from bisect_tool.runs.arrays import save_npz
from bisect_tool.search.reduce.reproducers import Reproducer
from bisect_tool.search.result import Experiment, Support
from bisect_tool.targets.contract import FailureMode, Job
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.devices.emulated_worker import EmulatedWorker
from bisect_tool.targets.devices.remote_worker import RemoteWorker
from bisect_tool.targets.script import script_for
from bisect_tool.targets.worker.process import Worker

SCRIPT = "reproduce.py"
DIFFERS = "DIFFERS"
SCRIPT_SECONDS = 600
HANG_SECONDS = 20


def write_reproducer(folder: Path, reproducer: Reproducer, converter: Converter) -> Experiment:
    """Write the folder and run its script. A script that does not show the fault is not offered."""
    folder.mkdir(parents=True)
    model, reproducer = "model.onnx", replace(reproducer, model=without_metadata(reproducer.model))
    save_model(reproducer.model, folder / model, reproducer.data_folder)
    prepared = converter.prepared(Job(reproducer.model, reproducer.feeds, (), data_folder=reproducer.data_folder)).model
    if prepared is not reproducer.model:
        model = f"model.{converter.precision}.onnx"
        save_model(prepared, folder / model, reproducer.data_folder)
    save_npz(folder / "inputs.npz", reproducer.feeds)
    save_npz(folder / "expected.npz", reproducer.expected)
    if reproducer.actual:
        save_npz(folder / "actual.npz", reproducer.actual)
    allowed = [_allowed(reproducer, name) for name in reproducer.expected]
    (folder / SCRIPT).write_text(
        script_for(converter, model, allowed, reproducer.remark, reproducer.usage), encoding="utf-8"
    )
    places = _places(converter.worker)
    where = None
    try:
        where = next((name for name, worker in places.items() if shows_fault(folder, reproducer, worker)), None)
    finally:
        if not where:
            (folder / SCRIPT).unlink()
    if where:
        return Experiment("reproducer", Support.SUPPORTS, f"{SCRIPT} was run {where}, and shows it.")
    text = f"A stand-alone script did not show it in a fresh process, so the reproducer has its files and no {SCRIPT}."
    return Experiment("reproducer", Support.INCONCLUSIVE, text)


def _places(worker: Worker) -> dict[str, Worker]:
    """A device may have no converter, and this machine may not have the fault."""
    if isinstance(worker, EmulatedWorker):
        return {"without the emulator": worker.local}
    if not isinstance(worker, RemoteWorker):
        return {"in a fresh process": worker}
    there: dict[str, Worker] = {} if worker.backend.recipe else {"on the device": worker}
    return {**there, "without the device": worker.local} if worker.local else there


def _allowed(reproducer: Reproducer, name: str) -> float:
    """One absolute tolerance, which passes rounding and still catches the fault in a column of small values."""
    expected = reproducer.expected[name]
    if expected.dtype.kind != "f":
        return 0
    allowed = reproducer.threshold * float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    if name in reproducer.actual:
        seen = compare(name, expected, reproducer.actual[name], Tolerance(reproducer.threshold).inside()).max_abs
        allowed = min(allowed, seen / 2) if seen else allowed
    return float(f"{allowed:.2g}")


def shows_fault(folder: Path, reproducer: Reproducer, worker: Worker) -> bool:
    failure = reproducer.failure
    hangs = failure is not None and failure.how is FailureMode.HUNG
    code, said = worker.run_script(folder / SCRIPT, HANG_SECONDS if hangs else SCRIPT_SECONDS)
    if failure is None:
        # A kernel that writes past its output can also crash the process as it ends, after the comparison.
        return code not in (0, None) and DIFFERS in said
    if hangs or code is None:
        return hangs and code is None
    if failure.how is FailureMode.CRASHED:
        return code not in (0, 1) or "died with" in said
    # The script must fail in the converter's words, and not for a reason of its own.
    words = set(re.findall(r"[a-z]{4,}", failure.words.lower()))
    return code != 0 and 2 * sum(word in said.lower() for word in words) > len(words)
