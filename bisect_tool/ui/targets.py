"""The targets, what is installed of them, and their options."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from bisect_tool.errors import SetupError
from bisect_tool.targets import environments
from bisect_tool.targets.backends.base import Backend, Int8
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.plugins import load_plugin, plugins
from bisect_tool.targets.recipe_files import shipped_recipes
from bisect_tool.targets.recipes import read_recipe
from bisect_tool.targets.registry import BACKENDS, TargetChoice
from bisect_tool.text import printable
from bisect_tool.ui.console import make_console
from bisect_tool.ui.tables import Row, grid

if TYPE_CHECKING:
    from bisect_tool.targets.conformance import Requirement


def target_list() -> RenderableType:
    parts = [part for backend in BACKENDS.values() for part in _target(backend)]
    for entry in (entry for name, entry in plugins().items() if name not in BACKENDS):
        try:
            parts += _target(load_plugin(entry))
        except SetupError as error:
            parts.append(Text(f"{error}\n", "red"))
    parts += [part for recipe in shipped_recipes() for part in _target(read_recipe(str(recipe)))]
    places = (
        f"Environments live in {cache_home() / 'environments'}\nRecipes to copy are in {shipped_recipes()[0].parent}"
    )
    return Group(*parts, Text(places, "dim"))


def print_checks(subject: str, checks: "Iterable[Requirement]") -> bool:
    """Whether all passed."""
    console, passed = make_console(), True
    console.print(Text(printable(subject), "bold"))
    for check in checks:
        mark = Text("  FAULT ", "bold red") if check.fault else Text("  ok    ", "green")
        console.print(Text.assemble(mark, printable(check.title)))
        for line in (check.fault or "").splitlines():
            console.print(Padding(Text(printable(line)), (0, 0, 0, 8), expand=False))
        passed = passed and not check.fault
    return passed


def _target(backend: Backend) -> Iterator[RenderableType]:
    default = TargetChoice(backend)
    if not default.needs_environment:
        state = (
            Text("needs tools of your own", "yellow") if backend.recipe else Text("ready, needs no install", "green")
        )
    elif environments.is_installed(default):
        state = Text(f"{backend.version} installed", "green")
    elif environments.obstacle(default):
        state = Text(f"{backend.version} has no wheels for {environments.this_system()}", "red")
    else:
        state = Text(f"{backend.version} missing: installed on first use", "yellow")
    versions = [each.version for each in environments.installed() if each.backend is backend]
    others = [version for version in versions if version != backend.version or not default.needs_environment]
    also = f" (also installed: {', '.join(others)})" if others else ""
    yield Text.assemble((f"{backend.name:<12} ", "bold"), f"{backend.summary}. ", state, also)
    rows: list[Row] = [("caution", Text(backend.caveat, "yellow"))] if backend.caveat else []
    if backend.package:
        rows.append(("packages", f"{' '.join(backend.requirements(backend.version))} on Python {backend.python}"))
    offered = (each for each in backend.precisions if each != "int8" or backend.int8 is not Int8.NONE)
    rows += [("precisions", ", ".join(offered)), *((f"--option {key}", text) for key, text in backend.options.items())]
    yield Padding(grid(rows, label_width=30), (0, 0, 1, 2), expand=False)
