"""Small random graphs, converted from one tame sample, and then run on wild inputs. None may be wrong.

    python benchmarks/wild.py mnn ncnn --graphs 200
    python benchmarks/wild.py tflite --graphs 20 --tool 'other/bin/bisect-model'

A graph is `right` on all inputs, or `refused` some and is right on the rest, or `declined` by `convert`, or `wrong`.
run.py's outputs are compared with onnxruntime's by plain numpy, so that no fault of our judge can hide one of ours.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnx
import onnx.parser
import onnxruntime

import bisect_tool
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

TOLERANCE = 0.01  # Of the output's largest value: ten times what `convert` allows, so that only a fault passes it.
NUDGE = 1e-4  # What a step that rounds may lose. An input on which this moves the output is a tie, or ill-conditioned.
CHANNELS, TAME_SIZE, TABLE_ROWS = 4, 8, 10
Arrays = dict[str, np.ndarray]


@dataclass
class Draft:
    """A chain of steps as ONNX text. Each takes and gives a float tensor of the shape [1, 4, H, W]."""

    random: np.random.Generator
    lines: list[str] = field(default_factory=list)
    weights: Arrays = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)

    def __call__(self, operator: str, *inputs: object) -> str:
        names = ", ".join(each if isinstance(each, str) else self.constant(each) for each in inputs)
        self.lines.append(f"t{len(self.lines)} = {operator} ({names})")
        return f"t{len(self.lines) - 1}"

    def constant(self, value: object) -> str:
        array = np.asarray(value)
        self.weights[name := f"w{len(self.weights)}"] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def noise(self, *shape: int) -> np.ndarray:
        return self.random.normal(size=shape) / 2

    def input(self, name: str) -> str:
        self.inputs[name] = {"ids": "int64[4]", "picks": "int64[4]", "z": "float[1,4,1,1]"}.get(name, "int64[1,4,1,1]")
        return name


def activation(g: Draft, x: str) -> str:
    plain = ("Tanh", "Sigmoid", "Softplus", "Softsign", "Erf", "HardSwish", "Mish", "Exp", "Sin", "Atan", "Selu")
    with_alpha = (f"{name} <alpha={g.pick(0.3, 1.5)}>" for name in ("Elu", "Celu", "LeakyRelu", "HardSigmoid"))
    return g(g.pick(*plain, *with_alpha, "Selu <alpha=1.2, gamma=0.7>"), x)


def knee(g: Draft, x: str) -> str:
    shrink = "Shrink <lambd=1.5, bias=0.5>"
    operator = g.pick("Relu", "Abs", "Sign", "Floor", "Ceil", "Round", "ThresholdedRelu <alpha=0.5>", shrink, "Clip")
    return g(operator, x, *((g.pick(-3.0, 0.0), 6.0) if operator == "Clip" else ()))


def arithmetic(g: Draft, x: str) -> str:
    other = g.pick(lambda: g.input("z"), lambda: g.noise(CHANNELS, 1, 1), lambda: g.pick(-2.0, 0.75))()
    return g(g.pick("Add", "Sub", "Mul", "Div", "Min", "Max", "PRelu"), x, other)


def power(g: Draft, x: str) -> str:
    if g.pick(True, False):
        return g("Pow", x, g.pick(2.0, 3.0))
    return g(g.pick("Sqrt", "Log", "Reciprocal"), g("Add", g("Abs", x), 0.5))


def remainder(g: Draft, x: str) -> str:
    return g("Mod <fmod=1>", x, g.pick(0.75, 2.0, -1.5))


def integers(g: Draft, x: str) -> str:
    whole = g(g.pick("Mod", "Div", "Mul", "Max"), g.input("count"), g.pick(3, -3, 7))
    return g("Add", x, g("Cast <to=1>", whole))


def cast(g: Draft, x: str) -> str:
    return g("Cast <to=1>", g(f"Cast <to={g.pick(6, 7, 9)}>", g("Clip", x, -1e6, 1e6)))


def where(g: Draft, x: str) -> str:
    test = g(g.pick("Greater", "Less", "GreaterOrEqual", "LessOrEqual", "Equal"), x, g.pick(0.0, 2.0, -1.0))
    return g("Where", test, g.pick(lambda: g("Neg", x), lambda: 1.0)(), g.pick(lambda: x, lambda: g("Exp", x))())


def gather(g: Draft, x: str) -> str:
    if g.pick(True, False):
        return g("Gather <axis=1>", x, g.input("picks"))
    rows = g("Gather", g.noise(TABLE_ROWS, 1), g.input("ids"))
    return g("Add", x, g("Reshape", rows, [1, CHANNELS, 1, 1]))


def reduction(g: Draft, x: str) -> str:
    kind = g.pick("Mean", "Max", "Min", "Sum", "L1", "L2", "LogSumExp", "SumSquare")
    return g(g.pick("Add", "Mul"), x, g(f"Reduce{kind}", x, g.pick([1], [-1], [2, 3])))


def window(g: Draft, x: str) -> str:
    size, stride = g.pick(2, 3), g.pick(1, 2)
    operator = g.pick("Conv", "MaxPool", "AveragePool")
    ceil = [] if operator == "Conv" else [f"ceil_mode=1, pads=[{size - 2},{size - 2},{size - 2},{size - 2}]"]
    padding = g.pick('auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', "pads=[1,1,1,1]", *ceil)
    weights = [g.noise(CHANNELS, CHANNELS, size, size)] if operator == "Conv" else []
    return g(f"{operator} <kernel_shape=[{size},{size}], strides=[{stride},{stride}], {padding}>", x, *weights)


def softmax(g: Draft, x: str) -> str:
    if g.pick(True, False, False):
        return g(f"{g.pick('Softmax', 'LogSoftmax')} <axis={g.pick(1, -1)}>", x)
    masked = g("Where", g("Cast <to=9>", g.input("mask")), x, g.pick(-np.inf, -1e9))
    weights = g("Softmax <axis=1>", masked)
    return g("Where", g("IsNaN", weights), 0.0, weights) if g.pick(True, False) else weights


def branch(g: Draft, x: str) -> str:
    test, at = g("Greater", g("ReduceMax <keepdims=0>", x), 0.0), len(g.lines)
    bodies = (
        f"{side}_branch = {side}{at} () => (float[1,4,?,?] {side}_{at}) {{ {side}_{at} = {operator} ({x}) }}"
        for side, operator in (("then", g.pick("Relu", "Neg")), ("else", g.pick("Abs", "Softsign", "Elu <alpha=0.3>")))
    )
    return g(f"If <{', '.join(bodies)}>", test)


EXACT = (knee, remainder, cast)
ROUNDING = (activation, arithmetic, power, integers, where, gather, reduction, window, softmax, branch)
STEPS = (*EXACT, *ROUNDING, activation, window)  # These two have the most kinds.


@dataclass(frozen=True)
class Case:
    """A model, the sample that it is converted from, and wild inputs with the original's output."""

    model: onnx.ModelProto
    sample: Arrays
    wild: list[tuple[str, Arrays, np.ndarray]]


def draw(seed: int) -> Case:
    """The first graph of this seed that gives finite values on its tame sample, and can be judged on most others."""
    for attempt in range(100):
        model, nudged = (_model(np.random.default_rng([seed, attempt]), nudges) for nudges in (False, True))
        random = np.random.default_rng([seed, attempt, 1])
        names, is_free = [each.name for each in model.graph.input], "H" in str(model.graph.input[0])
        sample, *wild = ((title, {name: x[name] for name in names}) for title, x in _inputs(random, is_free))
        try:
            original, twin = _session(model), _session(nudged)
            if not np.isfinite(original(sample[1])).all():
                continue
        except Exception:  # onnxruntime's errors have no base class of their own.
            continue
        if len(usable := list(_well_conditioned(wild, original, twin, random))) >= len(wild) / 2:
            return Case(model, sample[1], usable)
    raise ValueError(f"The seed {seed} gives no graph.")


def _model(random: np.random.Generator, nudges: bool) -> onnx.ModelProto:
    """With `nudges`, a further input says how far the result of each step that rounds is moved."""
    g, x = Draft(random), "x"
    g.inputs["x"] = g.pick("float[1,4,H,W]", f"float[1,4,{TAME_SIZE},{TAME_SIZE}]")
    for at in range(g.pick(2, 3, 4)):
        x = (step := g.pick(*STEPS))(g, x)
        if nudges and step not in EXACT:
            nudge = g("Gather", "nudges", at)
            x = g("Add", g("Mul", x, g("Add", nudge, 1.0)), g("Mul", nudge, 0.01))
    inputs = ", ".join([*(f"{kind} {name}" for name, kind in g.inputs.items()), *["float[4] nudges"] * nudges])
    body = "\n".join([*g.lines[:-1], g.lines[-1].replace(x, "y", 1)])
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g ({inputs}) => (float[1,4,?,?] y) {{{body}}}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in g.weights.items())
    return onnx.shape_inference.infer_shapes(model)


def _inputs(random: np.random.Generator, is_free: bool) -> Iterator[tuple[str, Arrays]]:
    """The tame sample comes first."""

    def made(values: Callable[[tuple[int, ...]], np.ndarray], size=(TAME_SIZE, TAME_SIZE), **whole: Sequence[int]):
        whole = {"ids": [1, 5, 2, 3], "picks": [2, 0, 3, 1], "count": [4, 9, 2, 5], "mask": [1, 1, 1, 0], **whole}
        arrays = {name: np.array(each, np.int64) for name, each in whole.items()}
        arrays |= {name: arrays[name].reshape(1, CHANNELS, 1, 1) for name in ("count", "mask")}
        return arrays | {"x": np.float32(values((1, CHANNELS, *size))), "z": np.float32(values((1, CHANNELS, 1, 1)))}

    def normal(scale: float) -> Callable[[tuple[int, ...]], np.ndarray]:
        return lambda shape: random.normal(size=shape) * scale

    yield "tame", made(lambda shape: random.uniform(0.1, 0.7, shape))
    yield "both signs", made(normal(2), ids=[0, 9, 9, 0], picks=[3, 3, 0, 0], count=[0, 1, 6, 21], mask=[0, 0, 1, 1])
    yield "negative", made(lambda shape: -random.uniform(0.1, 5, shape), count=[-4, -9, -1, -21])
    yield "negative ids", made(normal(1), ids=[-1, -10, 3, -4], picks=[-1, -4, 0, -2], mask=[0, 1, 0, 1])
    yield "large", made(normal(40))
    yield "very large", made(normal(3000))
    yield "large integers", made(normal(1), count=[2**24 + 1, -(2**27) - 1, 100_003, 2**28 + 3])
    yield "integers past 32 bits", made(normal(1), count=[2**33 + 1, -(2**40), 1, 2])
    yield "small", made(normal(1e-2))
    yield "zeros", made(np.zeros, ids=[0] * 4, count=[0] * 4)
    yield "halves", made(lambda shape: random.integers(-8, 9, shape) / 2)
    yield "all masked", made(normal(1), mask=[0] * 4)
    for size in ((7, 5), (1, 1), (9, 14), (2, 11)) if is_free else ():
        yield f"the size {size}", made(normal(2), size)


def _session(model: onnx.ModelProto) -> Callable[[Arrays], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, inputs)[0]


def _well_conditioned(wild, original, twin, random) -> Iterator[tuple[str, Arrays, np.ndarray]]:
    signs = [np.ones(4), -np.ones(4), *random.choice([-1, 0, 1], (6, 4))]
    for title, inputs in wild:
        try:
            want = original(inputs)
        except Exception:  # It is no legal input, as where a window does not fit.
            continue
        nudged = (twin({**inputs, "nudges": np.float32(each * NUDGE)}) for each in signs)
        if want.size and not any(difference(each, want, TOLERANCE / 2) for each in nudged):
            yield title, inputs, want


def difference(got: np.ndarray, want: np.ndarray, tolerance: float = TOLERANCE) -> str:
    """Where the original gives NaN, anything will do."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    finite, infinite = np.isfinite(want), np.isinf(want)
    if not (np.isfinite(got[finite]).all() and np.array_equal(got[infinite], want[infinite])):
        return "has NaN or Inf in other places"
    error = np.abs(np.float64(got[finite]) - want[finite]).max(initial=0) / np.abs(want[finite]).max(initial=1e-3)
    return f"is off by {error:.2g} of its largest value" if error > tolerance else ""


def attempt(case: Case, target: str, folder: Path, tool: str | None = None, timeout: float = 120) -> tuple[str, str]:
    """The outcome, and a remark. With no `tool`, it converts in this process."""
    model, sample, out = folder / "model.onnx", folder / "sample.npz", folder / "out"
    onnx.save(case.model, model)
    np.savez(sample, **case.sample)
    if tool:
        options = ["--target", target, "--input", sample, "--out", out, "--timeout", str(timeout)]
        done = subprocess.run([*shlex.split(tool), "convert", model, *options], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            raise RuntimeError(f"{tool} exits {done.returncode}: {done.stderr[-2000:]}")
    else:
        bisect_tool.convert(model, target, inputs=sample, out=out, timeout=timeout)
    if not (out / "ship").exists():
        return "declined", json.loads((out / "convert.json").read_text(encoding="utf-8"))["obstacle"][:150]
    refused = []
    for (title, _, want), got in zip(case.wild, _run(out / "ship", target, case, folder), strict=True):
        if isinstance(got, str) and got.startswith("Error:") and "The converted model failed" not in got:
            refused.append(title)
        elif fault := f"fails: {got}" if isinstance(got, str) else difference(got, want):
            return "wrong", f"on {title}, it {fault}"
    return ("refused", f"{len(refused)} of {len(case.wild)}: {', '.join(refused)}") if refused else ("right", "")


def _run(ship: Path, target: str, case: Case, folder: Path) -> Iterator[np.ndarray | str]:
    """Each input's output, or run.py's words. One process runs them all, unless it ends early."""
    choice, pending = parse_target(target), list(range(len(case.wild)))
    python = environments.python_of(choice) if choice.needs_environment else sys.executable
    for at, (_, inputs, _) in enumerate(case.wild):
        np.savez(folder / f"in{at}.npz", **inputs)
    while pending:
        files = [f"{side}{at}.npz" for at in pending for side in ("in", "out")]
        variables = {**os.environ, **choice.backend.environment}
        command = [python, ship.absolute() / "run.py", *files]
        said = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=300).stderr
        while pending:
            if (file := folder / f"out{(at := pending.pop(0))}.npz").exists():
                with np.load(file) as outputs:
                    yield outputs["y"]
            elif line := re.search(rf"(?m)^Error: 'in{at}\.npz'.*", said):
                yield line[0]
            else:
                yield said.strip().rpartition("\n")[2][:200] or "no output"
                break


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--graphs", type=int, default=100, help="how many, for each target")
    parser.add_argument("--first", type=int, default=0, help="the first graph's seed")
    parser.add_argument("--tool", help="the command to run, in place of this Python's bisect_tool")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one conversion")
    parser.add_argument("--keep", type=Path, help="keep each graph's files here, in TARGET-SEED")
    arguments = parser.parse_args()
    counts = {target: Counter[str]() for target in arguments.targets}
    for seed in range(arguments.first, arguments.first + arguments.graphs):
        case = draw(seed)
        for target in arguments.targets:
            with tempfile.TemporaryDirectory() as scratch:
                (folder := (arguments.keep or Path(scratch)) / f"{target}-{seed}").mkdir(parents=True)
                began = time.monotonic()
                outcome, remark = attempt(case, target, folder, arguments.tool, arguments.timeout)
            counts[target][outcome] += 1
            operators = " ".join(node.op_type for node in case.model.graph.node)
            print(
                f"{outcome:8} {time.monotonic() - began:5.1f} s  {target}-{seed}  [{operators}]  {remark}", flush=True
            )
    for target, count in counts.items():
        print(f"{target}: " + ", ".join(f"{count[each]} {each}" for each in ("right", "refused", "declined", "wrong")))
    return int(any(count["wrong"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
