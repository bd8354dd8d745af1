"""Find the node that makes a converted ONNX model give other answers, and why. See `bisect`."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisect_tool.api.bisect import bisect
    from bisect_tool.api.convert import convert
    from bisect_tool.api.evaluate import evaluate
    from bisect_tool.api.fix import fix
    from bisect_tool.api.suite import suite
    from bisect_tool.api.versions import versions
    from bisect_tool.errors import UsageError
    from bisect_tool.progress import Progress
    from bisect_tool.search.result import Finding, Kind, Result, Step, Verdict

__all__ = [
    "Finding",
    "Kind",
    "Progress",
    "Result",
    "Step",
    "UsageError",
    "Verdict",
    "bisect",
    "convert",
    "evaluate",
    "fix",
    "suite",
    "versions",
]
__version__ = "0.1.0"

_CLASS_HOMES = {"Progress": "progress", "UsageError": "errors"}


class _Package(ModuleType):
    """Imports each public name on first use: onnx and onnxruntime take longer to load than `--help` may take."""

    def __getattr__(self, name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = f"api.{name}" if name.islower() else _CLASS_HOMES.get(name, "search.result")
        return getattr(import_module(f"{__name__}.{home}"), name)

    def __setattr__(self, name: str, value: object) -> None:
        # A command's folder has the name of its function, and importing the folder would hide the function.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
