"""`bisect-model evaluate MODEL --target NAME --data PATH`: accuracy, agreement and latency over a data set."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from bisect_tool.cli.common import Grouped, make_app
from bisect_tool.cli.options import Bgr, Cluster, Device, Fit, Jobs, Mean, Out, Precision, Python, Scale, Settings
from bisect_tool.cli.values import parse_options, parse_preprocessing, parse_shapes
from bisect_tool.text import printable

if TYPE_CHECKING:
    from bisect_tool.evaluate.run import Evaluator

MOST_RUNS = 100_000
EPILOG = "Exit codes: 0 measured, 1 the target does not run on it all, 2 bad arguments, 3 inconclusive."

app = make_app()


@app.command(cls=Grouped, epilog=EPILOG, no_args_is_help=True)
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.onnx", help="The model to convert. It is never changed.")],
    target: Annotated[str, Option("--target", "-t", metavar="NAME[==VERSION]", help="As for the main job.")],
    data: Annotated[
        Path, Option(metavar="PATH", help="A folder of samples or of class folders, a list, or Paddle-Lite's config.")
    ],
    labels: Annotated[Path | None, Option(metavar="FILE", help="The classes' names, one a line.")] = None,
    top_k: Annotated[int | None, Option(metavar="K", min=1, max=100, help="Give top-1 to top-K. Default: 5.")] = None,
    read_as: Annotated[
        str | None,
        Option(metavar="KIND", help="classes, corners, paddle, separate, yolov5, yolov8 or values. Default: inferred."),
    ] = None,
    min_score: Annotated[float, Option(metavar="X", min=0, max=1, help="Of a box that counts. Default: 0.25.")] = 0.25,
    bisect: Annotated[
        bool, Option("--bisect", help="Then find the cause, on the sample where they differ most.")
    ] = False,
    warmup: Annotated[int, Option(metavar="N", min=0, max=MOST_RUNS, help="Untimed runs. Default: 3.")] = 3,
    repeats: Annotated[int, Option(metavar="N", min=1, max=MOST_RUNS, help="Timed runs. Default: 20.")] = 20,
    out: Out = None,
    fit: Fit = None,
    mean: Mean = None,
    scale: Scale = None,
    bgr: Bgr = False,
    shape: Annotated[list[str] | None, Option(metavar="[NAME=]1,3,H,W", help="Where the model leaves it open.")] = None,
    precision: Precision = "fp32",
    calibration: Annotated[str | None, Option(metavar="METHOD", help="How int8 finds its ranges.")] = None,
    keep_float: Annotated[list[str] | None, Option(metavar="NODE", help="Leave this node out of int8.")] = None,
    tolerance: Annotated[float | None, Option(metavar="X", help="Error allowed, relative to scale.")] = None,
    option: Settings = None,
    python: Python = None,
    device: Device = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
) -> None:
    """Run the reference and the target over a data set, and compare their accuracy, answers and latency.

    \b
    Example: bisect-model evaluate model.onnx --target mnn --precision int8 --data val/
    """
    from bisect_tool.evaluate.run import SAMPLES, Evaluator, Wishes
    from bisect_tool.evaluate.setting import Setting, named_target
    from bisect_tool.executors.local import executor_for
    from bisect_tool.report.evaluation import write_evaluation
    from bisect_tool.runs.folder import new_folder
    from bisect_tool.ui.bar import Bar
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.evaluation import evaluation_summary

    screen, errors = make_console(), make_console(stderr=True)
    setting = Setting(precision.lower(), tolerance, parse_options(option or ()), python, device)
    wishes = Wishes(
        model=model,
        data=data,
        labels=labels,
        image=parse_preprocessing(fit, mean, scale, bgr),
        shapes=parse_shapes(shape or ()),
        read_as=read_as and read_as.lower(),
        top_k=top_k,
        least_score=min_score,
        warmup=warmup,
        repeats=repeats,
        calibration=calibration and calibration.lower(),
        keep_float=keep_float or (),
    )
    evaluator = Evaluator(wishes, named_target(target, setting, not cluster, errors.print), setting)
    with executor_for(jobs, cluster, errors.print) as executor:
        folder = new_folder(out, f"{model.stem}-evaluate", SAMPLES)
        try:
            with Bar(errors, len(evaluator.data.items)) as bar:
                evaluator.run(executor, folder, bar.advance)
        finally:
            result = evaluator.result()
            if result.samples or result.complete:
                page = write_evaluation(result, evaluator, folder)
                screen.print(evaluation_summary(result))
                screen.print(f"Report    {printable(str(page))}", soft_wrap=True)
            else:
                evaluator.discard(folder)
    differs = result.worst or result.failure
    if differs and bisect:
        _bisect(evaluator, result.worst[0].index if result.worst else evaluator.first, folder)
    elif differs or bisect:
        screen.print("Add --bisect to find the cause." if differs else "No sample differs, so none was bisected.")
    raise typer.Exit(1 if result.failure or result.failed else 0 if result.samples else 3)


def _bisect(evaluator: "Evaluator", index: int, folder: Path) -> None:
    import bisect_tool
    from bisect_tool.evaluate.run import CALIBRATION
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.progress import LiveProgress
    from bisect_tool.ui.summary import footer, summary

    setting, wishes = evaluator.setting, evaluator.wishes
    with LiveProgress(make_console(stderr=True)) as progress:
        result = bisect_tool.bisect(
            wishes.model,
            evaluator.target,
            inputs=evaluator.data.items[index].sample.load(),
            out=folder / "worst",
            precision=setting.precision,
            tolerance=setting.tolerance,
            options=setting.options,
            python=setting.python,
            device=setting.device,
            calibration=wishes.calibration,
            calibrate_on=folder / CALIBRATION if setting.precision == "int8" else None,
            keep_float=wishes.keep_float,
            progress=progress,
        )
    make_console().print(summary(result), footer(result))
    if result.verdict == "match":
        make_console().print("On this sample, an error within the tolerance tipped the answer.")
