"""A .tflite file in LiteRT's interpreter: feeding it, and reading its tensors in ONNX's names, layouts and types."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .base import Inputs, Readings, Task, TensorSpec, choose

RESOLVERS = {"xnnpack": "AUTO", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}
KEEPS_LAYOUT = {"channel-last": False, "onnx": True}
OUTPUTS_FIELD = 8  # Of a SubGraph, in its flatbuffer table.
NAMES = "model_tensor_correspondence_report.json"


def renamed(name: str) -> str:
    return name.replace(":", "__")


def resolved_names() -> dict[str, str]:
    """What became of each ONNX tensor, by onnx2tf's report."""
    records = json.loads(Path(NAMES).read_text(encoding="utf-8"))["records"] if Path(NAMES).exists() else []
    return {record["onnx_output_name"]: record["resolved_tflite_tensor_name"] for record in records}


def names_in_file(names: list[str]) -> list[str]:
    resolved = resolved_names() if names else {}
    return [resolved.get(name) or name for name in map(renamed, names)]


def keeps_layout(task: Task) -> bool:
    return choose(task.options, "input_layout", KEEPS_LAYOUT)


def interpreter_for(content: bytes, task: Task) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(
        model_content=content,
        num_threads=int(task.options.get("threads", "1")),
        experimental_op_resolver_type=getattr(OpResolverType, choose(task.options, "resolver", RESOLVERS)),
    )


def input_layouts(interpreter: Any, task: Task) -> dict[str, bool | None]:
    """For each input, whether the file takes it channel-last. None where its shape fits either layout."""
    layouts: dict[str, bool | None] = dict.fromkeys(task.inputs, False)
    for detail, name in () if keeps_layout(task) else paired(interpreter, task.inputs):
        signature, shape = list(detail["shape_signature"]), list(task.inputs[name].shape)
        if not 3 <= len(shape) == len(signature) <= 5:
            continue
        # Free dims keep their places, unless the file was made for one size.
        exact = [signature == order(task.declared.get(name, shape)) for order in (list, _channel_last)]
        fitting = [all(a in (-1, b) for a, b in zip(signature, order(shape))) for order in (list, _channel_last)]
        as_onnx, moved = exact if any(exact) else fitting
        layouts[name] = None if as_onnx and moved and max(shape[1:]) > 1 else moved
    return layouts


def _channel_last(shape: list[int]) -> list[int]:
    return [shape[0], *shape[2:], shape[1]]


def resized(interpreter: Any, inputs: Inputs, layouts: Mapping[str, bool | None], strict: bool = False) -> Any:
    for detail, value in feeds_of(interpreter, inputs, layouts):
        if tuple(detail["shape"]) != value.shape:
            interpreter.resize_tensor_input(detail["index"], value.shape, strict=strict)
    interpreter.allocate_tensors()
    return interpreter


def paired(interpreter: Any, inputs: Inputs) -> Iterator[tuple[Any, str]]:
    by_name = {renamed(name): name for name in inputs}
    for detail, in_order in zip(interpreter.get_input_details(), inputs):
        yield detail, by_name.get(_plain_name(detail), in_order)


def feeds_of(interpreter: Any, inputs: Inputs, layouts: Mapping[str, bool | None]) -> Iterator[tuple[Any, np.ndarray]]:
    for detail, name in paired(interpreter, inputs):
        value = inputs[name] if layouts[name] is False else np.moveaxis(inputs[name], 1, -1)
        yield detail, value.reshape(detail["shape"]) if value.ndim == 0 else value


def _plain_name(detail: Any) -> str:
    return re.sub(r"^serving_default_(.*):0$", r"\1", detail["name"])  # From a converter that goes through TensorFlow.


def invoke(interpreter: Any, inputs: Inputs, layouts: Mapping[str, bool | None]) -> None:
    for detail, value in feeds_of(interpreter, inputs, layouts):
        scale, zero = detail["quantization"]
        if scale and value.dtype.kind == "f":
            limits = np.iinfo(detail["dtype"])
            value = np.clip(np.round(value / scale) + zero, limits.min, limits.max)
        interpreter.set_tensor(detail["index"], np.array(value, detail["dtype"], order="C"))
    interpreter.invoke()


def _real(value: np.ndarray, detail: Any, spec: TensorSpec) -> np.ndarray:
    scale, zero = detail["quantization"]
    return (value.astype(np.float32) - zero) * np.float32(scale) if scale and spec.dtype.startswith("float") else value


def outputs_of(interpreter: Any, task: Task, extra: int = 0) -> list[tuple[TensorSpec, np.ndarray]]:
    details = interpreter.get_output_details()
    if len(details) - extra != len(task.outputs):
        raise RuntimeError(f"The converted model has {len(details) - extra} outputs instead of {len(task.outputs)}.")
    # Our own conversion changes names and keeps the order. Another may do the opposite.
    by_name = {detail["name"]: detail for detail in details} if task.given else {}
    outputs = []
    for spec, in_order in zip(task.outputs, details):
        detail = by_name.get(renamed(spec.name), in_order)
        try:
            value = np.zeros(detail["shape"]) if 0 in detail["shape"] else interpreter.get_tensor(detail["index"])
            outputs.append((spec, _real(value, detail, spec)))
        except ValueError:
            if not spec.optional:
                raise
    return outputs


def readings_of(value: np.ndarray, spec: TensorSpec) -> list[np.ndarray]:
    """A tensor is in the ONNX layout or in its channel-last form. Usually only one of them fits its shape."""
    if not 3 <= value.ndim <= 5 or (moved := np.moveaxis(value, -1, 1)).shape != spec.shape:
        return [value]
    if value.shape != spec.shape:
        return [moved]
    return [value] if np.array_equal(value, moved, equal_nan=True) else [value, moved]


def has_state(content: bytes) -> bool:
    from ai_edge_litert.schema_py_generated import Model

    graph = Model.GetRootAs(content).Subgraphs(0)
    return any(graph.Tensors(index).IsVariable() for index in range(graph.TensorsLength()))


def with_inner_outputs(content: bytes, wanted: list[TensorSpec]) -> tuple[bytes, dict[int, list[TensorSpec]]]:
    """The same file with a longer list of outputs. Preserving all tensors instead takes three times the memory."""
    if not wanted:
        return content, {}
    from ai_edge_litert.schema_py_generated import Model

    resolved, graph = resolved_names(), Model.GetRootAs(content).Subgraphs(0)
    outputs = graph.OutputsAsNumpy().tolist()
    written = {int(i) for n in range(graph.OperatorsLength()) for i in graph.Operators(n).OutputsAsNumpy()}
    indices = {graph.Tensors(index).Name().decode(): index for index in written.difference(outputs)}
    inner: dict[int, list[TensorSpec]] = {}
    for spec in wanted:
        names = (renamed(spec.name), re.sub("^/", "wa/", renamed(spec.name)))  # The second is the stock command's.
        found = (indices.get(resolved.get(name, name)) for name in names)
        if (index := next((each for each in found if each is not None), None)) is not None:
            inner.setdefault(index, []).append(spec)
    outputs += inner
    edited = bytearray(content + bytes(-len(content) % 4))
    field = graph._tab.Pos + graph._tab.Offset(OUTPUTS_FIELD)
    struct.pack_into("<I", edited, field, len(edited) - field)  # Point it at the new list, which goes at the end.
    return bytes(edited + struct.pack(f"<I{len(outputs)}i", len(outputs), *outputs)), inner


def inner_readings(interpreter: Any, inner: dict[int, list[TensorSpec]]) -> Readings:
    details = {detail["index"]: detail for detail in interpreter.get_output_details()}
    for index, specs in inner.items():
        try:
            value = interpreter.tensor(index)()
        except ValueError:  # It is empty.
            continue
        for spec in specs:
            for reading in readings_of(_real(value, details[index], spec), spec):
                if reading.shape == spec.shape or reading.size != np.prod(spec.shape):  # Else in a layout of its own.
                    yield spec.name, reading
