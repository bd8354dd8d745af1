"""The targets, by name."""

import difflib
import re
from dataclasses import dataclass

from bisect_tool.errors import UsageError
from bisect_tool.targets.backends import mnn, ncnn, onnxruntime, openvino, tflite
from bisect_tool.targets.backends.base import Backend
from bisect_tool.text import quoted

BACKENDS = {each.BACKEND.name: each.BACKEND for each in (tflite, mnn, ncnn, openvino, onnxruntime)}


@dataclass(frozen=True)
class TargetChoice:
    backend: Backend
    asked_version: str | None = None

    @property
    def version(self) -> str:
        return self.asked_version or self.backend.version

    @property
    def needs_environment(self) -> bool:
        return self.asked_version is not None or not self.backend.bundled

    def __str__(self) -> str:
        return f"{self.backend.name}=={self.version}"


def parse_target(text: str) -> TargetChoice:
    """`NAME` or `NAME==VERSION`."""
    name, equals, version = (part.strip() for part in text.lower().partition("=="))
    if name not in BACKENDS:
        close = difflib.get_close_matches(name, BACKENDS, n=1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise UsageError(
            f"There is no target {quoted(name)}.{guess} Expected NAME or NAME==VERSION, "
            f"where NAME is one of {', '.join(BACKENDS)}."
        )
    if equals and not re.fullmatch(r"\d+(\.\d+)*((a|b|rc|\.post|\.dev)\d+)?", version):
        raise UsageError(f"{quoted(version)} is not a version. Expected one like {name}=={BACKENDS[name].version}.")
    return TargetChoice(BACKENDS[name], version or None)
