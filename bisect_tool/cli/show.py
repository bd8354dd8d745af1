"""`bisect-model show`: print a run, or one node of it."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from bisect_tool.cli.common import SameDevice, SameTarget, make_app, python_option

app = make_app()


@app.command(no_args_is_help=True)
def show(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's or convert's folder, or an unpacked bundle.")],
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="A node's name, as the list gives it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    measure: Annotated[
        bool, typer.Option("--measure", help="Run the target for all that the run did not keep.")
    ] = False,
    model: Annotated[Path | None, typer.Option(metavar="PATH", help="The run's model, if it has moved.")] = None,
    python: Annotated[Path | None, python_option()] = None,
    target: SameTarget = None,
    device: SameDevice = None,
) -> None:
    """Print a run's verdict and every node's error, or all that is known of one node."""
    from bisect_tool.runs.drilldown.session import Session
    from bisect_tool.runs.folder import LEFT, conversion_folder
    from bisect_tool.ui.show import show_conversion, show_node, show_run

    if folder := conversion_folder(run):
        if node is None and not measure:
            show_conversion(folder, as_json)
            return
        run = folder / LEFT if (folder / LEFT).is_dir() else folder
    session = Session(run, python, model, target, device)
    with closing(session.target):
        if node is None:
            show_run(session, measure, as_json)
        else:
            show_node(session, session.find(node), measure, as_json)
