"""`bisect-model versions RUN`: find the releases that broke it and fixed it."""

import os
from pathlib import Path
from typing import Annotated

import typer

from bisect_tool.cli.common import make_app
from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

app = make_app()


@app.command(epilog="Exit codes: 0 each fault has a right release, 1 one has none, 2 bad arguments, 3 no search ran.")
def versions(run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]) -> None:
    """Run the reproducer on other releases of the converter, and add the answer to the run's reports.

    Each release is installed into an environment of its own, which is removed afterwards.
    """
    from bisect_tool.report.files import write_reports
    from bisect_tool.runs.folder import read_run
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import LiveProgress
    from bisect_tool.ui.versions import release_line, releases_summary
    from bisect_tool.versions.search import ReleaseSearch

    result, errors = read_run(run), make_console(stderr=True)
    if result.folder and not os.access(result.folder, os.W_OK):
        raise UsageError(f"{quoted(str(result.folder))} cannot be written to. Copy the run, and name the copy.")
    with LiveProgress(errors) as progress:
        search = ReleaseSearch(result, progress.status, lambda *answer: errors.print(release_line(result, *answer)))
        result = search.run()
    make_console().print(releases_summary(result))
    write_reports(result)
    searched = (finding.releases for finding in result.findings if finding.releases)
    raise typer.Exit(0 if all(any(each.answer == "good" for each in found.tried) for found in searched) else 1)
