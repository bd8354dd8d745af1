"""`bisect-model suite PATH... --target NAME`: many cases on many targets."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Cluster, Jobs, Out, Texts, spec_options
from bisect_tool.text import counted, printable

EXIT_CODES = {"passes": 0, "fails": 1, "inconclusive": 3}
EPILOG = "Exit codes: 0 nothing new, 1 a new finding, 2 bad arguments, 3 inconclusive."
OF_ONE_MODEL = "observed against dumps fit mean scale bgr calibrate_on keep_float shape ranges no_cache"

app = make_app()


@app.command(cls=Grouped, epilog=EPILOG, no_args_is_help=True)
@spec_options(without=OF_ONE_MODEL.split())
def suite(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Models, ONNX test folders, MLU-OPS cases, or their folders."),
    ],
    targets: Annotated[
        Texts, Option("--target", "-t", metavar="NAME[==VERSION]", help="Repeat it for several.")
    ] = None,
    filters: Annotated[Texts, Option("--filter", metavar="TEXT", help="Only names with this text or glob.")] = None,
    baseline: Annotated[Path | None, Option(metavar="FILE", help="Known findings, which do not fail it.")] = None,
    save_baseline: Annotated[Path | None, Option(metavar="FILE", help="Record these findings as known.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    out: Out = None,
    resume: Annotated[Path | None, Option(metavar="DIR", help="Go on in the folder of a stopped suite.")] = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    **settings: Any,
) -> None:
    """Run many cases on many targets, and bisect each failure. --converted may be a folder of converted files.

    \b
    Example: bisect-model suite models/ --target tflite --target mnn --baseline known.json --junit junit.xml
    """
    arguments = {name: value for name, value in locals().items() if name != "settings" and value is not None}
    from bisect_tool.suite.baseline import read_baseline
    from bisect_tool.ui.bar import Bar
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.suite import print_suite

    with Bar(make_console(stderr=True), print_suite) as progress:
        matrix = bisect_tool.suite(**arguments, **settings, progress=progress)
    if save_baseline:
        known = counted(len(read_baseline(save_baseline)), "known finding")
        make_console().print(f"Baseline  {printable(str(save_baseline))} has {known}", soft_wrap=True)
    raise typer.Exit(0 if save_baseline else EXIT_CODES[matrix.verdict])
