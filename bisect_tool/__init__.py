"""Find the node that makes a converted ONNX model give other answers, and why. See `bisect`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisect_tool.api import Progress, bisect
    from bisect_tool.errors import UsageError
    from bisect_tool.search.result import Finding, Kind, Result, Step, Verdict

__all__ = ["Finding", "Kind", "Progress", "Result", "Step", "UsageError", "Verdict", "bisect"]
__version__ = "0.1.0"

_HOMES = {"bisect": "api", "Progress": "api", "UsageError": "errors"}


def __getattr__(name: str) -> Any:
    """Import on first use: onnx and onnxruntime take longer to load than `--help` may take in all."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'search.result')}"), name)
