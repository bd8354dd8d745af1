"""The model and the inputs of a run, from whatever the user holds."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from bisect_tool.api.request import Request
from bisect_tool.compare.metrics import Criterion
from bisect_tool.errors import UsageError
from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import cut
from bisect_tool.graph.tensors import default_memory
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.images import IMAGE_SUFFIXES, Preprocessing
from bisect_tool.inputs.read import checked
from bisect_tool.inputs.samples import Sample, read_samples
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.reference.runtime import Reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.text import quoted

if TYPE_CHECKING:
    from bisect_tool.reference.torch_source import TorchSource

TORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".torchscript")
MACE_SUFFIXES = (".yml", ".yaml")


@dataclass(frozen=True)
class Source:
    graph: Graph
    path: Path
    samples: Sequence[Sample]
    generated: bool = False
    preprocessing: Preprocessing | None = None
    """If the inputs are images."""
    derived: bool = False
    """We made the model, in a scratch folder of its own."""
    torch: "TorchSource | None" = None
    criterion: Criterion | None = None
    notes: tuple[str, ...] = ()

    def kept_in(self, folder: Path) -> Path:
        """Where later commands find the model."""
        if not self.derived:
            return self.path
        return shutil.copytree(self.path.parent, folder / "model") / self.path.name


def open_source(request: Request, scratch: Path, announce: Callable[[str], None]) -> Source:
    suffix = request.model.suffix.lower()
    if suffix in TORCH_SUFFIXES:
        return _from_torch(request, scratch, announce)
    if suffix in MACE_SUFFIXES:
        return _from_mace(request, scratch)
    return _from_onnx(request.model, request)


def _from_onnx(path: Path, request: Request) -> Source:
    graph = load_graph(path)
    specs, given = input_specs(graph), request.inputs
    if given is None:
        feeds = generate_inputs(graph, specs, request.shapes, request.ranges, request.seed)
        source = Source(graph, path, [Sample(f"generated from seed {request.seed}", lambda: feeds)], generated=True)
    elif isinstance(given, Mapping):
        feeds = checked(given, specs, "`inputs`")
        source = Source(graph, path, [Sample("given as arrays", lambda: feeds)])
    else:
        preprocessing = Preprocessing(**request.image)
        samples = read_samples(_items(given), with_shapes(specs, request.shapes), preprocessing)
        has_images = any(suffix in sample.name.lower() for sample in samples for suffix in IMAGE_SUFFIXES)
        source = Source(graph, path, samples, preprocessing=preprocessing if has_images else None)
    if request.image and not (source.preprocessing or request.calibrate_on):
        raise UsageError("--fit, --mean, --scale and --bgr say how to read an image, and --input gives none.")
    return source


def _items(given: Path | Sequence[str | os.PathLike[str]]) -> Sequence[str | os.PathLike[str]]:
    return [given] if isinstance(given, Path) else given


def _from_torch(request: Request, scratch: Path, announce: Callable[[str], None]) -> Source:
    from bisect_tool.reference.torch_source import RUNS_CODE, TorchSource

    if isinstance(request.inputs, Mapping):
        save_npz(example := scratch / "example.npz", {name: np.asarray(each) for name, each in request.inputs.items()})
    else:
        example = Path(_items(request.inputs)[0] if request.inputs else "")
    is_array = example.suffix.lower() in (".npy", ".npz") and example.is_file()
    torch = TorchSource(request.model, example if is_array else None, request.shapes, scratch)
    source = _from_onnx(torch.export(announce), request)
    note = f"{quoted(request.model.name)} was exported by torch {torch.version}. {RUNS_CODE}"
    return replace(source, derived=True, torch=torch, notes=(note,))


def _from_mace(request: Request, scratch: Path) -> Source:
    from bisect_tool.inputs.mace import read_deployment

    deployment = read_deployment(request.model)
    specs = input_specs(load_graph(deployment.model))
    shapes = deployment.shapes(specs) | dict(request.shapes)
    ranges = {each.name: each.limits for each in deployment.inputs if specs[each.name].dtype.kind == "f"}
    settings = {"ranges": ranges | dict(request.ranges)} if request.inputs is None else {}
    source = _from_onnx(deployment.model, replace(request, shapes=shapes, **settings))  # type: ignore[arg-type]
    if source.generated and (data := deployment.validation_data(specs)):
        feeds = source.samples[0].load() | data
        source = replace(source, samples=[Sample("the validation data", lambda: feeds)], generated=False)
    if deployment.outputs and set(deployment.outputs) != set(source.graph.outputs):
        source = _ending_at(source, deployment.outputs, scratch)
    note = "Cosine similarity decides, as in MACE. It cannot see a wrong scale: --metric default can."
    if request.metric:
        return source
    return replace(source, criterion=Criterion("cosine", request.tolerance or deployment.threshold), notes=(note,))


def _ending_at(source: Source, outputs: Sequence[str], scratch: Path) -> Source:
    graph = source.graph
    values = Reference(graph, source.samples[0].load(), scratch, default_memory()).values
    if unknown := [name for name in outputs if name not in graph.producer or name not in values]:
        raise UsageError(f"{quoted(unknown[0])} is to be checked, and the model computes no tensor of that name.")
    part = cut(graph, graph.upstream(map(graph.producer.__getitem__, outputs), set(graph.nodes)), outputs, values)
    part.model.graph.input.extend(value for name, value in graph.inputs.items() if name not in part.feeds)
    path = scratch / "checked" / source.path.name
    path.parent.mkdir()
    save_model(part.model, path, graph.data_folder)
    return replace(source, graph=load_graph(path), path=path, derived=True)
