"""The model and the inputs of a run, from whatever the user holds."""

import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from bisect_tool.compare.metrics import Criterion
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import cut
from bisect_tool.graph.tensors import default_memory
from bisect_tool.graph.zipmap import unzipped, zipped_outputs
from bisect_tool.inputs.data_sets import DataSet, read_data
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.images import IMAGE_SUFFIXES, Preprocessing
from bisect_tool.inputs.read import checked
from bisect_tool.inputs.samples import Sample, read_samples
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.reference.runtime import Reference
from bisect_tool.runs.arrays import save_npz
from bisect_tool.spec import RunSpec
from bisect_tool.targets import environments
from bisect_tool.targets.registry import TargetChoice
from bisect_tool.text import listed, quoted

if TYPE_CHECKING:
    from bisect_tool.reference.torch_source import TorchSource

TORCH_SUFFIXES = (".pt", ".pt2", ".pth", ".torchscript")
MACE_SUFFIXES = (".yml", ".yaml")


@dataclass(frozen=True)
class Source:
    """The ONNX graph and its samples, whichever kind of file they came from."""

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
    files: Mapping[str, str] = field(default_factory=dict)
    """By the samples' names, which are only numbers so that no report can give these away."""
    data: DataSet | None = None
    """If they come from `--data`. It has an item for each sample."""

    def kept_in(self, folder: Path) -> Path:
        """Where later commands find the model."""
        if not self.derived:
            return self.path
        return shutil.copytree(self.path.parent, folder / "model") / self.path.name


def open_source(spec: RunSpec, scratch: Path, announce: Callable[[str], None]) -> Source:
    source = _opened(spec, scratch, announce)
    if not (names := listed(map(quoted, zipped_outputs(source.graph)))):
        return source
    note = (
        f"The ZipMap that writes {names} was left out, since only tensors can be compared. That output is now the "
        "tensor of scores that it read, with a column for each class in the order of its labels."
    )
    source = _with_model(source, unzipped(source.graph), scratch)
    return replace(source, notes=(*source.notes, note))


def _opened(spec: RunSpec, scratch: Path, announce: Callable[[str], None]) -> Source:
    suffix = spec.model.suffix.lower()
    if suffix in TORCH_SUFFIXES:
        return _from_torch(spec, scratch, announce)
    if suffix in MACE_SUFFIXES:
        return _from_mace(spec, scratch)
    return _from_onnx(spec.model, spec, scratch)


def _from_onnx(path: Path, spec: RunSpec, scratch: Path) -> Source:
    graph = load_graph(path, scratch)
    specs, given = input_specs(graph), spec.inputs
    if given is None and not spec.data:
        feeds = generate_inputs(graph, specs, spec.shapes, spec.ranges, spec.seed)
        source = Source(graph, path, [Sample(f"generated from seed {spec.seed}", lambda: feeds)], generated=True)
    elif isinstance(given, Mapping):
        feeds = checked(given, specs, "`inputs`")
        source = Source(graph, path, [Sample("given as arrays", lambda: feeds)])
    else:
        specs = with_shapes(specs, spec.shapes)
        data = read_data(spec.data, specs, spec.image) if spec.data else None
        preprocessing = data.preprocessing if data else Preprocessing(**spec.image)
        samples = [each.sample for each in data.items] if data else read_samples(given or (), specs, preprocessing)
        has_images = any(suffix in sample.name.lower() for sample in samples for suffix in IMAGE_SUFFIXES)
        numbered = [replace(sample, name=f"sample {number}") for number, sample in enumerate(samples, 1)]
        files = {ours.name: theirs.name for ours, theirs in zip(numbered, samples, strict=True)}
        source = Source(graph, path, numbered, preprocessing=preprocessing if has_images else None, files=files)
        source = replace(source, data=data)
    if spec.image and not (source.preprocessing or spec.calibrate_on):
        raise UsageError("--fit, --mean, --scale and --bgr say how to read an image, and --input gives none.")
    if names := listed(map(quoted, graph.repeated_names), 3):
        note = f"Several nodes share a name ({names}), which onnxruntime refuses. They were run without it."
        return replace(source, notes=(note,))
    return source


def _from_torch(spec: RunSpec, scratch: Path, announce: Callable[[str], None]) -> Source:
    from bisect_tool.reference.torch_source import RUNS_CODE, VERSION, TorchSource

    if isinstance(spec.inputs, Mapping):
        save_npz(example := scratch / "example.npz", {name: np.asarray(each) for name, each in spec.inputs.items()})
    else:
        example = Path(spec.inputs[0] if spec.inputs else "")
    is_array = example.suffix.lower() in (".npy", ".npz") and example.is_file()
    torch = TorchSource(spec.model, example if is_array else None, spec.shapes, scratch)
    try:
        python = environments.install(TargetChoice(environments.TORCH, VERSION), announce)
    except SetupError as error:
        raise SetupError(f"{str(error).splitlines()[0]}\nRun this again with access to a package index.") from None
    announce(f"Exporting {quoted(spec.model.name)} to ONNX. {RUNS_CODE}")
    source = _from_onnx(torch.export(python), spec, scratch)
    note = f"The model was exported by torch {torch.version}. {RUNS_CODE}"
    return replace(source, derived=True, torch=torch, notes=(note,))


def _from_mace(spec: RunSpec, scratch: Path) -> Source:
    from bisect_tool.inputs.mace import read_deployment

    deployment = read_deployment(spec.model)
    specs = input_specs(load_graph(deployment.model))
    shapes = deployment.shapes(specs) | dict(spec.shapes)
    ranges = {each.name: each.limits for each in deployment.inputs if specs[each.name].dtype.kind == "f"}
    settings = {"ranges": ranges | dict(spec.ranges)} if spec.inputs is None else {}
    source = _from_onnx(deployment.model, replace(spec, shapes=shapes, **settings), scratch)  # type: ignore[arg-type]
    if source.generated and (data := deployment.validation_data(specs)):
        feeds = source.samples[0].load() | data
        source = replace(source, samples=[Sample("the validation data", lambda: feeds)], generated=False)
    if deployment.outputs and set(deployment.outputs) != set(source.graph.outputs):
        source = _ending_at(source, deployment.outputs, scratch)
    note = "Cosine similarity decides, as in MACE. It cannot see a wrong scale: --metric default can."
    if spec.metric:
        return source
    return replace(source, criterion=Criterion("cosine", spec.tolerance or deployment.threshold), notes=(note,))


def _ending_at(source: Source, outputs: Sequence[str], scratch: Path) -> Source:
    graph = source.graph
    values = Reference(graph, source.samples[0].load(), scratch, default_memory()).values
    if unknown := [name for name in outputs if name not in graph.producer or name not in values]:
        raise UsageError(f"{quoted(unknown[0])} is to be checked, and the model computes no tensor of that name.")
    part = cut(graph, graph.upstream(map(graph.producer.__getitem__, outputs), set(graph.nodes)), outputs, values)
    part.model.graph.input.extend(value for name, value in graph.inputs.items() if name not in part.feeds)
    return _with_model(source, part.model, scratch)


def _with_model(source: Source, model: onnx.ModelProto, scratch: Path) -> Source:
    path = Path(tempfile.mkdtemp(dir=scratch)) / "model" / source.path.name  # Runs can share a scratch folder.
    path.parent.mkdir()
    save_model(model, path, source.graph.data_folder)
    return replace(source, graph=load_graph(path, scratch), path=path, derived=True)
