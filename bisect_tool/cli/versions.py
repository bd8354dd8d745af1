"""`bisect-model versions RUN`: find the releases that broke it and fixed it."""

from pathlib import Path
from typing import Annotated

import typer

import bisect_tool
from bisect_tool.cli.common import SameDevice, SameTarget, make_app

app = make_app()


@app.command(epilog="Exit codes: 0 each fault has a right release, 1 one has none, 2 bad arguments, 3 no search ran.")
def versions(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    target: SameTarget = None,
    device: SameDevice = None,
) -> None:
    """Run the reproducer on other releases of the converter, and add the answer to the run's reports.

    Each release is installed into an environment of its own, which is removed afterwards.
    """
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import LiveProgress
    from bisect_tool.ui.versions import releases_summary

    with LiveProgress(make_console(stderr=True), phases=("release",)) as progress:
        result = bisect_tool.versions(run, target=target, device=device, progress=progress)
    make_console().print(releases_summary(result))
    searched = (finding.releases for finding in result.findings if finding.releases)
    raise typer.Exit(0 if all(any(each.answer == "good" for each in found.tried) for found in searched) else 1)
