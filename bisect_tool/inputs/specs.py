"""What a model expects of its inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import Shape, declared_shape
from bisect_tool.text import listed, quoted, shape_text, size_text

MAX_INPUT_BYTES = 4 * 2**30
EVERY_INPUT = ""


@dataclass(frozen=True)
class InputSpec:
    """The name, element type and declared shape of one of a model's inputs."""

    name: str
    dtype: np.dtype
    shape: Shape | None

    def __str__(self) -> str:
        return f"{quoted(self.name)} {self.dtype}{'' if self.shape is None else shape_text(self.shape)}"

    def accepts_shape(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(want == got or not isinstance(want, int) for want, got in pairs)

    def with_shape(self, shape: Sequence[int], source: str) -> "InputSpec":
        if not self.accepts_shape(tuple(shape)) or min(shape, default=0) < 0:
            raise UsageError(f"{source} gives {quoted(self.name)} {shape_text(shape)}. The model expects {self}.")
        return replace(self, shape=tuple(shape))


def with_shapes(specs: dict[str, InputSpec], shapes: Mapping[str, Sequence[int]]) -> dict[str, InputSpec]:
    """A shape under the empty name is for every input that has none of its own."""
    check_names("--shape", shapes, specs)
    given = {name: shapes.get(name, shapes.get(EVERY_INPUT)) for name in specs}
    return specs | {
        name: specs[name].with_shape(shape, "--shape") for name, shape in given.items() if shape is not None
    }


def check_names(flag: str, given: Mapping[str, object], specs: dict[str, InputSpec]) -> None:
    if unknown := [name for name in given if name != EVERY_INPUT and name not in specs]:
        raise UsageError(f"{flag} names {quoted(unknown[0])}, which is no input. {expectation(specs)}")


def refuse_if_large(size: float, path: Path) -> None:
    if size > MAX_INPUT_BYTES:
        raise UsageError(f"The input {quoted(str(path))} takes {size_text(size)}, and the limit is 4 GiB.")


def input_specs(graph: Graph) -> dict[str, InputSpec]:
    specs = {}
    for name, value in graph.inputs.items():
        element = value.type.tensor_type.elem_type
        known = element in onnx.helper.get_all_tensor_dtypes()
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element) if known else object)
        if dtype.kind not in "biuf" or dtype.isbuiltin != 1:
            raise UsageError(
                f"Input {quoted(name)} is not a tensor of booleans, integers or 16 to 64-bit floats, "
                "and only those can be fed."
            )
        specs[name] = InputSpec(name, dtype, declared_shape(value))
    return specs


def binding_dims(graph: Graph, sample: Mapping[str, np.ndarray]) -> dict[str, list[str]]:
    """The names of free dims that mean one size. Exporters also write "?", or one name for dims that differ.

    One such as "past + new" comes with the names that it is the sum of, if the sample bears that out.
    """
    seen: dict[str, set[int]] = {}
    for name, value in graph.inputs.items():
        for dim, size in zip(declared_shape(value) or (), sample[name].shape if name in sample else (), strict=False):
            if isinstance(dim, str) and dim != "None" and any(map(str.isalpha, dim)):
                seen.setdefault(dim, set()).add(size)
    named = {dim: min(sizes) for dim, sizes in seen.items() if len(sizes) == 1}
    parts = {dim: [part.strip() for part in dim.split("+")] for dim in named if "+" in dim}
    sums = {dim: each for dim, each in parts.items() if sum(named.get(part, math.inf) for part in each) == named[dim]}
    return {dim: sums.get(dim, []) for dim in named}


def expectation(specs: dict[str, InputSpec]) -> str:
    return f"The model expects {listed(map(str, specs.values()), most=12) or 'no input'}."
