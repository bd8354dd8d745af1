"""Time and memory as the job grows: many nodes, weights over 2 GB, and more activations than memory allows.

Each model has one real fault two thirds of the way in. MNN 3.6.1 gives Mod the wrong sign, and a product overflows
in fp16: a survey shows both. onnxruntime 1.31.1 computes Transpose(A) @ v as A @ v, which hides when watched.
The jobs that end in -cured run `convert` on a chain in which every tenth node is such a Mod.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import peers
from measure import Measured, answer_of, cold_cache, measure, measure_us
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

from bisect_tool.targets.registry import parse_target

HIDDEN, MNN, FP16 = "onnxruntime==1.31.1", "mnn==3.6.1", "onnxruntime"


def chain(path: Path, length: int, shape: tuple[int, int], target: str, matrices: int = 0) -> None:
    """Cheap nodes that neither grow nor lose an error. The first `matrices` multiply by a weight of their own."""
    width = shape[1]
    random = np.random.default_rng(0)
    weights = [from_array(np.float32(0.3), "m"), from_array(random.uniform(-1, 1, width).astype(np.float32), "v")]
    weights.append(from_array(np.float32(6e4), "huge"))
    nodes = []
    with path.with_suffix(".data").open("wb") as data:
        for index in range(length):
            source, result = f"t{index}", f"t{index + 1}"
            if index == length * 2 // 3 and target == MNN:
                nodes.append(make_node("Mod", [source, "m"], [result], "fault", fmod=1))
            elif index == length * 2 // 3 and target == FP16:
                nodes.append(make_node("Add", [source, source], ["twice"], "double"))
                nodes.append(make_node("Mul", ["twice", "huge"], [result], "fault"))
            elif index == length * 2 // 3:
                nodes.append(make_node("Transpose", [source], ["flipped"], "fault", perm=[1, 0]))
                nodes.append(make_node("MatMul", ["flipped", "v"], ["weighed"], "weigh"))
                nodes.append(make_node("Add", [source, "weighed"], [result], "add"))
            elif index < matrices:
                weight = onnx.TensorProto(name=f"w{index}", data_type=onnx.TensorProto.FLOAT, dims=[width, width])
                weight.data_location = onnx.TensorProto.EXTERNAL
                for key, value in (
                    ("location", Path(data.name).name),
                    ("offset", data.tell()),
                    ("length", 4 * width**2),
                ):
                    weight.external_data.add(key=key, value=str(value))
                (random.standard_normal((width, width), np.float32) / np.float32(width**0.5)).tofile(data)
                weights.append(weight)
                nodes.append(make_node("MatMul", [source, weight.name], [result], f"n{index}"))
            else:
                nodes.append(make_node("Neg", [source], [result], f"n{index}"))
    ends = ([make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("t0", f"t{length}"))
    graph = make_graph(nodes, "chain", *ends, weights)
    path.write_bytes(make_model(graph, ir_version=8, opset_imports=[make_opsetid("", 17)]).SerializeToString())


def floor_of(model: Path, target: str, shape: tuple[int, int], output: str) -> Measured:
    np.savez(model.with_name("inputs.npz"), t0=np.ones(shape, np.float32))
    np.savez(model.with_name("expected.npz"), **{output: np.ones(shape, np.float32)})
    [command] = peers.floor(parse_target(target), model.parent)
    return measure(command, model.parent, memory=True)


def convert_with_a_tenth_cured(length: int) -> str:
    def node(at: int) -> onnx.NodeProto:
        if at % 10 == 5:
            return make_node("Mod", [f"t{at}", "m"], [f"t{at + 1}"], f"n{at}", fmod=1)
        return make_node("Neg", [f"t{at}"], [f"t{at + 1}"], f"n{at}")

    ends = ([make_tensor_value_info(name, onnx.TensorProto.FLOAT, (8, 8))] for name in ("t0", f"t{length}"))
    graph = make_graph(list(map(node, range(length))), "chain", *ends, [from_array(np.float32(0.25), "m")])
    with tempfile.TemporaryDirectory() as folder, cold_cache() as cache:
        onnx.save(make_model(graph, ir_version=8, opset_imports=[make_opsetid("", 17)]), Path(folder, "model.onnx"))
        command = [sys.executable, "-m", "bisect_tool", "convert", "model.onnx", "--target", MNN]
        measured = measure(command, Path(folder), memory=True, **cache)
    return f"{measured.seconds:6.1f} s to exit {measured.code}, {measured.peak_bytes / 1e6:5.0f} MB"


CURED = {f"{n}-nodes-cured": n for n in (250, 1000, 4000)}
JOBS = {
    **{f"{n}-nodes": (n, (8, 8), FP16, 0, ["--precision", "fp16"]) for n in (400, 4000, 40000)},
    **{f"{n}-nodes-hidden": (n, (8, 8), HIDDEN, 0, []) for n in (400, 4000, 40000)},
    "2.3GB-weights": (54, (4, 4096), MNN, 34, []),
    "1.7GB-activations": (200, (2048, 1024), MNN, 0, ["--memory", "400MB"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"default: all of {', '.join([*JOBS, *CURED])}")
    for name in parser.parse_args().jobs or [*JOBS, *CURED]:
        if name in CURED:
            print(f"{name:<20} {convert_with_a_tenth_cured(CURED[name])}", flush=True)
            continue
        length, shape, target, matrices, flags = JOBS[name]
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder) / "model.onnx"
            chain(model, length, shape, target, matrices)
            measured, report, size = measure_us(model, "--target", target, *flags, memory=True)
            floor = floor_of(model, target, shape, f"t{length}") if matrices else None
        print(
            f"{name:<20} {measured.to_verdict:6.1f} s to the verdict, {measured.seconds:6.1f} s to exit, "
            f"{measured.peak_bytes / 1e6:5.0f} MB, {report['stats']['conversions']:3} conversions, "
            f"folder {size / 1e6:.1f} MB: {answer_of(report)}",
            flush=True,
        )
        if floor:
            print(f"  its floor: {floor.seconds:.1f} s, {floor.peak_bytes / 1e6:.0f} MB, exit {floor.code}")


if __name__ == "__main__":
    main()
