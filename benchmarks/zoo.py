"""Many models on many targets, in floors. Each folder of FOLDER holds a model.onnx and an inputs.npz.

Each command runs as a user's first one does: with the cache on, and empty. `convert` is then repeated.
"""

import argparse
import fnmatch
import json
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from measure import Measured, answer_of, cold_cache, measure
from peers import seconds_of, write_case
from split import MARK

from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

TARGETS = ("tflite", "mnn", "ncnn", "openvino")
US = [sys.executable, Path(__file__).absolute().with_name("split.py")]
ratios: dict[str, list[float]] = defaultdict(list)
shares: dict[str, list[dict[str, float]]] = defaultdict(list)


def noted(job: str, measured: Measured, floor: float) -> str:
    split = json.loads(measured.output.rpartition(MARK)[2].splitlines()[0])
    split["ours"] = measured.seconds - sum(split.values())
    ratios[job].append(measured.seconds / floor)
    ratios[f"{job}, if our own work took no time"].append((measured.seconds - split["ours"]) / floor)
    shares[job].append({who: each / floor for who, each in split.items()})
    return f"{job} {measured.seconds:.1f} s, {measured.seconds / floor:.1f} floors"


def diagnosis(ours: list, out: Path, floor: float) -> str:
    with cold_cache() as cache:
        measured = measure([*US, *ours, "--out", out / "run"], out, **cache)
    return (
        f"{noted('diagnosis', measured, floor)}: {answer_of(json.loads((out / 'run/report.json').read_bytes()))[:60]}"
    )


def conversion(ours: list, out: Path, floor: float) -> str:
    with cold_cache() as cache, tempfile.TemporaryDirectory() as second:
        first = measure([*US, "convert", *ours, "--out", out / "converted"], out, **cache)
        if first.code:
            return f"convert ships nothing, after {first.seconds:.0f} s"
        again = measure([*US, "convert", *ours, "--out", second], out, **cache)
    result = json.loads((out / "converted/convert.json").read_bytes())
    if result["stock"] and result["after"]:
        ratios["latency over the stock file's"].append(result["after"]["seconds"] / result["stock"]["seconds"])
    latencies = (  # Of the shipped file, the stock one, and onnxruntime.
        f"{1000 * result[key]['seconds']:.3g}" if result[key] else "-" for key in ("after", "stock", "onnxruntime")
    )
    return f"{noted('convert', first, floor)}; {noted('again', again, floor)}; ms: {' '.join(latencies)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pairs", nargs="*", default=["*"], help="such as 'resnet50-*' or '*-mnn'")
    parser.add_argument("--only", choices=["diagnosis", "conversion"])
    parser.add_argument("--keep", type=Path, help="keep each pair's folders here")
    arguments = parser.parse_args()
    jobs = [each for each in (diagnosis, conversion) if arguments.only in (None, each.__name__)]
    for model in sorted(arguments.folder.absolute().glob("*/model.onnx")):
        names = {target: f"{model.parent.name}-{target}" for target in TARGETS}
        targets = [t for t in TARGETS if any(fnmatch.fnmatch(names[t], each) for each in arguments.pairs)]
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as outs:
            case = write_case(model, model.with_name("inputs.npz"), Path(folder)) if targets else Path()
            for target in targets:
                environments.install(choice := parse_target(target), print)
                floor, code = seconds_of("floor", choice, case)
                (out := (arguments.keep or Path(outs)).absolute() / names[target]).mkdir(parents=True, exist_ok=True)
                ours = [model, "--target", target, "--input", model.with_name("inputs.npz")]
                lines = "; ".join(job(ours, out, floor) for job in jobs)
                print(f"{names[target]:<26} floor {floor:.2f} s{'*' * bool(code)}; {lines}", flush=True)
    print("* The plain conversion fails, so its floor is the time to that failure.")
    for group, values in ratios.items():
        print(f"{group}: {len(values)} pairs, median {statistics.median(values):.2f}, most {max(values):.2f}")
        mean = Counter[str]()
        for each in shares.get(group, ()):
            mean.update({who: floors / sum(each.values()) / len(values) for who, floors in each.items()})
        print("".join(f"  {who} {share:.0%}" for who, share in mean.most_common()))


if __name__ == "__main__":
    main()
