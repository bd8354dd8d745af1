"""Many models on many targets, in floors. Each folder of FOLDER holds a model.onnx and an inputs.npz."""

import argparse
import fnmatch
import statistics
import sys
import tempfile
from pathlib import Path

from measure import answer_of, measure, measure_us
from peers import seconds_of, write_case

from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

TARGETS = ("tflite", "mnn", "ncnn", "openvino")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pairs", nargs="*", default=["*"], help="such as 'resnet50-*' or '*-mnn'")
    parser.add_argument("--convert", action="store_true", help="also time `convert` on those that do not match")
    arguments = parser.parse_args()
    ratios: dict[str, list[float]] = {"all": [], "matches": [], "the others": [], "convert": []}
    for model in sorted(arguments.folder.absolute().glob("*/model.onnx")):
        names = {target: f"{model.parent.name}-{target}" for target in TARGETS}
        targets = [t for t in TARGETS if any(fnmatch.fnmatch(names[t], each) for each in arguments.pairs)]
        with tempfile.TemporaryDirectory() as folder:
            case = write_case(model, model.with_name("inputs.npz"), Path(folder)) if targets else Path()
            for target in targets:
                environments.install(choice := parse_target(target), print)
                floor, code = seconds_of("floor", choice, case)
                ours = [case / "model.onnx", "--target", target, "--input", case / "inputs.npz"]
                measured, report, _ = measure_us(*ours)
                is_match = report["verdict"] == "match"
                for group in ("all", "matches" if is_match else "the others"):
                    ratios[group].append(measured.seconds / floor)
                line = (
                    f"{names[target]:<26} floor {floor:5.2f} s{'*' if code else ' '} exit {measured.seconds:6.1f} s, "
                    f"{measured.seconds / floor:5.1f} floors, {report['stats']['conversions']:3} conversions"
                )
                if arguments.convert and not is_match:
                    cured = measure([sys.executable, "-m", "bisect_tool", "convert", *ours, "--no-cache"], case)
                    ratios["convert"].append(cured.seconds / floor)
                    line += f"; convert {cured.seconds:.0f} s, {cured.seconds / floor:.0f} floors, exit {cured.code}"
                print(f"{line}: {answer_of(report)}", flush=True)
    print("* The plain conversion fails, so its floor is the time to that failure.")
    for group, floors in ratios.items():
        if floors:
            print(
                f"{group}: {len(floors)} pairs, median {statistics.median(floors):.1f}, most {max(floors):.1f} floors"
            )


if __name__ == "__main__":
    main()
