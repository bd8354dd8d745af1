"""`bisect-model bundle`: zip a run to attach to an issue."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bisect_tool.cli.common import SameDevice, SameTarget, make_app, python_option
from bisect_tool.text import printable, size_text

app = make_app()


@app.command(no_args_is_help=True)
def bundle(
    output: Annotated[Path, Option(metavar="FILE.zip", help="The zip file to make. It must not exist yet.")],
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="A run folder. Default: the latest.")] = None,
    scrub: Annotated[
        bool, Option("--scrub", help="Replace weights, inputs and names by random ones, if the fault survives that.")
    ] = False,
    python: Annotated[Path | None, python_option("With --scrub, run the target in this environment of yours.")] = None,
    target: SameTarget = None,
    device: SameDevice = None,
) -> None:
    """Zip a run's reports, reproducers and tensors, with no user name or absolute path, to attach to an issue.

    \b
    Example: bisect-model bundle --output bundle.zip
    """
    from bisect_tool.report.bundle import check_output, write_bundle
    from bisect_tool.runs.folder import latest_run, read_run

    check_output(output)
    result = read_run(run or latest_run())
    if scrub:
        from bisect_tool.api.bisect import diagnose
        from bisect_tool.report.scrub.rediagnose import scrub as scrubbed_run

        with tempfile.TemporaryDirectory() as scratch:
            run_of_scrubbed = scrubbed_run(
                result, Path(scratch), diagnose, _say, target=target, python=python, device=device
            )
            made = write_bundle(run_of_scrubbed.result, output, run_of_scrubbed.kept)
    else:
        made = write_bundle(result, output)
    print(made.description)
    print(f"Wrote {printable(str(output))}, {size_text(made.size)}. Paste the report.md from inside it into the issue.")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
