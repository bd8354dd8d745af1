"""bisect-model beside the floor and its peers, on any model: whole processes, taking turns in one run."""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import peers
from measure import answer_of, measure, measure_us

from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.targets import environments
from bisect_tool.targets.registry import TargetChoice, parse_target

RIVALS = {"floor": peers.floor, "polygraphy": peers.polygraphy, "cotof": peers.cotof}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", required=True)
    parser.add_argument("--input", type=Path)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each; the median is shown")
    parser.add_argument("--peers", nargs="*", choices=["polygraphy", "cotof"], help="default: the one that fits")
    arguments = parser.parse_args()
    choice = parse_target(arguments.target)
    fitting = ["cotof" if choice.backend.name == "tflite" else "polygraphy"]
    rivals = ["floor", *(fitting if arguments.peers is None else arguments.peers)]

    with tempfile.TemporaryDirectory() as name:
        case = Path(name)
        _write_case(arguments.model, arguments.input, case)
        ours = [case / "model.onnx", "--target", arguments.target, "--input", case / "inputs.npz"]
        environments.install(choice, print)
        times: dict[str, list[float]] = {name: [] for name in ("to the verdict", "to exit", *rivals)}
        for _ in range(arguments.repeats):
            for rival in rivals:
                times[rival].append(_time(rival, choice, case))
            measured, report, size = measure_us(*ours)
            times["to the verdict"].append(measured.to_verdict)
            times["to exit"].append(measured.seconds)
        peak = measure_us(*ours, memory=True)[0].peak_bytes
        helps = [measure([sys.executable, "-m", "bisect_tool", "--help"], case).seconds for _ in range(5)]

    print(f"{arguments.model.name} on {arguments.target}: {answer_of(report)}")
    floor = statistics.median(times["floor"])
    for name, seconds in times.items():
        median = statistics.median(seconds)
        print(
            f"  {name:<15} {median:6.2f} s  {median / floor:5.1f} x floor  ({min(seconds):.2f} to {max(seconds):.2f})"
        )
    stats = report["stats"]
    print(f"  {stats['conversions']} conversions, {stats['whole_conversions']} of the whole model")
    print(f"  peak memory {peak / 1e6:.0f} MB, run folder {size / 1e6:.1f} MB, --help {statistics.median(helps):.2f} s")


def _write_case(model: Path, inputs: Path | None, folder: Path) -> None:
    graph = load_graph(model)
    specs = input_specs(graph)
    feeds = read_inputs(inputs, specs) if inputs else generate_inputs(graph, specs, {}, {}, 0)
    save_model(graph.model, folder / "model.onnx", graph.data_folder)
    save_npz(folder / "inputs.npz", feeds)
    save_npz(folder / "expected.npz", run_reference(graph.model, feeds, graph.data_folder))


def _time(rival: str, choice: TargetChoice, case: Path) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(case, name, dirs_exist_ok=True))  # onnx2tf overwrites its input.
        total = 0.0
        for command in RIVALS[rival](choice, folder):
            measured = measure(command, folder, PATH=f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}")
            if measured.code:
                print(f"{rival} exited with {measured.code}, so its time means little:\n{measured.output[-600:]}")
            total += measured.seconds
        return total


if __name__ == "__main__":
    main()
