"""The floor and the peers, each as the commands that a user would run in a fresh folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import measure
from uv import find_uv_bin

from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.targets import environments
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.registry import TargetChoice

POLYGRAPHY = "polygraphy==0.53.6"
HEADER = "import os\nimport numpy as np\nos.environ['ORT_DISABLE_TELEMETRY'] = '1'\n"
FLOOR = """
inputs = dict(np.load("inputs.npz"))
CONVERTED_AT = [list(x.shape) for x in inputs.values() if all(x.dtype == "float32" for x in inputs.values())]
run(os.path.abspath("model.onnx"), inputs, dict(np.load("expected.npz")))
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


RIVALS = {"floor": floor, "polygraphy": polygraphy, "cotof": cotof}


def write_case(model: Path, inputs: Path | None, folder: Path) -> Path:
    graph = load_graph(model)
    specs = input_specs(graph)
    feeds = read_inputs(inputs, specs) if inputs else generate_inputs(graph, specs, {}, {}, 0)
    save_model(graph.model, folder / "model.onnx", graph.data_folder)
    save_npz(folder / "inputs.npz", feeds)
    save_npz(folder / "expected.npz", run_reference(graph.model, feeds, graph.data_folder))
    return folder


def seconds_of(rival: str, choice: TargetChoice, case: Path) -> tuple[float, int]:
    """With the exit code of the first of its commands that failed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(case, name, dirs_exist_ok=True))  # onnx2tf overwrites its input.
        runs = [
            measure(command, folder, PATH=f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}")
            for command in RIVALS[rival](choice, folder)
        ]
    return sum(each.seconds for each in runs), next((each.code for each in runs if each.code), 0)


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
