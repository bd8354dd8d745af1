"""int8 for pnnx's float files. No names survive pnnx, so a node to leave in float is known by its weights."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .base import Task, largest_of_rows
from .quantising import run_quantiser
from .runtimes.ncnn import as_fed, batch
from .scripts.ncnn_int8 import FLOAT_FILES, read_layers

SAME_ROWS = 0.75  # Of a node's, for a layer to be that node. A BatchNorm with a factor of 0 wipes a row out.
NOT_FOUND = "A node to leave in float has weights that no int8 layer of ncnn has, so that changed nothing."


def quantise(task: Task, files: Sequence[str], inputs: list[dict[str, Any]]) -> None:
    """`files` are the .param and the .bin, which it replaces."""
    for file, as_float in zip(files, FLOAT_FILES):
        Path(file).replace(as_float)
    samples = ([as_fed(blob, sample[blob["name"]]) for blob in inputs] for sample in task.calibration)
    settings = {"batch_axes": list(map(batch, inputs)), "keep_float": _layers_to_keep(task)}
    run_quantiser("ncnn_int8", task, FLOAT_FILES, samples, **settings)


def _layers_to_keep(task: Task) -> list[str]:
    layers = read_layers()[1] if task.float_weights else []
    marks = {each.name: largest_of_rows(each.weights) for each in layers if each.weights is not None}
    kept = [[name for name, own in marks.items() if _is_same(own, mark)] for mark in task.float_weights]
    task.notes.extend([] if all(kept) else [NOT_FOUND])
    return sorted({name for names in kept for name in names})


def _is_same(first: list[int], second: list[int]) -> bool:
    return len(first) == len(second) and np.equal(first, second).mean() >= SAME_ROWS
