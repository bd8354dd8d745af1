"""How the user's images became inputs, for model.json. It holds the options, and nothing of the images."""

from dataclasses import asdict
from pathlib import Path

from bisect_tool.inputs.images import IMAGE_SUFFIXES, Preprocessing, channel_axis
from bisect_tool.inputs.specs import input_specs, with_shapes
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.targets.worker.process import Json


def preprocessing_of(run: OpenRun) -> dict[str, Json]:
    """By input, for those that were read from images."""
    spec = run.spec
    given = run.source.preprocessing or (Preprocessing(**spec.image) if spec.image else None)
    specs = with_shapes(input_specs(run.graph), spec.shapes) if given else {}
    return {
        name: asdict(given) | {"channel_axis": len(each.shape) + axis}
        for name, each in specs.items()
        if given and each.shape and (axis := channel_axis(each.shape))
        if len(specs) == 1 or any(_gives_images(item, name) for item in spec.inputs or ())
    }


def _gives_images(item: str, name: str) -> bool:
    """A model with several inputs gets each image as NAME=PATH."""
    if not item.startswith(f"{name}="):
        return False
    path = Path(item.removeprefix(f"{name}=")).expanduser()
    return any(each.suffix.lower() in IMAGE_SUFFIXES for each in (path.rglob("*") if path.is_dir() else [path]))
