"""Loop(n, true, state) = body(n - 1, ... body(0, state)), for a constant n and a body that never stops it early.

A Scan along an axis of a fixed size is written out likewise.
"""

import numpy as np
import onnx

from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, Value, require, rewrite
from bisect_tool.rewrite.rules.branches import inlined
from bisect_tool.thresholds import MOST_UNROLLED_STEPS


@rewrite("unrolled-loop", "each of its steps is written out", "Loop")
def unrolled_loop(node: NodeView, g: Builder) -> list[str]:
    count, start, body = node.optional(0), node.optional(1), dict(subgraphs_of(node.proto))["body"]
    steps = int(count.array.item()) if count else 0
    require(0 < steps <= MOST_UNROLLED_STEPS, f"it has no count, no step, or more than {MOST_UNROLLED_STEPS}")
    require((not start or start.array.item()) and _goes_on(node, body), "it may stop early")
    require(not any(any(subgraphs_of(each)) for each in body.node), "its body has a body")
    state, scanned = list(node.proto.input[2:]), list[list[str]]()
    for step in range(steps):
        shapes = ([1] * len(each.type.tensor_type.shape.dim) for each in body.input)
        counters = (
            g.name_of(np.full(shape, value)) for shape, value in zip(shapes, (np.int64(step), True), strict=False)
        )
        _, *made = inlined(g, body, dict(zip((each.name for each in body.input), (*counters, *state), strict=True)))
        state = made[: len(state)]
        scanned.append([g.Unsqueeze(each, axes=[0]) for each in made[len(state) :]])
    return [*state, *(g.joined(parts, 0) for parts in zip(*scanned, strict=True))]


@rewrite("unrolled-scan", "each of its steps is written out", "Scan")
def unrolled_scan(node: NodeView, g: Builder) -> list[str]:
    body, count = dict(subgraphs_of(node.proto))["body"], node.setting("num_scan_inputs")
    require(node.opset >= 9 and not any(any(subgraphs_of(each)) for each in body.node), "it has a batch or bodies")
    state, scanned = list(node.proto.input[:-count]), list[list[str]]()
    read = list(zip(node.inputs[-count:], *_layout(node, "input", count), strict=True))
    steps = read[0][0].size(read[0][1])
    require(0 < steps <= MOST_UNROLLED_STEPS, f"it has no step, or more than {MOST_UNROLLED_STEPS}")
    axes, backwards = _layout(node, "output", len(body.output) - len(state))
    for step in range(steps):
        items = (g.Gather(x, np.array(steps - 1 - step if back else step), axis=axis) for x, axis, back in read)
        made = inlined(g, body, dict(zip((each.name for each in body.input), (*state, *items), strict=True)))
        state = made[: len(state)]
        scanned.append([g.Unsqueeze(each, axes=[axis]) for each, axis in zip(made[len(state) :], axes, strict=True)])
    outputs = zip(zip(*scanned, strict=True), axes, backwards, strict=True)
    return [*state, *(g.joined(parts[:: -1 if back else 1], axis) for parts, axis, back in outputs)]


def _layout(node: NodeView, side: str, count: int) -> list[list[int]]:
    """The axis of each scanned input or output, and whether it goes backwards."""
    return [node.attributes.get(f"scan_{side}_{what}", [0] * count) for what in ("axes", "directions")]


def _goes_on(node: NodeView, body: onnx.GraphProto) -> bool:
    """Whether the condition that the body gives is the one that it got, or a constant true."""
    value = Value(body.output[0].name, node.scope.body(node.proto, "body"))
    while (writer := value.writer) and writer.op_type == "Identity":
        value = writer.x
    return value.name == body.input[1].name or (value.is_constant and bool(value.array.all()))
