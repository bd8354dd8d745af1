"""Small models that every target must get right. They try the set-up and our contract, and not the converter."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import onnx.parser

from bisect_tool.compare.difference import differs, error_of
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.reference.runtime import run_reference
from bisect_tool.targets.contract import FailureMode, Job, Outcome, spec_of
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.script import script_for
from bisect_tool.text import shape_text
from bisect_tool.thresholds import DEFAULT_TOLERANCE

SECONDS = 120
PLAIN = "g (float[1,8] x) => (float[1,8] y) { y = Relu (x) }"
IMAGE = """g (float[1,3,5,7] x) => (float[1,4,5,7] y) {
    inner = Conv <kernel_shape=[3,3], strides=[1,1], pads=[1,1,1,1]> (x, w)  y = Sigmoid (inner) }"""
# Neither pair is in the order of the alphabet, and the names are like those that exporters write.
SEVERAL = """g (float[1,8] "z.1", float[1,8] a) => (float[1,8] "/net/y", float[1,8] b) {
    "/net/y" = Sub ("z.1", a)  b = Relu (a) }"""
UNKNOWN = "g (float[1,8] x) => (float[1,8] y) { y = NoSuchOperator (x) }"


@dataclass(frozen=True)
class Requirement:
    """One check of a set-up, and what is at fault if it failed."""

    title: str
    fault: str | None = None


def trials(converter: Converter) -> Iterator[Requirement]:
    """If the first one fails, the rest would only repeat it."""
    first = Requirement("runs a model of one node", _wrong(converter, PLAIN))
    yield first
    if first.fault:
        return
    rest: dict[str, Callable[[], str | None]] = {
        "lays out an image as ONNX does": lambda: _wrong(converter, IMAGE),
        "keeps several inputs and outputs apart": lambda: _wrong(converter, SEVERAL),
        "runs one conversion on several inputs": lambda: _reruns(converter),
        "refuses an operator that does not exist": lambda: _refuses(converter),
    }
    if converter.backend.reads_inner:
        rest["reads an inner tensor"] = lambda: _reads_inner(converter)
    if converter.precision != "int8" and "device" not in converter.worker.environment():
        rest["writes a reproducer that runs"] = lambda: _reproduces(converter)
    yield from (Requirement(title, trial()) for title, trial in rest.items())


def _model(text: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]>\n{text}')
    if text is IMAGE:
        weights = np.random.default_rng(0).uniform(-0.5, 0.5, (4, 3, 3, 3)).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"
    return model


def _feeds(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    random = np.random.default_rng(1)
    shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in model.graph.input}
    return {name: random.uniform(-1, 1, shape).astype(np.float32) for name, shape in shapes.items()}


def _job(text: str) -> tuple[Job, Tensors]:
    model = _model(text)
    expected = run_reference(model, _feeds(model), None)
    return Job(model, _feeds(model), [spec_of(*item) for item in expected.items()], timeout=SECONDS), expected


def _wrong(converter: Converter, text: str) -> str | None:
    job, expected = _job(text)
    return _fault(converter, converter.run(job), expected)


def _fault(converter: Converter, outcome: Outcome, expected: Tensors) -> str | None:
    if outcome.failure:
        return f"{str(outcome.failure).capitalize()}: {outcome.failure.words}"
    tolerance = Tolerance(DEFAULT_TOLERANCE[converter.precision] * 2)
    for name, want in expected.items():
        got = outcome.values.get(name)
        if got is None:
            return "An output is missing."
        if not differs(want, got, tolerance):
            continue
        if want.ndim == 4 and got.size == want.size:
            moved = np.moveaxis(want, 1, -1)
            if not differs(moved, got.reshape(moved.shape), tolerance):
                return "The output is channel-last. In a recipe, say so under [outputs]: channel_last = [4]"
        if got.shape != want.shape:
            return f"An output has the shape {shape_text(got.shape)} instead of {shape_text(want.shape)}."
        return (
            f"An output is off by {error_of(want, got, tolerance):.2g} of its scale. "
            "See that inputs and outputs have the order, layout and type that the runtime expects."
        )
    return None


def _reruns(converter: Converter) -> str | None:
    job, _ = _job(PLAIN)
    samples: Sequence[Tensors] = [job.feeds, {name: value[:, ::-1].copy() for name, value in job.feeds.items()}]
    faults = (
        _fault(converter, outcome, run_reference(job.model, sample, None))
        for sample, outcome in zip(samples, converter.run_many(job, samples), strict=True)
    )
    return next(filter(None, faults), None)


def _refuses(converter: Converter) -> str | None:
    failure = converter.run(replace(_job(PLAIN)[0], model=_model(UNKNOWN))).failure
    if failure is None:
        return "It gave an answer, so it did not run the model that it was given."
    return "It hangs, so each refusal will cost a whole --probe-timeout." if failure.how is FailureMode.HUNG else None


def _reads_inner(converter: Converter) -> str | None:
    job, expected = _job(IMAGE)
    inner: Mapping[str, np.ndarray] = {"inner": np.log(expected["y"] / (1 - expected["y"]))}
    outcome = converter.run(replace(job, inner=[spec_of("inner", inner["inner"], optional=True)]))
    return _fault(converter, outcome, {**expected, **inner})


def _reproduces(converter: Converter) -> str | None:
    job, expected = _job(IMAGE)
    folder = TemporaryFolder(converter.worker.scratch)
    onnx.save(converter.prepared(job).model, folder.path / "model.onnx")
    np.savez(folder.path / "inputs.npz", x=job.feeds["x"])
    np.savez(folder.path / "expected.npz", y=expected["y"])
    script = folder.path / "reproduce.py"
    script.write_text(script_for(converter, "model.onnx", [2 * DEFAULT_TOLERANCE[converter.precision]]), "utf-8")
    code, said = converter.worker.run_script(script, SECONDS)
    return None if code == 0 else f"Its script ends with: {(said.strip().splitlines() or ['no answer'])[-1]}"
