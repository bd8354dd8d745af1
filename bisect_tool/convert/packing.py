"""Putting the converted files, the model that they came from, and the script that runs them, into one folder."""

import json
import math
import shlex
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType

import msgspec
import numpy as np
import onnx

from bisect_tool.convert.cpp.program import cpp_sources
from bisect_tool.convert.output_shapes import output_shapes
from bisect_tool.convert.result import FORMAT, GpuDelegate, Package
from bisect_tool.convert.templates.run import digest
from bisect_tool.graph.inference import infer_types, types_in
from bisect_tool.graph.metadata import without_metadata
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.inputs.specs import binding_dims, input_specs
from bisect_tool.rewrite.interface import Interface, with_four_axes
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.backends.base import MODEL_FILE
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.folders import link_or_copy
from bisect_tool.targets.worker.process import BACKENDS_FOLDER, Json
from bisect_tool.thresholds import LONGEST_AXIS, ORDINARY_MAGNITUDE

TEMPLATES = Path(__file__).with_name("templates")
SCRIPT, DESCRIPTION, TAIL = "run.py", "model.json", "tail.onnx"
FIRST_IR_WITH_DEFAULTS = 4  # Before it, every weight had to be listed as an input.


def pack(
    prober: Prober,
    interface: Interface,
    original: Graph,
    sample: Tensors,
    limits: Limits,
    folder: Path,
    beside: Path,
    losing_inf: Collection[str] = (),
    images: Mapping[str, Json] = MappingProxyType({}),
) -> Package:
    """Fill `folder` with the prober's model, converted, and programs that take and give what `original` does.

    `limits` are on the inputs of `original`. What the stock commands need of the user's data goes into `beside`, which
    is made anew, and only if there is any. A model that has metadata is converted again without it.
    `losing_inf` are the outputs in which the target can have NaN or a huge value for the original's Inf.
    `images` has the preprocessing of each input that was read from images.
    """
    target, feeds, outputs = prober.target, prober.reference.feeds, prober.reference.outputs
    assert isinstance(target, Converter)
    prober.journal.check_clock()
    job = Job(without_metadata(prober.graph.model), feeds, [spec_of(*each) for each in outputs.items()])
    try:
        made, shipping, conversions = target.shipping(prober.bounded(job))
    finally:
        prober.journal.check_clock()  # A converter that the deadline cut short has not failed.
    prober.journal.count(conversions, len(job.model.graph.node))
    files = _copy(made, shipping.files, folder)
    _copy(made, [MODEL_FILE, f"{MODEL_FILE}.data", *shipping.scripts], folder)
    shutil.rmtree(beside, ignore_errors=True)
    private = _copy(made, shipping.private, beside)
    shutil.copyfile(TEMPLATES / SCRIPT, folder / SCRIPT)
    shutil.copyfile(BACKENDS_FOLDER / "runtimes" / f"{target.backend.name}.py", folder / "runtime.py")
    declared = types_in(original.model.graph)
    shapes = output_shapes(Invariants(prober.graph, prober.values, interface.limits(prober.graph, limits)))
    described = {
        "format": FORMAT,
        "target": target.backend.name,
        "runtime": _runtime(target),
        "settings": shipping.settings,
        "accepts": [
            each | ({"image": images[each["name"]]} if each["name"] in images else {})
            for each in _accepted(original, interface, sample, limits)
        ],
        "sums": {dim: parts for dim, parts in binding_dims(original, sample).items() if parts},
        "defaults": _defaults(original),
        "inputs": [
            {"source": interface.floats.get(each["name"], each["name"]), "dtype": feeds[each["name"]].dtype.name}
            | {"channel_last": False, **each}
            | _merged(interface, interface.floats.get(each["name"], each["name"]), is_input=True)
            for each in shipping.inputs
        ],
        "outputs": [
            _output(each, outputs[each["name"]], getattr(declared.get(each["name"]), "dtype", None), prober.graph)
            | shapes[each["name"]]
            | _merged(interface, each["name"], is_input=False)
            | (_refused_values(outputs[each["name"]]) if each["name"] in losing_inf else {})
            for each in shipping.outputs
        ],
        "other_outputs": _other_outputs(interface, original, sample, outputs, folder),
    }
    (folder / DESCRIPTION).write_text(json.dumps(described, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    sources = cpp_sources(described, files)
    for name, source in sources.items():
        (folder / name).write_text(source, encoding="utf-8")
    commands = tuple(map(shlex.join, shipping.commands))
    private = tuple(f"{beside.name}/{each}" for each in private)
    gpu_delegate = msgspec.convert(shipping.gpu_delegate, GpuDelegate | None)
    return Package(files, commands, described, private, (*shipping.advice,), gpu_delegate, tuple(sources))


def _merged(interface: Interface, name: str, is_input: bool) -> Json:
    if not (shape := interface.merged.get(name)):
        return {}
    return {"merged": [*with_four_axes(shape)]} | ({} if is_input else {"shape": [*shape], "dims": [None] * len(shape)})


def _runtime(target: Converter) -> Json:
    """The release that ran the checks. A build such as onnxruntime-gpu has a name of its own."""
    package = (*target.backend.runtime, target.backend.package)[0]
    found = [each for each in target.packages.items() if each[0].startswith(package)]
    name, version = found[-1] if found else (package, None)  # A device's comes last.
    return {"package": name.split()[0], "version": version}


def _copy(source: Path, names: Iterable[str], folder: Path) -> tuple[str, ...]:
    """Those that exist."""
    found = tuple(name for name in names if (source / name).exists())
    for name in found:
        folder.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (source / name).is_dir() else link_or_copy)(source / name, folder / name)
    return found


def _accepted(original: Graph, interface: Interface, sample: Tensors, limits: Limits) -> list[Json]:
    """The user's inputs, with the sizes and values that the converted model is good for."""
    specs, accepted = input_specs(original), []
    shapes = {name: spec.shape or (None,) * sample[name].ndim for name, spec in specs.items()}
    named = binding_dims(original, sample)
    for name, shape in shapes.items():
        each = {
            "name": name,
            "dtype": specs[name].dtype.name,
            "shape": list(interface.sizes.get(name, [dim if isinstance(dim, int) else None for dim in shape])),
            "dims": [dim if dim in named else None for dim in shape],
            "least_shape": [interface.least.get((name, axis), 0) for axis in range(len(shape))],
            "most_shape": [interface.most.get((name, axis)) for axis in range(len(shape))],
            "longest_free_dim": LONGEST_AXIS,
            "limits": _as_json(limits.get(name, Range())),
        }
        accepted.append(each | ({"value": interface.values[name].tolist()} if name in interface.values else {}))
    return accepted


def _as_json(limits: Range) -> Json:
    """JSON has no infinity, so a side with no bound is null."""
    bounds = (1, 0) if limits.low > limits.high else (limits.low, limits.high)
    low, high = (np.asarray(bound).item() if math.isfinite(bound) else None for bound in bounds)
    return {key: bool(value) for key, value in asdict(limits).items()} | {"low": low, "high": high}


def _defaults(original: Graph) -> dict[str, Json]:
    """The inputs that have a default, each with a hash by which run.py knows that value."""
    defaults: dict[str, Json] = {}
    for value in original.model.graph.input if original.model.ir_version >= FIRST_IR_WITH_DEFAULTS else ():
        if value.name in original.weights:
            defaults[value.name] = {}
        if tensor := original.initializers.get(value.name):
            copy = onnx.TensorProto()
            copy.CopyFrom(tensor)  # Reading external data writes it into the tensor.
            default = onnx.numpy_helper.to_array(copy, str(original.data_folder or ""))
            if default.dtype.kind in "biuf" and default.dtype.isbuiltin == 1:
                defaults[value.name] = {"dtype": default.dtype.name, "sha256": digest(default)}
    return defaults


def _other_outputs(interface: Interface, original: Graph, sample: Tensors, own: Tensors, folder: Path) -> list[Json]:
    """Those that the converted file lacks. Each constant is written to a file of its bare values."""
    declared, values, others = types_in(original.model.graph), interface.outputs(sample, own), list[Json]()
    for at, name in enumerate((*interface.constants, *interface.copies)):
        value = values[name].astype(getattr(declared.get(name), "dtype", None) or values[name].dtype)
        if name in interface.copies:
            origin: Json = {"copy_of": interface.copies[name]}
        else:
            origin = {"file": f"constant{at}.bin", "shape": list(value.shape)}
            value.tofile(folder / origin["file"])
        others.append({"name": name, "dtype": value.dtype.name, **origin})
    return others


def _output(shipped: Json, value: np.ndarray, dtype: np.dtype | None, graph: Graph) -> Json:
    wanted = value.dtype if dtype is None else dtype
    described = {"dtype": wanted.name, "file_dtype": value.dtype.name, "channel_last": False, **shipped}
    in_file = tuple(described.pop("file_shape", value.shape))
    if not value.ndim:
        return described | {"axes": []}
    if in_file == value.shape or [n for n in in_file if n != 1] != [n for n in value.shape if n != 1]:
        return described
    inferred = types_in(infer_types(graph))[shipped["name"]].shape or ()
    always_one = [axis for axis, size in enumerate(inferred) if size == 1] if len(inferred) == value.ndim else []
    return described | {"axes": matching_axes(value.shape, in_file, always_one), "file_rank": len(in_file)}


def _refused_values(sample: np.ndarray) -> Json:
    """What the sample's own output holds is no sign of a lost Inf."""
    seen = Range.of(sample)
    refused = {"nan": not seen.nan, "above": ORDINARY_MAGNITUDE if seen.peak <= ORDINARY_MAGNITUDE else None}
    return {"refuses": refused} if sample.dtype.kind == "f" else {}


def matching_axes(shape: Sequence[int], in_file: Sequence[int], always_one: Sequence[int]) -> list[int | None]:
    """For each axis of `shape`, the one that it is `in_file`, which differs only in axes of size 1.

    None where there is none, or where it could be several. run.py then gives no output if that matters.
    """
    ours, theirs = ([-1, *(at for at, n in enumerate(each) if n != 1), len(each)] for each in (shape, in_file))
    axes = dict(zip(ours, theirs, strict=True))
    for (first, last), (start, end) in zip(pairwise(ours), pairwise(theirs), strict=True):
        free, between = [at for at in range(first + 1, last) if at not in always_one], range(start + 1, end)
        if len(between) == last - first - 1:
            axes |= zip(range(first + 1, last), between, strict=True)
        elif len(between) == len(free):
            axes |= zip(free, between, strict=True)
    return [axes.get(at) for at in range(len(shape))]
