"""`bisect-model bundle`: zip a run to attach to an issue."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import make_app
from bisect_tool.text import printable, size_text

if TYPE_CHECKING:
    from bisect_tool.graph.slicing import Tensors
    from bisect_tool.report.scrub.survive import Survivor
    from bisect_tool.search.result import Result

app = make_app()


@app.command(no_args_is_help=True)
def bundle(
    output: Annotated[Path, Option(metavar="FILE.zip", help="The zip file to make. It must not exist yet.")],
    run: Annotated[Path | None, typer.Argument(metavar="[RUN]", help="A run folder. Default: the latest.")] = None,
    scrub: Annotated[
        bool, Option("--scrub", help="Replace weights, inputs and names by random ones, if the fault survives that.")
    ] = False,
    python: Annotated[
        Path | None, Option(metavar="PATH", help="With --scrub, run the target in this environment of yours.")
    ] = None,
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
        with tempfile.TemporaryDirectory() as scratch:
            survivor = _scrubbed(result, Path(scratch), python)
            made = write_bundle(survivor.result, output, survivor.kept)
    else:
        made = write_bundle(result, output)
    print(made.description)
    print(f"Wrote {printable(str(output))}, {size_text(made.size)}. Paste the report.md from inside it into the issue.")


def _scrubbed(result: "Result", scratch: Path, python: Path | None) -> "Survivor":
    from bisect_tool.report.scrub.survive import scrub

    def diagnose(model: Path, inputs: "Tensors", tolerance: float, interpreter: Path, out: Path) -> "Result":
        return bisect_tool.bisect(
            model,
            result.target.name,
            inputs=inputs,
            out=out,
            precision=result.target.precision,
            tolerance=tolerance,
            find_all=len(result.findings) > 1,
            options=result.target.options,
            python=interpreter,
            cache=False,  # A cached probe prints nothing for the log.
        )

    return scrub(result, scratch, diagnose, python, lambda text: print(printable(text), file=sys.stderr))
