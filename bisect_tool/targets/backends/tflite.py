"""onnx2tf and the LiteRT interpreter."""

from __future__ import annotations

import gc
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import litert_quantiser, quantising
from .base import (
    MODEL_FILE,
    WEIGHTS_ALONE,
    YES_OR_NO,
    Artifact,
    Backend,
    Inputs,
    Int8,
    Readings,
    Runner,
    Shapes,
    Shipping,
    Switch,
    Task,
    choose,
    others,
    typed,
)
from .litert import (
    KEEPS_LAYOUT,
    NAMES,
    RESOLVERS,
    has_state,
    inner_readings,
    input_layouts,
    interpreter_for,
    invoke,
    keeps_layout,
    names_in_file,
    outputs_of,
    paired,
    readings_of,
    renamed,
    resized,
    with_inner_outputs,
)
from .litert_gpu import placement
from .litert_quantiser import FLOAT_FILE
from .litert_torch import is_from_torch, torch_runner
from .scripts import FOLDER, part_of
from .scripts.tflite_weights import narrow_weights
from .tflite_layouts import channel_last_outputs, settled_inputs, settled_outputs, telling

OPTIONS = {
    "resolver": "xnnpack (default), builtin or reference: which kernels LiteRT uses",
    "input_layout": "channel-last (default) is what stock onnx2tf does; onnx keeps the inputs as they are",
    "simplify": "true (default) or false: run onnxsim first, as stock onnx2tf does",
    "reset": "true or false (default): call reset_all_variables() before each run",
    "quantiser": "onnx2tf (default) or litert: in int8, Google's litert-quantizer on the float file",
    "threads": "how many threads run the model (default 1)",
    "any other": "a keyword of onnx2tf.convert, such as enable_batchmatmul_unfold=true",
}
ARTIFACT = "model.tflite"
NARROWER = "tflite_weights.py"
SAMPLES = "calibration-{}.npy"
OUTPUT_FOLDER = f"onnx2tf-{os.getpid()}"  # One a worker: it compiles its schema again for every new output folder.
AS_IN_ONNX = "The .tflite file takes an input in the ONNX layout, though onnx2tf makes most channel-last."
HAS_STATE = "Call `reset_all_variables()` before each run, or its LSTM or RNN goes on from the last state."
TRANSPOSED = "An output is channel-last in the .tflite file, and was transposed back to compare it."


def _arguments(options: Mapping[str, str]) -> dict[str, Any]:
    # Left to run onnxsim itself, onnx2tf starts three processes and overwrites its input.
    fixed = {"not_use_onnxsim": True, "not_use_opname_auto_generate": True, "verbosity": "error"}
    return {**fixed, **{key: typed(value) for key, value in others(options, OPTIONS).items()}}


def file_name(precision: str) -> str:
    """Of onnx2tf's files. Its float16 one has float16 activations too, which LiteRT's CPU kernels refuse."""
    return "model_integer_quant.tflite" if precision == "int8" else "model_float32.tflite"


def _files(tflite: Path) -> dict[str, Path]:
    stem = re.sub(r"_(float\d\d|(full_)?integer_quant.*|dynamic_range_quant)$", "", tflite.stem)
    return {ARTIFACT: tflite, NAMES: tflite.with_name(NAMES.replace("model", stem, 1))}


def load() -> None:
    import ai_edge_litert.interpreter  # noqa: F401
    import onnx2tf.onnx2tf  # noqa: F401
    import onnxsim  # noqa: F401

    gc.freeze()  # onnx2tf collects twice a conversion, which otherwise takes longer than a small conversion.


def convert(task: Task) -> None:
    import onnx

    made = (FLOAT_FILE, "fp32") if _weights_type(task) or _quantises_after(task) else (ARTIFACT, task.precision)
    written = _convert(onnx.load(MODEL_FILE), task, *made)
    if (written / NAMES).exists():
        (written / NAMES).replace(NAMES)
    if dtype := _weights_type(task):
        narrow_weights(FLOAT_FILE, ARTIFACT, dtype, *names_in_file(task.keep_float))
        shutil.copyfile(FOLDER / NARROWER, NARROWER)
    elif _quantises_after(task):
        litert_quantiser.quantise(task)
    if keeps_layout(task):
        task.notes.append("Inputs were kept in the ONNX layout. Stock onnx2tf makes them channel-last.")
    if task.precision == "fp16":
        task.notes.append("In fp16 the .tflite file has float16 weights, and LiteRT's CPU kernels compute in float32.")


def _weights_type(task: Task) -> str:
    """If only the weights are narrowed."""
    is_alone = task.precision == "int8" and task.calibration_method == WEIGHTS_ALONE
    return "float16" if task.precision == "fp16" else "int8" if is_alone else ""


def _quantises_after(task: Task) -> bool:
    is_litert = choose(task.options, "quantiser", {"onnx2tf": False, "litert": True})
    return is_litert and task.precision == "int8" and not _weights_type(task)


def _convert(model: Any, task: Task, destination: str, precision: str) -> Path:
    import onnx2tf
    import onnxsim

    if choose(task.options, "simplify", YES_OR_NO):
        try:
            model = onnxsim.simplify(model)[0]
        except Exception as error:  # Stock onnx2tf also goes on with the model as it is.
            print(f"onnxsim gave up: {error}")
    arguments = _arguments(task.options)
    if keeps_layout(task):
        arguments["keep_shape_absolutely_input_names"] = [renamed(name) for name in task.inputs]
    if precision == "int8":
        arguments |= {"output_integer_quantized_tflite": True, "custom_input_op_name_np_data_path": _samples(task)}
    shared = task.folder.parent / OUTPUT_FOLDER
    for stale in shared.glob("model_*"):
        stale.unlink()
    onnx2tf.convert(onnx_graph=model, output_folder_path=str(shared), **arguments)
    shutil.move(shared / file_name(precision), destination)
    return shared


def _samples(task: Task) -> list[list[Any]]:
    """For each input: its name, a file of all samples along the batch axis, and a mean and deviation to apply."""
    entries = []
    for position, name in enumerate(task.inputs):
        data = np.concatenate([np.atleast_1d(sample[name]) for sample in task.calibration])
        file = SAMPLES.format(position)
        np.save(file, data if keeps_layout(task) or not 3 <= data.ndim <= 5 else np.moveaxis(data, 1, -1))
        entries.append([renamed(name), file, 0.0, 1.0])
    return entries


def start(task: Task) -> Runner:
    if task.given and is_from_torch(theirs := interpreter_for(Path(ARTIFACT).read_bytes(), task)):
        return torch_runner(theirs, ARTIFACT, task)
    content, inner = with_inner_outputs(Path(ARTIFACT).read_bytes(), task.inner)
    interpreter = interpreter_for(content, task)
    resized(interpreter, task.inputs, input_layouts(interpreter, task), strict=task.given)
    moved = settled_inputs(interpreter, task, _convert, len(inner))
    if not keeps_layout(task) and any(3 <= task.inputs[name].ndim <= 5 for name in moved if not moved[name]):
        task.notes.append(AS_IN_ONNX)
    layouts: dict[str, int] = {}

    def run(inputs: Inputs) -> Readings:
        if choose({"reset": "false", **task.options}, "reset", YES_OR_NO):
            interpreter.reset_all_variables()
        invoke(interpreter, inputs, moved)
        ambiguous = {}
        for spec, value in outputs_of(interpreter, task, extra=len(inner)):
            readings = readings_of(value, spec)
            if len(readings) > 1 and not spec.optional:
                ambiguous[spec.name] = readings
            else:
                yield from ((spec.name, reading) for reading in readings)
            if readings[0] is not value and not spec.optional:
                task.notes.append(TRANSPOSED)
        if ambiguous.keys() - layouts.keys():
            layouts.update(settled_outputs(ambiguous, inputs, task, _convert))
        yield from ((name, readings[layouts[name]]) for name, readings in ambiguous.items())
        yield from inner_readings(interpreter, inner)

    return run


def ship(task: Task) -> Shipping:
    content, task = Path(ARTIFACT).read_bytes(), telling(task)
    interpreter = interpreter_for(content, task)
    resized(interpreter, task.inputs, input_layouts(interpreter, task))
    moved = settled_inputs(interpreter, task, _convert, 0)
    last = dict(channel_last_outputs(interpreter, task, moved, _convert))
    inputs = [
        {"name": name, "file_name": detail["name"], "dtype": detail["dtype"].__name__, "channel_last": moved[name]}
        for detail, name in paired(interpreter, task.inputs)
    ]
    outputs = [
        {"name": spec.name, "file_dtype": detail["dtype"].__name__, "channel_last": last.get(spec.name, False)}
        for spec, detail in zip(task.outputs, interpreter.get_output_details())
    ]
    resolver, threads = choose(task.options, "resolver", RESOLVERS), int(task.options.get("threads", "1"))
    settings = {"op_resolver_type": resolver, "num_threads": threads}
    samples = [SAMPLES.format(position) for position in range(len(task.inputs))]
    private = quantising.PRIVATE if _quantises_after(task) else samples
    advice, scripts = [HAS_STATE] * has_state(content), [NARROWER, quantising.SCRIPT]
    gpu = placement(content, [detail["shape"] for detail in interpreter.get_input_details()])
    return Shipping(settings, inputs, outputs, [ARTIFACT], _commands(task), private, advice, scripts, gpu)


def _commands(task: Task) -> list[list[str]]:
    names = [renamed(name) for name in task.inputs]
    command = ["onnx2tf", "-i", f"copy/{MODEL_FILE}", "-o", "out", "--not_use_opname_auto_generate"]
    command += [] if choose(task.options, "simplify", YES_OR_NO) else ["--not_use_onnxsim"]
    command += ["-kat", *names] if keeps_layout(task) else []
    for key, value in others(task.options, OPTIONS).items():
        given = typed(value)
        words = [] if given is True else given if isinstance(given, list) else [value]
        command += [] if given is False else [f"--{key}", *map(str, words)]
    copy = [["mkdir", "copy"], ["cp", MODEL_FILE, "copy"]]  # onnx2tf overwrites the file that it is given.
    moved, tool = ["mv", f"out/{file_name('fp32')}", FLOAT_FILE], litert_quantiser.QUANTISER
    if dtype := _weights_type(task):
        return [
            *copy,
            command,
            moved,
            ["python", NARROWER, FLOAT_FILE, ARTIFACT, dtype, *names_in_file(task.keep_float)],
        ]
    if _quantises_after(task):
        quantise = ["uv", "run", "--no-project", "--with", f"{tool.package}=={tool.version}", quantising.SCRIPT]
        return [*copy, command, moved, quantise]
    for position, name in enumerate(names if task.precision == "int8" else ()):
        command += [*([] if position else ["-oiqt"]), "-cind", name, SAMPLES.format(position), "0.0", "1.0"]
    return [*copy, command, ["mv", f"out/{file_name(task.precision)}", ARTIFACT]]


def script(options: Mapping[str, str], precision: str) -> str:
    part = part_of(
        "tflite",
        SIMPLIFY=choose(options, "simplify", YES_OR_NO),
        KEEP_INPUT_LAYOUT=choose(options, "input_layout", KEEPS_LAYOUT),
        ARGUMENTS=_arguments(options),
        FILE=file_name(precision),
        RESOLVER=choose(options, "resolver", RESOLVERS),
    )
    if precision != "fp16":
        return part
    narrower, loading = part_of("tflite_weights").partition("if __name__")[0], "    interpreter = Interpreter("
    return narrower + part.replace(
        loading, f'    narrow_weights(f"out/{{FILE}}", f"out/{{FILE}}", "float16")\n{loading}'
    )


BACKEND = Backend(
    name="tflite",
    summary="onnx2tf and LiteRT",
    package="onnx2tf",
    version="2.6.9",
    python=">=3.12,<3.14",
    requirements=lambda version: [f"onnx2tf=={version}"],  # It pins its own dependencies.
    issues="https://github.com/PINTO0309/onnx2tf/issues",
    no_wheels=("Linux ARM", "macOS x86-64", "Windows ARM"),
    oldest="1.29",  # Earlier ones declare none of their dependencies.
    load=load,
    convert=convert,
    start=start,
    script=script,
    ship=ship,
    options=OPTIONS,
    switches=(
        Switch("resolver", ("builtin",), "runs LiteRT without XNNPACK", converts=False, is_slow=True),
        Switch("resolver", ("reference",), "runs LiteRT's slow reference kernels", ships=False, converts=False),
        Switch("simplify", ("false",), "skips onnxsim: onnx2tf --not_use_onnxsim"),
        Switch("input_layout", ("onnx",), "keeps the inputs in the ONNX layout: onnx2tf -kat NAME", for_free_dims=True),
    ),
    reported=("ai-edge-litert", "onnxsim", "onnx"),
    runtime=("ai-edge-litert", "flatbuffers"),
    has_gpu_rules=True,
    int8=Int8.OWN,
    calibrations=("minmax", WEIGHTS_ALONE),
    ships_with={"int8": {"quantiser": "litert"}},
    other_quantiser=litert_quantiser.QUANTISER,
    artifact=Artifact((".tflite",), _files),
    resizes=True,
    shapes=Shapes.OFTEN_FIXED,
    side_by_side=True,
    reset="Call the interpreter's reset_all_variables() before each call: ResetVariableTensors() in C++.",
    reads_inner=True,
    converts_in_worker=True,
)
