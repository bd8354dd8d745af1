"""`bisect-model evaluate MODEL --target NAME --data PATH`: accuracy, agreement and latency over a data set."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Cluster, Jobs, Out, Target, spec_options

MOST_RUNS = 100_000
EPILOG = "Exit codes: 0 measured, 1 the target does not run on it all, 2 bad arguments, 3 inconclusive."

app = make_app()


@app.command(cls=Grouped, epilog=EPILOG, no_args_is_help=True)
@spec_options(without=("observed", "dumps", "ranges", "seed"))
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The model to convert. It is never changed.")],
    data: Annotated[
        Path, Option(metavar="PATH", help="A folder of samples or of class folders, a list, or Paddle-Lite's config.")
    ],
    target: Target = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The classes' names, one a line.")] = None,
    top_k: Annotated[int | None, Option(metavar="K", min=1, max=100, help="Give top-1 to top-K. Default: 5.")] = None,
    read_as: Annotated[
        str | None,
        Option(metavar="KIND", help="classes, corners, paddle, separate, yolov5, yolov8 or values. Default: inferred."),
    ] = None,
    min_score: Annotated[float, Option(metavar="X", min=0, max=1, help="Of a box that counts.")] = 0.25,
    bisect: Annotated[bool, Option("--bisect", help="Then find the cause, on the sample that differs most.")] = False,
    warmup: Annotated[int, Option(metavar="N", min=0, max=MOST_RUNS, help="Untimed runs.")] = 3,
    repeats: Annotated[int, Option(metavar="N", min=1, max=MOST_RUNS, help="Timed runs.")] = 20,
    out: Out = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    **settings: Any,
) -> None:
    """Run the reference and the target over a data set, and compare their accuracy, answers and latency.

    \b
    Example: bisect-model evaluate model.onnx --target mnn --precision int8 --data val/
    """
    arguments = {name: value for name, value in locals().items() if name != "settings"}
    from bisect_tool.ui.bar import Bar
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.evaluation import print_evaluation
    from bisect_tool.ui.summary import footer, summary

    with Bar(make_console(stderr=True), print_evaluation) as progress:
        result = bisect_tool.evaluate(**arguments, **settings, progress=progress)
    screen = make_console()
    if result.bisected:
        screen.print(summary(result.bisected), footer(result.bisected))
        if result.bisected.verdict == "match":
            screen.print("On this sample, an error within the tolerance tipped the answer.")
    elif bisect or result.worst or result.failure:
        screen.print("No sample differs, so none was bisected." if bisect else "Add --bisect to find the cause.")
    raise typer.Exit(1 if result.failure or result.failed else 0 if result.samples else 3)
