"""`bisect-model MODEL --target NAME`: the main job."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Out, Target, judging, spec_options
from bisect_tool.errors import UsageError
from bisect_tool.text import printable, quoted

if TYPE_CHECKING:
    from bisect_tool.search.result import Result

EXIT_CODES = {"match": 0, "diverges": 1, "fails": 1, "inconclusive": 3}
EPILOG = """\b
Other commands, each with its own --help:
  convert   Cure the model, and deliver converted files that are right.
  explore   Browse a run, node by node.
  show      Print a run, or one node of it.
  bundle    Zip a run to attach to an issue.
  fix       Rewrite the model so that the target agrees.
  versions  Find the releases that broke it and fixed it.
  evaluate  Measure accuracy and latency on a data set.
  suite     Run many models on many targets.
  targets   List, install, remove and check targets.
  cache     Show or clear the cached probes.

\b
Exit codes: 0 match, 1 diverges or fails, 2 bad arguments, 3 inconclusive.
"""

app = make_app()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bisect-model {bisect_tool.__version__}")
        raise typer.Exit


@app.command(cls=Grouped, epilog=EPILOG, no_args_is_help=True)
@spec_options()
def diagnose(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="An .onnx, a MACE .yml, or a torch .pt, which runs its code as it loads."),
    ],
    target: Target = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="[NAME=]PATH", help="An image, a tensor, or a folder of them. Default: generated."),
    ] = None,
    out: Out = None,
    find_all: Annotated[bool, Option("--all", help="Go on after the first finding.")] = False,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Explore the run when it ends.")] = False,
    allow: Annotated[list[str] | None, judging("tie", "Exit 0 when ties only changed the order.")] = None,
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
    **settings: Any,
) -> None:
    """Find the node that makes a converted model give other answers, and why.

    \b
    bisect-model best.onnx --target tflite
    bisect-model best.onnx --converted best.mnn --input photo.jpg
    """
    if unknown := [each for each in allow or () if each.lower() != "tie"]:
        raise UsageError(f"--allow {quoted(unknown[0])} is not available. Expected tie.")
    if interactive and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("-i needs a terminal. In a script, leave it out and use `bisect-model show RUN`.")
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import LiveProgress

    screen = make_console()
    shown: list[Result] = []

    def show(result: "Result") -> None:
        from bisect_tool.ui.summary import summary

        shown.append(result)
        screen.print(summary(result))

    try:
        with LiveProgress(make_console(stderr=True), show) as progress:
            own: dict[str, Any] = {"inputs": inputs or None, "out": out, "find_all": find_all}
            result = bisect_tool.bisect(model, target, **own, **settings, progress=progress)
    except KeyboardInterrupt:
        if not shown:
            raise
        result = shown[0]
    from bisect_tool.ui.summary import footer

    if result.reason != shown[0].reason:
        screen.print(f"The run folder is not complete. {printable(result.reason or '')}", style="yellow")
    screen.print(footer(result))
    if interactive and result.folder:
        from bisect_tool.cli.explore import open_explorer

        open_explorer(result.folder, settings.get("python"))
    raise typer.Exit(0 if allow and result.only_order_changed else EXIT_CODES[result.verdict])
