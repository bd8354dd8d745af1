"""Putting the converted files, the model that they came from, and the script that runs them, into one folder."""

import json
import shutil
from pathlib import Path
from typing import Any

from bisect_tool.convert.result import FORMAT, Package
from bisect_tool.convert.stock_tools import STOCK_TOOLS, Converted
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.specs import input_specs
from bisect_tool.repair.variant import Variant
from bisect_tool.targets.backends.base import MODEL_FILE
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.targets.converter import Converter

TEMPLATES = Path(__file__).with_name("templates")
DESCRIPTION = "model.json"


def pack(variant: Variant, originals: Tensors, folder: Path) -> Package:
    """`originals` are the outputs as the user's model gives them. Layouts are left as ONNX has them."""
    target, prober = variant.target, variant.prober
    assert isinstance(target, Converter)
    name, feeds, outputs = target.backend.name, prober.reference.feeds, prober.reference.outputs
    job = Job(variant.graph.model, feeds, [spec_of(*each) for each in outputs.items()])
    made = target.converted_folder(prober.bounded(job))
    tool = STOCK_TOOLS[name](Converted(made, feeds, outputs, target.options, target.precision))
    for source in (file for each in (f"{MODEL_FILE}*", *tool.patterns, *tool.sources) for file in made.glob(each)):
        (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / source.name)
    shutil.copyfile(TEMPLATES / "run.py", folder / "run.py")
    shutil.copyfile(TEMPLATES / f"for_{name}.py", folder / "runtime.py")
    described = {
        "format": FORMAT,
        "target": name,
        "settings": tool.settings,
        "accepts": _accepted(variant),
        "inputs": [
            {"name": key, "source": variant.interface.floats.get(key, key), "dtype": value.dtype.name}
            | {"channel_last": False, **(tool.inputs[at] if tool.inputs else {})}
            for at, (key, value) in enumerate(feeds.items())
        ],
        "outputs": [
            {"name": key, "dtype": originals[key].dtype.name, "file_dtype": value.dtype.name, "channel_last": False}
            | {"rank": value.ndim, "single_axes": [axis for axis, size in enumerate(value.shape) if size == 1]}
            | {"fixed": not variant.graph.has_dynamic_inputs, **(tool.outputs[at] if tool.outputs else {})}
            for at, (key, value) in enumerate(outputs.items())
        ],
    }
    package = Package(tuple(each for each in tool.patterns if (folder / each).exists()), tool.lines, described)
    write_description(package, folder)
    return package


def write_description(package: Package, folder: Path) -> None:
    (folder / DESCRIPTION).write_text(json.dumps(package.described, indent=1) + "\n", encoding="utf-8")


def _accepted(variant: Variant) -> list[dict[str, Any]]:
    """The user's inputs, with the sizes and values that the converted model is good for."""
    interface, accepted = variant.interface, []
    for name, spec in input_specs(variant.run.graph).items():
        declared = [dim if isinstance(dim, int) else None for dim in spec.shape or [None] * variant.sample[name].ndim]
        accepted.append({"name": name, "dtype": spec.dtype.name, "shape": list(interface.sizes.get(name, declared))})
        if name in interface.values:
            accepted[-1]["value"] = interface.values[name].tolist()
    return accepted
