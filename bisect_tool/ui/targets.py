"""The targets, what is installed of them, and their options."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bisect_tool.targets import environments
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.registry import BACKENDS, TargetChoice


def target_list() -> RenderableType:
    parts = [part for backend in BACKENDS.values() for part in _target(backend)]
    return Group(*parts, Text(f"Environments live in {cache_home() / 'environments'}", "dim"))


def _target(backend: Backend) -> Iterator[RenderableType]:
    default = TargetChoice(backend)
    if not default.needs_environment:
        state = Text("ready, needs no install", "green")
    elif environments.is_installed(default):
        state = Text(f"{backend.version} installed", "green")
    else:
        state = Text(f"{backend.version} missing: installed on first use", "yellow")
    versions = [each.version for each in environments.installed() if each.backend is backend]
    others = [version for version in versions if version != backend.version or not default.needs_environment]
    also = f" (also installed: {', '.join(others)})" if others else ""
    yield Text.assemble((f"{backend.name:<13}", "bold"), f"{backend.summary}. ", state, also)
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", min_width=30)
    grid.add_row("packages", Text(f"{' '.join(backend.requirements(backend.version))} on Python {backend.python}"))
    for key, meaning in backend.options.items():
        grid.add_row(Text(f"--option {key}"), Text(meaning))
    yield Padding(grid, (0, 0, 1, 2), expand=False)
