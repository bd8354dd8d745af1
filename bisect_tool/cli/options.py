"""Options that several commands take, so that each is declared once and means the same everywhere."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bisect_tool.cli.common import python_option
from bisect_tool.cli.values import (
    parse_feed,
    parse_memory,
    parse_options,
    parse_preprocessing,
    parse_ranges,
    parse_shapes,
)

Command = Callable[..., None]
Texts = list[str] | None
Out = Annotated[Path | None, Option(metavar="DIR", help="A new or empty folder. Default: one under bisect-runs/.")]
Target = Annotated[
    str | None,
    Option("--target", "-t", metavar="NAME[==VERSION]", help="tflite, mnn, ncnn, openvino, onnxruntime and more."),
]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="How many processes share the work. Default: 1.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


yours = functools.partial(_option, "Judge something that is already converted")
images = functools.partial(_option, "Images, read as (pixel / 255 - mean) * scale")
judging = functools.partial(_option, "Precision and judging")
generated = functools.partial(_option, "Generated inputs")
stepping = functools.partial(_option, "Models that carry a state from call to call")
running = functools.partial(_option, "The target")
limits = functools.partial(_option, "The search")


def _settings(
    converted: Annotated[Path | None, yours("FILE", "Your .tflite, .mnn, .xml or .param. It sets the target.")] = None,
    observed: Annotated[Texts, yours("[NAME=]FILE", "What your application got for the --input.")] = None,
    against: Annotated[Path | None, yours("OTHER.onnx", "A quantised or simplified twin of the model.")] = None,
    dumps: Annotated[Path | None, yours("DIR", "Each layer's output, as dumped on a device.")] = None,
    fit: Annotated[str | None, images("HOW", "resize (default), letterbox, or crop at the centre.")] = None,
    mean: Annotated[str | None, images("M[,M,M]", "Default: 0. As in 0.485,0.456,0.406.")] = None,
    scale: Annotated[str | None, images("S[,S,S]", "Default: 1. As in 1/0.229, or 255.")] = None,
    bgr: Annotated[bool, images(None, "The model takes BGR, not RGB.", "--bgr")] = False,
    precision: Annotated[str | None, judging("fp32|fp16|int8", "Default: fp32, and the stock settings too.")] = None,
    calibration: Annotated[str | None, judging("METHOD", "For int8. none is for weights alone.")] = None,
    calibrate_on: Annotated[Path | None, judging("DIR", "The samples for that. Default: the inputs.")] = None,
    keep_float: Annotated[Texts, judging("NODE", "In int8, leave this node in float.")] = None,
    metric: Annotated[str | None, judging("NAME", "default, abs, rel, cosine, sqnr, or diff1 to diff4.")] = None,
    tolerance: Annotated[
        float | None, judging("X", "The metric's limit. Default: 0.001, fp16 0.01, int8 0.05.")
    ] = None,
    shape: Annotated[Texts, generated("[NAME=]1,3,H,W", "An input's shape, if nothing else gives it.")] = None,
    ranges: Annotated[Texts, generated("[NAME=]LOW,HIGH", "An input's range.", "--range")] = None,
    seed: Annotated[int | None, generated("N", "The seed. Default: 0.")] = None,
    feed: Annotated[Texts, stepping("OUT=IN", "Give this output to the next call as that input.")] = None,
    steps: Annotated[int | None, stepping("N", "How many calls. Default: 8, or one for each sample.")] = None,
    option: Annotated[Texts, running("KEY=VALUE", "A setting of the converter or runtime.")] = None,
    python: Annotated[Path | None, python_option("Run it in this environment of yours.", "The target")] = None,
    device: Annotated[
        str | None, running("arm|adb|ssh://HOST", "Convert here, and run there. arm is emulated.")
    ] = None,
    strategy: Annotated[str | None, limits("auto|bisect", "bisect skips the survey.")] = None,
    timeout: Annotated[float | None, limits("S", "Stop a search after this many seconds.")] = None,
    probe_timeout: Annotated[float | None, limits("S", "Call a probe hung after this. Default: 60 or more.")] = None,
    memory: Annotated[
        str | None, limits("SIZE", "Past this, tensors go to disk. Default: half of what is free.")
    ] = None,
    no_cache: Annotated[bool, limits(None, "Neither use nor keep cached probes.", "--no-cache")] = False,
) -> dict[str, Any]:
    """The options that were given, as keywords of `bisect_tool.bisect`."""
    typed = dict(locals())
    for name in ("fit", "mean", "scale", "bgr", "shape", "option", "no_cache"):
        del typed[name]
    typed |= {
        "image": parse_preprocessing(fit, mean, scale, bgr),
        "shapes": parse_shapes(shape or ()),
        "ranges": parse_ranges(ranges or ()),
        "options": parse_options(option or ()),
        "feed": parse_feed(feed or ()),
        "memory": parse_memory(memory),
        "cache": False if no_cache else None,
    }
    return {key: value for key, value in typed.items() if value not in (None, [], {})}


def spec_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Give a command the main job's options, except those named. It gets them in its `**settings`."""
    shared = {name: each for name, each in inspect.signature(_settings).parameters.items() if name not in without}

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_options(**given: Any) -> None:
            command(**_settings(**{name: given.pop(name) for name in shared}), **given)

        *own, _ = inspect.signature(command).parameters.values()
        with_options.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        with_options.__annotations__ = {each.name: each.annotation for each in (*own, *shared.values())}
        return with_options

    return decorate
