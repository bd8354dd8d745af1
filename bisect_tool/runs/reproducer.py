"""A folder that shows one finding to a converter's maintainer, with nothing of ours installed."""

import re
from pathlib import Path
from string import Template

import numpy as np

from bisect_tool.compare.difference import compare
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.files import save_model
from bisect_tool.runs.arrays import save_npz
from bisect_tool.search.reproducers import Reproducer
from bisect_tool.search.result import Experiment, Support
from bisect_tool.targets.contract import FailureMode, Job
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.devices.remote_worker import RemoteWorker
from bisect_tool.targets.worker.process import Worker

SCRIPT = "reproduce.py"
DIFFERS = "DIFFERS"
SCRIPT_SECONDS = 600
HANG_SECONDS = 20

# No text from the model goes into the script: names stay in the .onnx and .npz files.
TEMPLATE = Template('''"""Converts $model, runs it on inputs.npz, and compares the result with expected.npz.

    pip install $install
    python reproduce.py

It exits with an error for as long as the fault is there. expected.npz is from onnxruntime with optimisation off.$remark
"""

$imports
from pathlib import Path

import numpy as np
$target

here = Path(__file__).resolve().parent
inputs, expected = (dict(np.load(here / name)) for name in ("inputs.npz", "expected.npz"))
with tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    actual = run(str(here / "$model"), inputs, expected)
    os.chdir(here)

wrong = False
for (name, want), got, allowed in zip(expected.items(), actual, $allowed):
    got = got.reshape(()) if want.shape == () and got.size == 1 else got
    if got.shape != want.shape:
        wrong = True
        print(f"{name!a} $differs: shape {got.shape}, expected {want.shape}")
    elif (off := ~np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)).any():
        wrong = True
        print(f"{name!a} $differs in {off.sum()} of {off.size} values")
        print("  expected", np.asarray(want)[off][:6], "\\n  actual  ", np.asarray(got)[off][:6])
    else:
        print(f"{name!a} agrees")
sys.exit(wrong)
''')


def write_reproducer(folder: Path, reproducer: Reproducer, converter: Converter) -> Experiment:
    """Write the folder and run its script. A script that does not show the fault is not offered."""
    folder.mkdir(parents=True)
    model = "model.onnx"
    save_model(reproducer.model, folder / model, reproducer.data_folder)
    prepared = converter.prepared(Job(reproducer.model, reproducer.feeds, (), data_folder=reproducer.data_folder)).model
    if prepared is not reproducer.model:
        model = f"model.{converter.precision}.onnx"
        save_model(prepared, folder / model, reproducer.data_folder)
    save_npz(folder / "inputs.npz", reproducer.feeds)
    save_npz(folder / "expected.npz", reproducer.expected)
    if reproducer.actual:
        save_npz(folder / "actual.npz", reproducer.actual)
    (folder / SCRIPT).write_text(_script(reproducer, converter, model), encoding="utf-8")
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
    if not isinstance(worker, RemoteWorker):
        return {"in a fresh process": worker}
    there: dict[str, Worker] = {} if worker.backend.recipe else {"on the device": worker}
    return {**there, "without the device": worker.local} if worker.local else there


def _script(reproducer: Reproducer, converter: Converter, model: str) -> str:
    backend = converter.backend
    target = backend.script(converter.options, converter.precision)
    modules = ["os", *(["shutil"] if "shutil." in target else []), "sys", "tempfile"]
    version = converter.version if re.fullmatch(r"\d+(\.\d+)*\w*", converter.version) else backend.version
    return TEMPLATE.substitute(
        model=model,
        install=" ".join([*backend.install_flags, *(f'"{each}"' for each in backend.requirements(version))]),
        remark=f"\n{reproducer.remark}" if reproducer.remark else "",
        imports="\n".join(f"import {module}" for module in modules),
        target=target,
        allowed=[_allowed(reproducer, name) for name in reproducer.expected],
        differs=DIFFERS,
    )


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
        return code == 1 and DIFFERS in said
    if hangs or code is None:
        return hangs and code is None
    if failure.how is FailureMode.CRASHED:
        return code not in (0, 1) or "died with" in said
    # The script must fail in the converter's words, and not for a reason of its own.
    words = set(re.findall(r"[a-z]{4,}", failure.words.lower()))
    return code != 0 and 2 * sum(word in said.lower() for word in words) > len(words)
