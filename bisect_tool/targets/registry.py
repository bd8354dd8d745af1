"""The targets, by name."""

import difflib
import re
from dataclasses import dataclass

from bisect_tool.errors import UsageError
from bisect_tool.targets.backends import mnn, ncnn, onnxruntime, openvino, paddlelite, qnn, rknn, tensorrt, tflite
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.recipe_files import recipe_path, shipped_recipes
from bisect_tool.text import quoted

_BUILT_IN = (tflite, mnn, ncnn, openvino, onnxruntime, paddlelite, qnn, rknn, tensorrt)
BACKENDS = {each.BACKEND.name: each.BACKEND for each in _BUILT_IN}


@dataclass(frozen=True)
class TargetChoice:
    """What `--target` names: a back end, and perhaps a version."""

    backend: Backend
    asked_version: str | None = None

    @property
    def version(self) -> str:
        return self.asked_version or self.backend.version

    @property
    def needs_environment(self) -> bool:
        return self.asked_version is not None or not self.backend.bundled

    def __str__(self) -> str:
        return (
            self.backend.name
            if self.backend.recipe and not self.asked_version
            else f"{self.backend.name}=={self.version}"
        )


def parse_target(text: str) -> TargetChoice:
    """`NAME` or a recipe's file, with or without `==VERSION`."""
    name, equals, version = (part.strip() for part in text.partition("=="))
    if recipe_path(name):
        from bisect_tool.targets.recipes import read_recipe

        backend = read_recipe(name)
    else:
        name, version = name.lower(), version.lower()
        backend = BACKENDS.get(name) or _plugin(name)
    if equals and not re.fullmatch(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)?", version):
        raise UsageError(f"{quoted(version)} is not a version. Expected one like {name}=={backend.version}.")
    return TargetChoice(backend, version or None)


def _plugin(name: str) -> Backend:
    from bisect_tool.targets.plugins import load_plugin, plugins

    if name in (found := plugins()):
        return load_plugin(found[name])
    names = [*BACKENDS, *found]
    close = difflib.get_close_matches(name, [*names, *(recipe.name for recipe in shipped_recipes())], n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    raise UsageError(
        f"There is no target {quoted(name)}.{guess} Expected a recipe's .toml file, NAME or NAME==VERSION, "
        f"where NAME is one of {', '.join(names)}."
    )
