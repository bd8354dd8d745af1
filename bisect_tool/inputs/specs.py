"""What a model expects of its inputs."""

from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import Shape, declared_shape
from bisect_tool.text import listed, quoted, shape_text

MAX_INPUT_BYTES = 4 * 2**30


@dataclass(frozen=True)
class InputSpec:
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


def expectation(specs: dict[str, InputSpec]) -> str:
    return f"The model expects {listed(map(str, specs.values()), most=12) or 'no input'}."
