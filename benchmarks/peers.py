"""The floor and the peers, each as the commands that a user would run in a fresh folder."""

import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from bisect_tool.targets import environments
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.registry import TargetChoice

POLYGRAPHY = "polygraphy==0.53.6"
HEADER = "import os\nimport numpy as np\nos.environ['ORT_DISABLE_TELEMETRY'] = '1'\n"
FLOOR = """
run("model.onnx", dict(np.load("inputs.npz")), dict(np.load("expected.npz")))
"""
# Polygraphy has no runner for these targets, so it needs a check of ours, and the right inputs for any cut.
KEEP_TENSORS = """
import onnx, onnxruntime
model = onnx.load("model.onnx")
model.graph.output.extend(onnx.ValueInfoProto(name=name) for node in model.graph.node for name in node.output if name)
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = onnxruntime.InferenceSession(model.SerializeToString(), options)
inputs = dict(np.load("inputs.npz"))
np.savez("all.npz", **inputs, **dict(zip((y.name for y in session.get_outputs()), session.run(None, inputs))))
"""
CHECK = """
import onnx
graph, tensors = onnx.load("polygraphy_debug.onnx").graph, np.load("all.npz")
inputs, expected = ({each.name: tensors[each.name] for each in part} for part in (graph.input, graph.output))
for want, got in zip(expected.values(), run("polygraphy_debug.onnx", inputs, expected)):
    assert got.size == want.size and np.abs(got.ravel() - 1.0 * want.ravel()).max() <= 0.01 * np.abs(1.0 * want).max()
"""

Commands = list[list[object]]


def floor(choice: TargetChoice, folder: Path) -> Commands:
    """Convert and run once, and compare nothing."""
    (folder / "floor.py").write_text(HEADER + choice.backend.script({}, "fp32") + FLOOR, encoding="utf-8")
    return [[environments.install(choice), "floor.py"]]


def polygraphy(choice: TargetChoice, folder: Path) -> Commands:
    python = _environment_with_polygraphy(choice)
    (folder / "keep.py").write_text(HEADER + KEEP_TENSORS, encoding="utf-8")
    (folder / "check.py").write_text(HEADER + choice.backend.script({}, "fp32") + CHECK, encoding="utf-8")
    reduce = ["debug", "reduce", "model.onnx", "--output", "reduced.onnx", "--mode", "bisect"]
    return [[python, "keep.py"], [python, python.with_name("polygraphy"), *reduce, "--check", python, "check.py"]]


def cotof(choice: TargetChoice, folder: Path) -> Commands:
    """It compares every tensor, on inputs of its own making."""
    return [[environments.install(choice).with_name("onnx2tf"), "-i", "model.onnx", "-o", "out", "-cotof"]]


def _environment_with_polygraphy(choice: TargetChoice) -> Path:
    home = cache_home() / "benchmarks" / f"polygraphy-{choice.backend.name}-{choice.version}"
    python = home / "bin/python"
    if not python.with_name("polygraphy").exists():
        shutil.rmtree(home, ignore_errors=True)
        install = [find_uv_bin(), "-q", "pip", "install", "--compile-bytecode", "--python", python]
        subprocess.run([find_uv_bin(), "-q", "venv", "--python", environments.install(choice), home], check=True)
        backend = choice.backend
        subprocess.run([*install, *backend.install_flags, *backend.requirements(choice.version)], check=True)
        subprocess.run(
            [*install, POLYGRAPHY, "onnx", "onnx-graphsurgeon", "onnxruntime", "ml-dtypes!=0.7.0"], check=True
        )
    return python
