"""`bisect-model fix RUN --output FILE`: rewrite the model so that the target agrees."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import SameDevice, SameTarget, make_app, python_option

app = make_app()


@app.command(epilog="Exit codes: 0 a model was written, 1 none was, 2 bad arguments, 3 the target cannot run.")
def fix(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    output: Annotated[Path, Option(metavar="FILE", help="Where to write the new model. It must not exist yet.")],
    cut_ties: Annotated[
        bool, Option("--cut-ties", help="End the model before a node that ties. This changes its outputs.")
    ] = False,
    model: Annotated[Path | None, Option(metavar="FILE", help="The run's model, if it has moved.")] = None,
    python: Annotated[Path | None, python_option()] = None,
    target: SameTarget = None,
    device: SameDevice = None,
    timeout: Annotated[float | None, Option(metavar="S", help="Stop after this many seconds.")] = None,
) -> None:
    """Rewrite the faulty nodes into a form that computes the same, and that the target gets right.

    \b
    Example: bisect-model fix bisect-runs/20260101-120000-best-mnn --output fixed.onnx
    """
    from bisect_tool.runs.folder import read_run
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.fix import repair_summary, settings_first
    from bisect_tool.ui.progress import REPAIR_PHASES, LiveProgress

    result, screen = read_run(run), make_console()
    if settings := settings_first(result.findings):
        screen.print(settings)
    with LiveProgress(make_console(stderr=True), phases=REPAIR_PHASES) as progress:
        repair = bisect_tool.fix(
            run,
            output,
            cut_ties=cut_ties,
            model=model,
            target=target,
            python=python,
            device=device,
            timeout=timeout,
            progress=progress,
        )
    screen.print(repair_summary(repair, result, output))
    raise typer.Exit(0 if repair.model else 1)
