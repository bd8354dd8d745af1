"""A case's files as a model, its inputs, and any outputs that are stored with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx

from bisect_tool.compare.metrics import Criterion
from bisect_tool.errors import UsageError
from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.formats import named_pb
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.images import Preprocessing
from bisect_tool.inputs.samples import read_samples
from bisect_tool.inputs.specs import InputSpec, input_specs
from bisect_tool.reference.runtime import ELEMENTS
from bisect_tool.suite.cases import MODEL_SUFFIX
from bisect_tool.suite.result import Skip
from bisect_tool.text import counted, quoted

COMPARABLE = frozenset(onnx.TensorProto.DataType.Value(each.upper()) for each in ELEMENTS.split())


@dataclass(frozen=True)
class Example:
    """One set of inputs, or None for generated ones, and the outputs that are stored with it."""

    feeds: Tensors | None
    outputs: Tensors | None = None


@dataclass(frozen=True)
class LoadedCase:
    """A case that is ready to run."""

    model: Path
    examples: list[Example]
    criteria: tuple[Criterion, ...] = ()
    """The case's own, in place of the tolerance."""


def load_case(file: Path, inputs: Sequence[str], spare: Path, seed: int) -> LoadedCase:
    """A case that is no ONNX model is written to `spare` as one. Raises `Skip`, or `UsageError` for a bad file."""
    if file.suffix.lower() != MODEL_SUFFIX:
        from bisect_tool.suite.mluops import translated

        case = translated(file)
        save_model(case.model, spare)
        return LoadedCase(spare, [Example(case.feeds, case.outputs)], case.criteria)
    graph = load_graph(file)
    for role, values in (("Input", graph.inputs.values()), ("Output", graph.model.graph.output)):
        for value in values:
            if value.HasField("type") and value.type.tensor_type.elem_type not in COMPARABLE:
                raise Skip(f"{role} {quoted(value.name)} is {_type_of(value)}, which cannot be compared.")
    specs = input_specs(graph)
    if not inputs:
        generate_inputs(graph, specs, {}, {}, seed)  # So that a model whose inputs cannot be made up ends only itself.
    return LoadedCase(file, [_example(file.parent / each, graph, specs) for each in inputs] or [Example(None)])


def _type_of(value: onnx.ValueInfoProto) -> str:
    if value.type.HasField("tensor_type"):
        return f"of type {onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type).lower()}"
    return f"of {str(value.type.WhichOneof('value')).replace('_', ' ')}"


def _example(path: Path, graph: Graph, specs: dict[str, InputSpec]) -> Example:
    feeds = read_samples([path], specs, Preprocessing())[0].load() if specs else {}
    files = sorted(path.glob("output_*.pb"), key=lambda file: (len(file.name), file))
    if not files:
        return Example(feeds)
    names = [value.name for value in graph.model.graph.output]
    if len(files) != len(names):
        raise UsageError(f"{quoted(str(path))} has {counted(len(files), 'output')}, and the model {len(names)}.")
    given, values = zip(*map(named_pb, files), strict=True)
    return Example(feeds, dict(zip(given if set(given) == set(names) else names, values, strict=True)))
