"""`--feed OUT=IN`: a model's outputs as the next call's inputs, as with a recurrent state or a KV cache."""

import re
from collections.abc import Collection, Mapping

import numpy as np

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import declared_shape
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


def has_growing_state(graph: Graph) -> bool:
    """Whether an input with a free dim comes out again, with more appended along that dim."""
    for node in filter(None, map(graph.producer.get, graph.outputs)):
        while node.op_type == "Identity" and node.reads[0] in graph.producer:
            node = graph.producer[node.reads[0]]
        state = graph.inputs.get(node.reads[0]) if node.op_type == "Concat" else None
        is_paired = state and _stems(state.name, "0") & set().union(*(_stems(each, "n") for each in graph.outputs))
        if (
            state
            and is_paired
            and (shape := declared_shape(state))
            and not isinstance(shape[node.attribute("axis")], int)
        ):
            return True
    return False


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


def with_one_token(feeds: Tensors, specs: Mapping[str, InputSpec], state: Collection[str]) -> Tensors:
    """The feeds of a step after a prompt, cut down to their first new token, as a decoder is really called."""
    rest = {name: x for name, x in feeds.items() if name not in state and x.ndim in (1, 2) and "encoder" not in name}
    ids = [x.shape[-1] for name, x in rest.items() if "mask" not in name.lower()]
    spare = min(ids, default=1) - 1
    cut = {name: x[..., : x.shape[-1] - spare] for name, x in rest.items()}
    return {**feeds, **cut} if all(specs[name].accepts_shape(x.shape) for name, x in cut.items()) else feeds


def _fits(value: np.ndarray, spec: InputSpec) -> bool:
    return value.dtype == spec.dtype and spec.accepts_shape(value.shape)


def _stems(name: str, ending: str) -> set[str]:
    stem = re.sub(r"[^a-z0-9]", "", DIRECTIONS.sub("", name.lower()))
    return {stem, stem.removesuffix(ending)} - {""}
