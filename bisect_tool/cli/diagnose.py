"""`bisect-model MODEL --target NAME`: the main job."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Bgr, Fit, Mean, Out, Scale
from bisect_tool.cli.values import parse_memory, parse_options, parse_preprocessing, parse_ranges, parse_shapes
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
  evaluate  Measure accuracy and latency on a data set.
  suite     Run many models on many targets.
  targets   List, install, remove and check targets.
  cache     Show or clear the cached probes.

\b
Exit codes: 0 match, 1 diverges or fails, 2 bad arguments, 3 inconclusive.
"""

app = make_app()


def _show_version(asked: bool) -> None:
    if asked:
        print(f"bisect-model {bisect_tool.__version__}")
        raise typer.Exit


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


yours = partial(_option, "Judge something that is already converted")
judging = partial(_option, "Precision and judging")
generated = partial(_option, "Generated inputs")
running = partial(_option, "The target")
limits = partial(_option, "The search")


@app.command(cls=Grouped, epilog=EPILOG, no_args_is_help=True)
def diagnose(
    model: Annotated[
        Path,
        typer.Argument(metavar="MODEL", help="An .onnx, a MACE .yml, or a torch .pt, which runs its code as it loads."),
    ],
    target: Annotated[
        str | None,
        Option("--target", "-t", metavar="NAME[==VERSION]", help="tflite, mnn, ncnn, openvino, onnxruntime and more."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="[NAME=]PATH", help="An image, a tensor, or a folder of them. Default: generated."),
    ] = None,
    out: Out = None,
    find_all: Annotated[bool, Option("--all", help="Go on after the first finding.")] = False,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Explore the run when it ends.")] = False,
    converted: Annotated[Path | None, yours("FILE", "Your .tflite, .mnn, .xml or .param. It sets the target.")] = None,
    observed: Annotated[list[str] | None, yours("[NAME=]FILE", "What your application got for the --input.")] = None,
    against: Annotated[Path | None, yours("OTHER.onnx", "A quantised or simplified twin of the model.")] = None,
    dumps: Annotated[Path | None, yours("DIR", "Each layer's output, as dumped on a device.")] = None,
    fit: Fit = None,
    mean: Mean = None,
    scale: Scale = None,
    bgr: Bgr = False,
    precision: Annotated[str | None, judging("fp32|fp16|int8", "What the target computes in. Default: fp32.")] = None,
    calibration: Annotated[str | None, judging("minmax|entropy", "How int8 is calibrated.")] = None,
    calibrate_on: Annotated[Path | None, judging("DIR", "The samples for that. Default: the --input.")] = None,
    keep_float: Annotated[list[str] | None, judging("NODE", "In int8, leave this node in float.")] = None,
    metric: Annotated[
        str | None, judging("NAME", "What decides: default, abs, rel, cosine, sqnr, diff1 to diff4.")
    ] = None,
    tolerance: Annotated[
        float | None, judging("X", "The metric's limit. Default: 0.001, fp16 0.01, int8 0.05.")
    ] = None,
    allow: Annotated[list[str] | None, judging("tie", "Exit 0 when ties only changed the order.")] = None,
    shape: Annotated[
        list[str] | None, generated("[NAME=]1,3,H,W", "An input's shape, if nothing else gives it.")
    ] = None,
    ranges: Annotated[list[str] | None, generated("[NAME=]LOW,HIGH", "An input's range.", "--range")] = None,
    seed: Annotated[int, generated("N", "The seed. Default: 0.")] = 0,
    option: Annotated[list[str] | None, running("KEY=VALUE", "A setting of the converter or runtime.")] = None,
    python: Annotated[Path | None, running("PATH", "Run it in this environment of yours.")] = None,
    device: Annotated[str | None, running("adb[:ID]|ssh://HOST", "Convert here, and run there.")] = None,
    strategy: Annotated[str, limits("auto|bisect", "bisect skips the survey.")] = "auto",
    timeout: Annotated[float | None, limits("S", "Stop after this many seconds.")] = None,
    probe_timeout: Annotated[float | None, limits("S", "Call a probe hung after this. Default: 60 or more.")] = None,
    memory: Annotated[
        str | None, limits("SIZE", "Past this, tensors go to disk. Default: half of what is free.")
    ] = None,
    no_cache: Annotated[bool, limits(None, "Neither use nor keep cached probes.", "--no-cache")] = False,
    _: Annotated[bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Find the node that makes a converted model give other answers, and why.

    \b
    bisect-model best.onnx --target tflite
    bisect-model best.onnx --converted best.mnn --input photo.jpg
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
                inputs=inputs or None,
                out=out,
                precision=precision,
                tolerance=tolerance,
                metric=metric,
                converted=converted,
                against=against,
                dumps=dumps,
                observed=observed or (),
                calibration=calibration,
                calibrate_on=calibrate_on,
                keep_float=keep_float or (),
                image=parse_preprocessing(fit, mean, scale, bgr),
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
