"""`bisect-model convert MODEL --target NAME`: from a model to converted files that are right."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

import bisect_tool
from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Out, spec_options
from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

if TYPE_CHECKING:
    from bisect_tool.convert.result import Conversion

app = make_app()


@app.command(
    cls=Grouped,
    no_args_is_help=True,
    epilog="Exit codes: 0 ship/ was written, 1 it was not, 2 bad arguments, 3 the target or the reference cannot run.",
)
@spec_options(without=("converted", "observed", "against", "dumps"))
def convert(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="An .onnx, a folder of them, a MACE .yml, or a torch .pt.")
    ],
    target: Annotated[
        str,
        Option(
            "--target",
            "-t",
            metavar="NAME[==VERSION]",
            help="tflite, mnn, ncnn, openvino, onnxruntime, paddlelite or tensorrt.",
        ),
    ],
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="[NAME=]PATH", help="An image, a tensor, or a folder of them. Default: generated."),
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="Samples with labels, as `evaluate` takes them, in place of --input.")
    ] = None,
    labels: Annotated[Path | None, Option(metavar="FILE", help="The classes' names, one a line.")] = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="With --data, the most top-1 accuracy that may be lost.")
    ] = None,
    out: Out = None,
    keep_dynamic: Annotated[
        bool, Option("--keep-dynamic", help="Never fix a free dim, or an input that decides an If.")
    ] = False,
    capacity: Annotated[
        int | None, Option(metavar="N", help="The longest that a free dim may be, if the target needs such a limit.")
    ] = None,
    cut_tail: Annotated[
        bool, Option("--cut-tail", help="If only the model's end, such as NMS, goes wrong, ship it up to there.")
    ] = False,
    allow: Annotated[
        list[str] | None, Option(metavar="tie", help="As on the main command. An earned tie always ships.")
    ] = None,
    **settings: Any,
) -> None:
    """Cure the model, convert it, and write DIR/ship with files that are shown to be right.

    \b
    Example: bisect-model convert best.onnx --target ncnn --input photo.jpg --out best-ncnn
    """
    if unknown := [each for each in allow or () if each.lower() != "tie"]:
        raise UsageError(f"--allow {quoted(unknown[0])} is not available. Expected tie.")
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import REPAIR_PHASES, LiveProgress

    def converted(file: Path, **own: Any) -> "Conversion":
        with LiveProgress(make_console(stderr=True), phases=REPAIR_PHASES) as progress:
            result = bisect_tool.convert(file, target, progress=progress, **own)
        from bisect_tool.ui.convert import conversion_summary

        make_console().print(conversion_summary(result))
        return result

    settings |= {"keep_dynamic": keep_dynamic, "cut_tail": cut_tail, "capacity": capacity}
    settings |= {"data": data, "labels": labels, "max_drop": max_drop}
    if not model.is_dir():
        raise typer.Exit(0 if converted(model, inputs=inputs or None, out=out, **settings).ship else 1)
    from bisect_tool.api.convert_folder import convert_folder
    from bisect_tool.ui.convert import folder_summary

    results = dict(convert_folder(model, converted, inputs or (), out, **settings))
    make_console().print(folder_summary(results))
    raise typer.Exit(max(map(_exit_code, results.values())))


def _exit_code(result: "Conversion | Exception") -> int:
    if isinstance(result, Exception):
        return 2 if isinstance(result, UsageError) else 3
    return 0 if result.ship else 1
