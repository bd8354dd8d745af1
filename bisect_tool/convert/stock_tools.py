"""For each target: the files to ship, the stock commands that make them, and the settings that its runtime needs."""

import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.targets.backends import litert, mnn, ncnn, onnxruntime, openvino, tflite
from bisect_tool.targets.backends.base import MODEL_FILE, YES_OR_NO, choose, others, typed


@dataclass(frozen=True)
class Converted:
    """A conversion that has matched."""

    folder: Path
    feeds: Tensors
    outputs: Tensors
    options: Mapping[str, str]
    precision: str


@dataclass(frozen=True)
class StockTool:
    """How one conversion is made and run without us."""

    patterns: list[str]
    """The files that the runtime reads. `sources` are those that the commands read, besides the model."""
    commands: list[list[str]]
    settings: dict[str, Any]
    sources: list[str] = field(default_factory=list)
    inputs: list[dict[str, Any]] = field(default_factory=list)
    """Further fields of each input in model.json. So are `outputs`."""
    outputs: list[dict[str, Any]] = field(default_factory=list)

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(map(shlex.join, self.commands))


def _tflite(made: Converted) -> StockTool:
    options, names = made.options, [litert.renamed(name) for name in made.feeds]
    command = ["onnx2tf", "-i", "copy/model.onnx", "-o", "out", "--not_use_opname_auto_generate"]
    command += [] if choose(options, "simplify", YES_OR_NO) else ["--not_use_onnxsim"]
    command += ["-kat", *names] if options.get("input_layout", "").lower() == "onnx" else []
    for key, value in others(options, tflite.OPTIONS).items():
        given = typed(value)
        words = [] if given is True else given if isinstance(given, list) else [value]
        command += [] if given is False else [f"--{key}", *map(str, words)]
    for position, name in enumerate(names if made.precision == "int8" else ()):
        command += [*([] if position else ["-oiqt"]), "-cind", name, f"calibration-{position}.npy", "0.0", "1.0"]
    copy = [["mkdir", "copy"], ["cp", MODEL_FILE, "copy"]]  # onnx2tf overwrites the file that it is given.
    settings = {
        "op_resolver_type": choose(options, "resolver", litert.RESOLVERS),
        "num_threads": int(options.get("threads", "1")),
    }
    commands = [*copy, command, ["mv", f"out/{tflite.file_name(made.precision)}", tflite.ARTIFACT]]
    return StockTool([tflite.ARTIFACT], commands, settings, ["calibration-*.npy"])


def _mnn(made: Converted) -> StockTool:
    quantises = made.precision == "int8"
    files = ["--modelFile", MODEL_FILE, "--MNNModel", "float.mnn" if quantises else mnn.ARTIFACT, "--bizCode", "MNN"]
    commands = [["mnnconvert", "-f", "ONNX", *files, *mnn.flags_for(made.options, made.precision)]]
    commands += [["mnnquant", "float.mnn", mnn.ARTIFACT, "config.json"]] if quantises else []
    settings = {
        "runtime_manager": mnn.runtime_for(made.options, made.precision),
        "set_hint": [] if choose(made.options, "winograd", YES_OR_NO) else [[mnn.WINOGRAD_MEMORY_LEVEL, 0]],
    }
    inputs = [{"dtype": _in_32_bits(value, "int8", "uint8")} for value in made.feeds.values()]
    outputs = [{"file_dtype": _in_32_bits(value, "int8", "uint8")} for value in made.outputs.values()]
    patterns = [mnn.ARTIFACT, f"{mnn.ARTIFACT}.weight"]
    return StockTool(patterns, commands, settings, ["config.json", "samples"], inputs, outputs)


def _ncnn(made: Converted) -> StockTool:
    usage = (made.folder / ncnn.USAGE).read_text(encoding="utf-8")

    def blob(name: str, value: np.ndarray, key: str) -> dict[str, Any]:
        style, axis = ncnn.batch_axis(usage, name, value.shape)
        return {"blob": name, key: _in_32_bits(value), **({style: axis} if style else {})}

    command = shlex.split((made.folder / ncnn.COMMAND).read_text(encoding="utf-8"))
    return StockTool(
        [ncnn.PARAM, ncnn.WEIGHTS],
        [command],
        ncnn.fields_for(made.options, made.precision),
        re.findall(r"[\w-]+\.npy", " ".join(command)),
        [blob(f"in{at}", value, "dtype") for at, value in enumerate(made.feeds.values())],
        [blob(f"out{at}", value, "file_dtype") for at, value in enumerate(made.outputs.values())],
    )


def _openvino(made: Converted) -> StockTool:
    save = f'ov.save_model(ov.Core().read_model("{MODEL_FILE}"), "{openvino.ARTIFACT}", {made.precision == "fp16"})'
    settings = {
        "device": made.options.get("device", "CPU"),
        "properties": openvino.properties_for(made.options, made.precision),
    }
    return StockTool([openvino.ARTIFACT, "model.bin"], [["python", "-c", f"import openvino as ov; {save}"]], settings)


def _onnxruntime(made: Converted) -> StockTool:
    level, entries, session = onnxruntime.settings_for(made.options)
    return StockTool([MODEL_FILE], [], {"level": level, "config_entries": entries, "session": session})


def _in_32_bits(value: np.ndarray, *kept: str) -> str:
    return value.dtype.name if value.dtype.name in kept else "float32" if value.dtype.kind == "f" else "int32"


STOCK_TOOLS: dict[str, Callable[[Converted], StockTool]] = {
    "tflite": _tflite,
    "mnn": _mnn,
    "ncnn": _ncnn,
    "openvino": _openvino,
    "onnxruntime": _onnxruntime,
}
