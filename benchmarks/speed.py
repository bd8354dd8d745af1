"""bisect-model beside the floor and its peers, on any model: whole processes, taking turns in one run."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import peers
from measure import answer_of, measure, measure_us

from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target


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
        case = peers.write_case(arguments.model, arguments.input, Path(name))
        ours = [case / "model.onnx", "--target", arguments.target, "--input", case / "inputs.npz"]
        environments.install(choice, print)
        times: dict[str, list[float]] = {name: [] for name in ("to the verdict", "to exit", *rivals)}
        for _ in range(arguments.repeats):
            for rival in rivals:
                seconds, code = peers.seconds_of(rival, choice, case)
                times[rival].append(seconds)
                if code:
                    print(f"{rival} exited with {code}, so its time means little.")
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


if __name__ == "__main__":
    main()
