"""`bisect-model MODEL --target NAME`: the main job."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import make_app
from bisect_tool.cli.values import parse_memory, parse_options, parse_ranges, parse_shapes
from bisect_tool.errors import UsageError
from bisect_tool.text import printable, quoted

if TYPE_CHECKING:
    from bisect_tool.search.result import Result

EXIT_CODES = {"match": 0, "diverges": 1, "fails": 1, "inconclusive": 3}
EPILOG = """\b
Other commands, each with its own --help:
  explore   Browse a run, node by node.
  show      Print a run, or one node of it.
  bundle    Zip a run to attach to an issue.
  fix       Rewrite the model so that the target agrees.
  versions  Find the releases that broke it and fixed it.
  targets   List, install and remove targets.
  cache     Show or clear the cached probes.

\b
Exit codes: 0 match, 1 diverges or fails, 2 bad arguments, 3 inconclusive.
"""

app = make_app()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bisect-model {bisect_tool.__version__}")
        raise typer.Exit


@app.command(epilog=EPILOG, no_args_is_help=True)
def diagnose(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The model to convert. It is never changed.")],
    target: Annotated[
        str, Option("--target", "-t", metavar="NAME[==VERSION]", help="tflite, mnn, ncnn, openvino or onnxruntime.")
    ],
    inputs: Annotated[
        Path | None,
        Option("--input", metavar="FILE", help="An .npz keyed by input name, or an .npy. Default: generated."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new or empty run folder. Default: one under bisect-runs/.")
    ] = None,
    find_all: Annotated[bool, Option("--all", help="Go on after the first finding.")] = False,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Explore the run when it ends.")] = False,
    precision: Annotated[str, Option(metavar="fp32|fp16", help="What the target computes in.")] = "fp32",
    tolerance: Annotated[
        float | None, Option(metavar="X", help="Error allowed, relative to scale. Default: 0.001, fp16 0.01.")
    ] = None,
    allow: Annotated[list[str] | None, Option(metavar="tie", help="Exit 0 when ties only changed the order.")] = None,
    shape: Annotated[list[str] | None, Option(metavar="[NAME=]1,3,H,W", help="The shape of a generated input.")] = None,
    ranges: Annotated[
        list[str] | None, Option("--range", metavar="[NAME=]LOW,HIGH", help="The range of a generated input.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of generated inputs.")] = 0,
    option: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A setting of the converter or runtime.")
    ] = None,
    python: Annotated[Path | None, Option(metavar="PATH", help="Run the target in this environment of yours.")] = None,
    device: Annotated[str | None, Option(metavar="adb[:SERIAL]|ssh://HOST", help="Convert here, run there.")] = None,
    strategy: Annotated[str, Option(metavar="auto|bisect", help="bisect skips the survey.")] = "auto",
    timeout: Annotated[float | None, Option(metavar="S", help="Stop the search after this many seconds.")] = None,
    probe_timeout: Annotated[
        float | None, Option(metavar="S", help="Call a probe hung after this. Default: 60, more for large models.")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Past this, tensors go to disk. Default: half of what is free.")
    ] = None,
    no_cache: Annotated[bool, Option("--no-cache", help="Neither use nor keep cached probes.")] = False,
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Find the node that makes a converted model give other answers, and why.

    \b
    Example: bisect-model best.onnx --target tflite
    """
    if unknown := [each for each in allow or () if each.lower() != "tie"]:
        raise UsageError(f"--allow {quoted(unknown[0])} is not available. Expected tie.")
    if interactive and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UsageError("-i needs a terminal. In a script, leave it out and use `bisect-model show RUN`.")
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import LiveProgress

    screen = make_console()
    shown: list[Result] = []

    def show(result: "Result") -> None:
        from bisect_tool.ui.summary import summary

        shown.append(result)
        screen.print(summary(result))

    try:
        with LiveProgress(make_console(stderr=True), show) as progress:
            result = bisect_tool.bisect(
                model,
                target,
                inputs=inputs,
                out=out,
                precision=precision,
                tolerance=tolerance,
                find_all=find_all,
                strategy=strategy,
                options=parse_options(option or ()),
                python=python,
                device=device,
                shapes=parse_shapes(shape or ()),
                ranges=parse_ranges(ranges or ()),
                seed=seed,
                timeout=timeout,
                probe_timeout=probe_timeout,
                memory=parse_memory(memory),
                cache=not no_cache,
                progress=progress,
            )
    except KeyboardInterrupt:
        if not shown:
            raise
        result = shown[0]
    from bisect_tool.ui.summary import footer

    if result.reason != shown[0].reason:
        screen.print(f"The run folder is not complete. {printable(result.reason or '')}", style="yellow")
    screen.print(footer(result))
    if interactive and result.folder:
        from bisect_tool.cli.explore import open_explorer

        open_explorer(result.folder, python)
    raise typer.Exit(0 if allow and result.only_order_changed else EXIT_CODES[result.verdict])
