"""`bisect-model bundle`: zip a run to attach to an issue."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bisect_tool.cli.common import SameDevice, SameTarget, make_app, python_option
from bisect_tool.errors import UsageError
from bisect_tool.text import printable, quoted, size_text

app = make_app()


@app.command(no_args_is_help=True)
def bundle(
    output: Annotated[Path, Option(metavar="FILE.zip", help="The zip file to make. It must not exist yet.")],
    run: Annotated[
        Path | None, typer.Argument(metavar="[RUN]", help="A run's or convert's folder. Default: the latest.")
    ] = None,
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
    from bisect_tool.runs.folder import LEFT, conversion_folder, latest_run, read_run

    check_output(output)
    run = run or latest_run(or_conversion=True)
    if (folder := conversion_folder(run)) and not scrub:
        from bisect_tool.report.conversion_bundle import write_conversion_bundle

        made = write_conversion_bundle(folder, output)
        print(made.description)
        print(f"Wrote {printable(str(output))}, {size_text(made.size)}.")
        return
    if folder and not (run := folder / LEFT).is_dir():
        raise UsageError(f"--scrub makes a private reproducer of a fault, and {quoted(str(folder))} has none left.")
    result = read_run(run)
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
