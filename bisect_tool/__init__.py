"""Find the node that makes a converted ONNX model give other answers, and why. See `bisect`."""

from importlib import import_module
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


# These commands' folders have the names of their functions. Python binds a folder's name here when it first imports
# it, which would hide the function. So each is imported now, while it is only a docstring, and the name is freed.
for _name in ("convert", "evaluate", "fix", "suite", "versions"):
    import_module(f"{__name__}.{_name}")
    del globals()[_name]


def __getattr__(name: str) -> Any:
    """Imports each public name on first use: onnx and onnxruntime take longer to load than `--help` may take."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = f"api.{name}" if name.islower() else _CLASS_HOMES.get(name, "search.result")
    return getattr(import_module(f"{__name__}.{home}"), name)
