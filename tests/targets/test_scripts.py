"""Reproducer templates, and the names by which a plug-in reaches us."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from bisect_tool.runs.reproducer import shows_fault
from bisect_tool.search.reduce.reproducers import Reproducer
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.targets.script import script_for
from bisect_tool.targets.worker.process import WORKER, WorkerProcess


def script_of(backend, **options):
    converter = SimpleNamespace(backend=backend, version="", options=options, precision=backend.precisions[0])
    return script_for(converter, "model.onnx", [0.001])


@pytest.mark.parametrize("target", [*BACKENDS, "iree.toml"])
def test_a_filled_script_defines_every_name_and_imports_nothing_of_ours(target):
    text = script_of(parse_target(target).backend)
    Path("reproduce.py").write_text(text, encoding="utf-8")
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F82,E9", "reproduce.py"]
    assert subprocess.run(lint).returncode == 0
    assert "bisect_tool" not in text
    assert "from ." not in text


def test_an_options_value_stays_a_string():
    value = "'\"\nraise SystemExit\nPROPERTIES = 1\nfrom ..base import x\\1"
    text = script_of(BACKENDS["openvino"], device=value)
    assert f"\nDEVICE = {value!r}\n" in text


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ("[np.ones(2)]", False),
        ("[np.zeros(2)]", True),
        ("atexit.register(os.abort) and [np.zeros(2)]", True),
        ("atexit.register(os.abort) and [np.ones(2)]", False),
        ("os.abort()", False),
    ],
)
def test_wrong_values_count_as_shown_even_if_the_runtime_crashes_as_it_is_unloaded(result, shown):
    part = f"import atexit\n\n\ndef run(model, inputs, expected):\n    return {result}\n"
    folder, values = Path.cwd(), {"y": np.ones(2)}
    (folder / "reproduce.py").write_text(script_of(replace(BACKENDS["onnxruntime"], script=lambda *_: part)))
    for name in ("inputs.npz", "expected.npz"):
        np.savez(name, **values)
    worker = WorkerProcess(Path(sys.executable), "onnxruntime", folder / "scratch")
    try:
        assert shows_fault(folder, Reproducer(None, None, values, values, {}, None, 0.001), worker) is shown
    finally:
        worker.stop()


@pytest.mark.parametrize(
    "line",
    [
        "from bisect_tool.plugin import MODEL_FILE as BACKEND",
        "from bisect_tool import plugin; BACKEND = plugin.MODEL_FILE",
        "from bisect_tool.targets.backends.base import MODEL_FILE as BACKEND",
    ],
)
def test_a_plugin_finds_its_imports_here_and_where_we_are_not_installed(line):
    here = {}
    exec(line, here)
    Path("mine.py").write_text(line)
    load = "import runpy, sys; sys.modules['numpy'] = sys.modules['types']; sys.modules['numpy'].ndarray = object\n"
    load += f"print(runpy.run_path({str(WORKER)!r})['find_backend']('mine.py'))"
    there = subprocess.run([sys.executable, "-I", "-S", "-c", load], capture_output=True, text=True)  # No packages.
    assert (here["BACKEND"], there.stdout.strip()) == ("model.onnx", "model.onnx"), there.stderr
