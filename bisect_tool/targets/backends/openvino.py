"""OpenVINO's ONNX front end and its runtime."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .base import (
    MODEL_FILE,
    WEIGHT_BITS,
    WEIGHTS_ALONE,
    Artifact,
    Backend,
    Fallback,
    Inputs,
    Int8,
    Readings,
    Runner,
    Shipping,
    Stock,
    Task,
    named,
    never_run,
    others,
)
from .scripts import part_of

ARTIFACT = "model.xml"
OPTIONS = {
    "device": "the device to compile for (default CPU)",
    **WEIGHT_BITS,
    "any other": "a property of compile_model, such as INFERENCE_PRECISION_HINT=bf16",
}
HINT = "INFERENCE_PRECISION_HINT"
ON_A_PHONE = (
    f"**OpenVINO's defaults differ from these.** Without `{HINT}`, an ARM CPU or a GPU computes in float16, and some "
    "x86 CPUs in bfloat16. That was not run, and float16 can overflow."
)
IN_FLOAT16 = f"`{HINT}=f16` is OpenVINO's default on an ARM CPU that has float16. Other CPUs compute in another type."


def properties_for(options: Mapping[str, str], precision: str) -> dict[str, str]:
    # Without the hint, some CPUs compute in a narrower type.
    exact, given = {HINT: "f16" if precision == "fp16" else "f32"}, others(options, OPTIONS)
    if given.get(HINT) == "default":  # The stock settings, whose exact form has float32 weights and the hint.
        del given[HINT]
        return given if precision == "fp16" else {**given, **exact}
    return {**exact, **given}


def load() -> None:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Importing openvino reports otherwise.
    import openvino  # noqa: F401


def convert(task: Task) -> None:
    import openvino

    # convert_model joins each pair of Q/DQ nodes into one operation, without which the .xml outgrows the float model.
    read = openvino.convert_model if task.precision == "int8" else openvino.Core().read_model
    openvino.save_model(read(MODEL_FILE), ARTIFACT, compress_to_fp16=task.precision == "fp16")


def start(task: Task) -> Runner:
    import openvino

    core = openvino.Core()
    model = core.read_model(ARTIFACT)
    present = {name for node in model.get_ops() for port in node.outputs() for name in port.names}
    inner = [spec for spec in task.inner if spec.name in present]
    model.add_outputs([spec.name for spec in inner])
    compiled = core.compile_model(
        model, task.options.get("device", "CPU"), properties_for(task.options, task.precision)
    )
    _note_placement(core, model, compiled, task)
    if task.precision == "fp16" and HINT not in task.options and compiled.get_property(HINT) != openvino.Type.f16:
        task.notes.append("This device cannot compute in fp16, so OpenVINO only stored the weights in fp16.")
    by_name = {name: port for port in compiled.outputs for name in port.names} if task.given else {}
    ports = {spec.name: by_name.get(spec.name, port) for spec, port in zip(task.outputs, compiled.outputs)}
    ports |= {spec.name: by_name[spec.name] for spec in inner if spec.name in by_name}

    def run(inputs: Inputs) -> Readings:
        feeds = {}
        for port, in_order in zip(compiled.inputs, inputs):
            # An input that goes straight to an output can lose its name, and an unused one can be dropped.
            value = inputs[next((name for name in port.names if name in inputs), in_order)]
            misfit = task.given and not port.partial_shape.compatible(openvino.PartialShape(list(value.shape)))
            feeds[port] = np.array(np.moveaxis(value, 1, -1) if misfit and value.ndim > 2 else value, order="C")
        results = compiled(feeds, share_outputs=True)
        yield from ((name, results[port]) for name, port in ports.items())

    return run


def _note_placement(core: Any, model: Any, compiled: Any, task: Task) -> None:
    import openvino

    asked = task.options.get("device", "CPU")
    if asked == "CPU":
        if task.options.get(HINT) == "default" and compiled.get_property(HINT) == openvino.Type.bf16:
            task.computed_in = "bf16"
    elif "CPU" in (used := compiled.get_property("EXECUTION_DEVICES")) and re.search("GPU|NPU", asked):
        places = ["CPU"] if len(used) == 1 else list(core.query_model(model, asked).values())
        task.fallback = Fallback(asked, places.count("CPU"), len(places))


def ship(task: Task) -> Shipping:
    import openvino

    device, properties = task.options.get("device", "CPU"), properties_for(task.options, task.precision)
    if (hint := properties.get(HINT, "default")) != "f32":
        used = openvino.Core().compile_model(ARTIFACT, device, properties).get_property(HINT)
        if used.get_type_name() != hint:
            raise never_run(f"{HINT}={hint}")
    read = "ov.convert_model" if task.precision == "int8" else "ov.Core().read_model"
    save = f'ov.save_model({read}("{MODEL_FILE}"), "{ARTIFACT}", {task.precision == "fp16"})'
    return Shipping(
        {"device": device, "properties": properties},
        named(task.inputs),
        named(spec.name for spec in task.outputs),
        [ARTIFACT, "model.bin"],
        [["python", "-c", f"import openvino as ov; {save}"]],
        advice=[IN_FLOAT16 if hint == "f16" else ON_A_PHONE],
    )


def script(options: Mapping[str, str], precision: str) -> str:
    device, properties = options.get("device", "CPU"), properties_for(options, precision)
    return part_of("openvino", FP16_WEIGHTS=precision == "fp16", DEVICE=device, PROPERTIES=properties)


BACKEND = Backend(
    name="openvino",
    summary="OpenVINO",
    package="openvino",
    version="2026.5.1",
    python=">=3.11,<3.14",
    requirements=lambda version: [f"openvino=={version}"],
    issues="https://github.com/openvinotoolkit/openvino/issues",
    no_wheels=("macOS x86-64", "Windows ARM"),
    load=load,
    convert=convert,
    start=start,
    script=script,
    ship=ship,
    options=OPTIONS,
    resizes=True,
    side_by_side=True,
    converts_without_inputs=True,
    stock=Stock(
        {HINT: "default"}, "compress_to_fp16=False to save_model, and INFERENCE_PRECISION_HINT=f32 to compile_model"
    ),
    int8=Int8.QDQ,
    calibrations=("minmax", "entropy", WEIGHTS_ALONE),
    ships_with={"int8": {"weight_bits": "8"}},
    runtime=("openvino",),
    in_float16=lambda options: options.get(HINT, "f16") in ("f16", "default") and options.get("device", "CPU") == "CPU",
    float32_arithmetic={HINT: "f32"},
    artifact=Artifact((".xml",), lambda file: {ARTIFACT: file, "model.bin": file.with_suffix(".bin")}),
)
