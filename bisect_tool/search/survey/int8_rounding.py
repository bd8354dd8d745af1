"""Whether an error at int8 is more than rounding to 8 bits can make. If so it is a fault, and no noise."""

from collections.abc import Sequence

import numpy as np
import onnx

from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors, cut
from bisect_tool.reference.runtime import ReferenceFailure, layered, run_reference
from bisect_tool.search.probes.prober import Prober
from bisect_tool.thresholds import BEYOND_ROUNDING, LEVELS


def is_beyond_rounding(prober: Prober, nodes: Sequence[Node], inputs: Tensors, tensor: str, seen: np.ndarray) -> bool:
    """`seen` is the target's `tensor`, which `nodes` made from `inputs`. Clipping to its range counts as rounding."""
    try:
        exact, rounded = (_run(prober, nodes, inputs, rounds)[tensor] for rounds in (False, True))
    except (ReferenceFailure, KeyError):
        return False
    if exact.shape != seen.shape or not np.array_equal(np.isfinite(exact), np.isfinite(seen)):
        return True
    if exact.dtype.kind != "f" or not exact.size or not np.isfinite(exact).all():
        return False
    # Some operators have a fixed range, whose steps are wider than this tensor's own range would need.
    step = float(np.diff(np.unique(seen.astype(np.float64))).min(initial=np.inf))
    error = np.linalg.norm(np.clip(exact, seen.min(), seen.max()) - seen)
    return bool(error > BEYOND_ROUNDING * (np.linalg.norm(rounded - exact) + step / 2 * seen.size**0.5))


def _run(prober: Prober, nodes: Sequence[Node], inputs: Tensors, rounds: bool) -> Tensors:
    graph, made = prober.graph, dict[str, np.ndarray]()
    for node in nodes:
        part = cut(graph, [node], graph.used_outputs(node), layered(made, inputs, prober.values))
        for weight in part.model.graph.initializer if rounds else ():
            if len(weight.dims) > 1:  # Biases keep 32 bits, and scales and limits are not quantised.
                value = onnx.numpy_helper.to_array(weight, str(graph.data_folder or ""))
                weight.CopyFrom(onnx.numpy_helper.from_array(_rounded(value), weight.name))
        feeds = {name: _rounded(value) if rounds else value for name, value in part.feeds.items()}
        made |= run_reference(part.model, feeds, graph.data_folder)
    return {name: _rounded(value) if rounds else value for name, value in made.items()}


def _rounded(value: np.ndarray) -> np.ndarray:
    """To one symmetric scale for the whole tensor, which is the coarsest way in use."""
    peak = float(np.abs(value).max(initial=0)) if value.dtype.kind == "f" else 0
    step = peak / (LEVELS // 2 - 1)
    if not 0 < step < np.inf:
        return value
    return np.asarray(np.clip(np.round(value / step) * np.float64(step), -peak, peak), value.dtype)
