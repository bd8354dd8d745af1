"""`bisect-model explore`: browse a run in the terminal."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bisect_tool.cli.common import SameDevice, SameTarget, make_app, python_option
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.text import printable

app = make_app()


@app.command()
def explore(
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run folder. Default: the latest under bisect-runs/.")
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="The run's model, if it has moved.")] = None,
    python: Annotated[Path | None, python_option()] = None,
    target: SameTarget = None,
    device: SameDevice = None,
) -> None:
    """Browse a run node by node, probe a node on the target, and save its reproducer. Press ? for the keys."""
    from bisect_tool.runs.folder import latest_run

    _open(run or latest_run(), python, model, target, device)


def open_explorer(folder: Path, python: Path | None = None) -> None:
    """Returns when the user quits. Raises UsageError without a terminal."""
    _open(folder, python)


def _open(folder: Path, python: Path | None, model: Path | None = None, *given: str | None) -> None:
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        import shlex

        raise UsageError(
            "explore needs a terminal. For a script or a pipe, the same facts come from: "
            f"bisect-model show {printable(shlex.quote(str(folder)))} [NODE]"
        )
    from bisect_tool.runs.drilldown.session import Session
    from bisect_tool.ui.explorer.app import Explorer

    explorer = Explorer(Session(folder, python, model, *given))
    try:
        explorer.run()
    finally:
        explorer.background.close()
    if explorer.return_code:
        raise SetupError("The explorer has a bug, shown above. `bisect-model show` prints the same facts.")
