"""`--feed OUT=IN`: a model's outputs as the next call's inputs, as with a recurrent state or a KV cache."""

import re
from collections.abc import Mapping

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.specs import InputSpec, expectation
from bisect_tool.text import listed, quoted, shape_text

# What exporters put around a state's name to tell its input from its output.
DIRECTIONS = re.compile(
    r"past_key_values|present|past|prev(ious)?|next|new|updated|init(ial)?|final|(in|out)(put)?(?![a-z])"
)


def check_pairs(feed: Mapping[str, str], outputs: Tensors, specs: dict[str, InputSpec]) -> None:
    for output, name in feed.items():
        if output not in outputs:
            raise UsageError(f"--feed names {quoted(output)}, and the outputs are {listed(map(quoted, outputs), 12)}.")
        if name not in specs:
            raise UsageError(f"--feed names {quoted(name)}, which is no input. {expectation(specs)}")
        if not _fits(value := outputs[output], specs[name]):
            given = f"{quoted(output)} is {value.dtype}{shape_text(value.shape)}"
            raise UsageError(f"--feed cannot pair these: {given}, and the model expects {specs[name]}.")


def likely_pairs(outputs: Tensors, specs: Mapping[str, InputSpec]) -> dict[str, str]:
    """Each output whose name and shape plainly go with one input's: `stateN` and `state`, `hn` and `h0`."""
    pairs = {}
    for output, value in outputs.items():
        stems = _stems(output, "n")
        fitting = [name for name, spec in specs.items() if stems & _stems(name, "0") and _fits(value, spec)]
        if len(fitting) == 1 and fitting[0] != output:
            pairs[output] = fitting[0]
    return pairs


def next_feeds(previous: Tensors, sample: Tensors | None, outputs: Tensors, feed: Mapping[str, str]) -> Tensors:
    """With no further `sample` the other inputs stay, but a mask and positions keep up with a cache that grows."""
    state = {name: np.array(outputs[output], previous[name].dtype) for output, name in feed.items()}
    pairs = (zip(previous[name].shape, value.shape, strict=False) for name, value in state.items())
    growth = max((new - old for sizes in pairs for old, new in sizes), default=0)
    feeds = dict(previous if sample is None else sample)
    for name, value in previous.items() if sample is None and growth > 0 else ():
        if "mask" in name.lower() and value.ndim:
            feeds[name] = np.concatenate([value, np.repeat(value[..., -1:], growth, -1)], -1)
        elif "position" in name.lower():
            feeds[name] = np.asarray(value + growth, value.dtype)
    return feeds | state


def _fits(value: np.ndarray, spec: InputSpec) -> bool:
    return value.dtype == spec.dtype and spec.accepts_shape(value.shape)


def _stems(name: str, ending: str) -> set[str]:
    stem = re.sub(r"[^a-z0-9]", "", DIRECTIONS.sub("", name.lower()))
    return {stem, stem.removesuffix(ending)} - {""}
