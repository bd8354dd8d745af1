"""The rknn target's part of a reproducer, whose functions its worker runs too."""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

CONFIG = {}
QUANTISE = False


def toolkit() -> Any:
    if "torch" not in sys.modules and not importlib.util.find_spec("torch"):
        from unittest.mock import MagicMock  # Not above: it brings in asyncio, which would slow every command's start.

        # It imports torch, which would bring CUDA along, and uses it only for torch models and the gdq quantiser.
        sys.modules.update(dict.fromkeys(("torch", "torch.nn", "torch.nn.functional"), MagicMock()))
    from rknn.api import RKNN

    return RKNN


def built(model: str, inputs: Mapping[str, np.ndarray], config: dict, samples: Sequence[Mapping] = ()) -> Any:
    """It is quantised if there are `samples`."""
    import onnx

    rknn, lines = toolkit()(), []
    for number, sample in enumerate(samples):
        lines.append([f"sample{number}-{position}.npy" for position in range(len(inputs))])
        for file, name in zip(lines[-1], inputs):
            np.save(file, sample[name])
    Path("dataset.txt").write_text("".join(f"{' '.join(line)}\n" for line in lines))
    declared = onnx.load(model, load_external_data=False).graph.input
    is_fixed = all(dim.dim_value > 0 for each in declared for dim in each.type.tensor_type.shape.dim)
    sizes = {} if is_fixed else {"inputs": list(inputs), "input_size_list": [list(x.shape) for x in inputs.values()]}
    for step in (
        lambda: rknn.config(**config),
        lambda: rknn.load_onnx(model, **sizes),
        lambda: rknn.build(do_quantization=bool(samples), dataset="dataset.txt" if samples else None),
    ):
        if step():
            raise RuntimeError("The converter made no model.")
    return rknn


def simulator(rknn: Any) -> Any:
    """With no target, the toolkit computes on this machine and looks for no board."""
    if rknn.init_runtime(target=None):
        raise RuntimeError("The simulator did not start.")
    return lambda inputs: rknn.inference([np.array(x) for x in inputs.values()], data_format=["nchw"] * len(inputs))


def run(model, inputs, expected):
    return simulator(built(model, inputs, CONFIG, [inputs] if QUANTISE else []))(inputs)
