"""Which layout a .tflite file means where a shape fits two, as shown by a twin conversion that has no choice."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .base import MODEL_FILE, Inputs, Task
from .litert import input_layouts, interpreter_for, invoke, outputs_of, readings_of, resized

TWIN = "twin.tflite"
MOST_OPEN_INPUTS = 4  # Each doubles the runs.
SAME_VALUES = 1e-5  # The twin has the same kernels, so the right layout differs from it by rounding alone.
CLEARLY_CLOSER = 10  # Times, for another layout to be believed over the usual one.
LOOSE_SLACK = 0.02  # Of the largest value, where the file is quantised or was made with other flags than the twin.
ENOUGH_AGREEMENT = 0.9  # Of the values. In the wrong layout, only those on a diagonal agree.
Convert = Callable[[Any, Task, str, str], Path]


def settled_inputs(interpreter: Any, task: Task, convert: Convert, extra: int) -> dict[str, bool]:
    """For each input, whether it is channel-last. onnx2tf makes most so, and records nowhere which it left alone."""
    layouts = input_layouts(interpreter, task)
    usual = {name: moved is not False for name, moved in layouts.items()}
    names = [name for name, moved in layouts.items() if moved is None][:MOST_OPEN_INPUTS]
    meant = _twin_outputs(task.inputs, task, convert) if names else {}
    if not meant:
        return usual

    def gap(choice: dict[str, bool]) -> float:
        """Sorted, since the outputs' own layouts are not settled yet."""
        invoke(interpreter, task.inputs, choice)
        pairs = [
            (value, meant[spec.name]) for spec, value in outputs_of(interpreter, task, extra) if spec.name in meant
        ]
        interpreter.reset_all_variables()
        return sum(_gap(np.sort(got, axis=None), np.sort(want, axis=None)) for got, want in pairs)

    choices = [{**usual, **dict(zip(names, each))} for each in itertools.product((True, False), repeat=len(names))]
    gaps = list(map(gap, choices))
    best = int(np.argmin(gaps))
    return choices[best] if gaps[best] < gaps[0] / CLEARLY_CLOSER and gaps[0] > SAME_VALUES else usual


def settled_outputs(
    ambiguous: dict[str, list[np.ndarray]], inputs: Inputs, task: Task, convert: Convert
) -> Iterator[tuple[str, int]]:
    """For each output, which of its two readings the converter meant."""
    twin_values = _twin_outputs(inputs, task, convert)
    for name, readings in ambiguous.items():
        meant = twin_values.get(name, np.empty(0))
        exact = not task.given and task.precision == "fp32"
        slack = SAME_VALUES if exact else np.abs(np.nan_to_num(meant.astype(np.float64))).max(initial=0) * LOOSE_SLACK
        agreement = [
            np.isclose(each.ravel(), meant.ravel(), 1e-3, slack, equal_nan=True).mean()
            if each.size == meant.size
            else 0
            for each in readings
        ]
        if max(agreement) < ENOUGH_AGREEMENT:
            task.notes.append("An output's shape fits two layouts, and a flattened twin could not tell which it has.")
        yield name, int(np.argmax(agreement))


def channel_last_outputs(
    interpreter: Any, task: Task, moved: dict[str, bool], convert: Convert
) -> Iterator[tuple[str, bool]]:
    """For each output on which the task's inputs tell the layouts apart, whether it is channel-last."""
    invoke(interpreter, task.inputs, moved)
    ambiguous = {}
    for spec, value in outputs_of(interpreter, task):
        if len(readings := readings_of(value, spec)) > 1:
            ambiguous[spec.name] = readings
        elif not fits_both(spec.shape):
            yield spec.name, readings[0] is not value
    interpreter.reset_all_variables()
    if ambiguous:
        yield from ((name, bool(which)) for name, which in settled_outputs(ambiguous, task.inputs, task, convert))


def fits_both(shape: tuple[int, ...]) -> bool:
    return 3 <= len(shape) <= 5 and len(set(shape[1:])) == 1


def telling(task: Task) -> Task:
    """With noise in place of each float input that is the same in both layouts, as a blank picture is."""
    random, inputs = np.random.default_rng(0), dict(task.inputs)
    for name, x in inputs.items():
        if x.dtype.kind == "f" and fits_both(x.shape) and np.array_equal(x, np.moveaxis(x, 1, -1)):
            inputs[name] = (x + random.random(x.shape) * max(1, np.abs(x).max(initial=0))).astype(x.dtype)
    return replace(task, inputs=inputs)


def _gap(got: np.ndarray, want: np.ndarray) -> float:
    if got.shape != want.shape:
        return 1.0
    got, want = (np.nan_to_num(each.astype(np.float64), posinf=0, neginf=0) for each in (got, want))
    return float(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1))


def _twin_outputs(inputs: Inputs, task: Task, convert: Convert) -> dict[str, np.ndarray]:
    """Its inputs stay in the ONNX layout, and each output whose shape could be channel-last too is flattened."""
    kept = replace(task, options={**task.options, "input_layout": "onnx"})
    try:
        if not Path(TWIN).exists():
            import onnx

            model = onnx.load(MODEL_FILE)
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1], np.int64), "flat_shape__"))
            shapes = {spec.name: spec.shape for spec in task.outputs if not spec.optional}
            for output in model.graph.output:
                if fits_both(shape := shapes.get(output.name, ())):
                    flat, element = f"{output.name}_flat__", output.type.tensor_type.elem_type
                    model.graph.node.append(onnx.helper.make_node("Reshape", [output.name, "flat_shape__"], [flat]))
                    fixed = all(dim.dim_value > 0 for dim in output.type.tensor_type.shape.dim)
                    size = int(np.prod(shape)) if fixed else None
                    output.CopyFrom(onnx.helper.make_tensor_value_info(flat, element, [size]))
            task.extra_conversions += 1
            convert(model, kept, TWIN, "fp32")
        interpreter, as_onnx = interpreter_for(Path(TWIN).read_bytes(), kept), dict.fromkeys(inputs, False)
        invoke(resized(interpreter, inputs, as_onnx), inputs, as_onnx)
        return {spec.name: value for spec, value in outputs_of(interpreter, task)}
    except ImportError:  # On a device. The twin is then made beside the converter, and the run repeated.
        raise
    except (Exception, SystemExit) as error:
        print(f"The twin for settling layouts failed: {error}")
    return {}
