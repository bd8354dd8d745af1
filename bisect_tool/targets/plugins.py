"""Targets that other packages provide, through an entry point."""

import re
import sys
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from bisect_tool.errors import SetupError
from bisect_tool.targets.backends.base import Backend
from bisect_tool.text import printable, quoted

GROUP = "bisect_model.targets"


def plugins() -> dict[str, EntryPoint]:
    """None is imported until it is asked for."""
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def load_plugin(entry: EntryPoint) -> Backend:
    try:
        backend = entry.load()
        if entry.attr != "BACKEND" or not isinstance(backend, Backend):
            raise TypeError("expected a Backend called BACKEND, as in module:BACKEND")
        if backend.name != entry.name or not re.fullmatch(r"[a-z][a-z0-9_]*", backend.name):
            raise ValueError("expected the entry point's name as its name, in small letters, digits and _")
    except Exception as error:
        raise SetupError(
            f"The plug-in {quoted(entry.name)} ({printable(entry.value)}) cannot be loaded: "
            f"{printable(repr(error), 300)}. Update or uninstall its package."
        ) from None
    return replace(backend, source=sys.modules[entry.module].__file__)
