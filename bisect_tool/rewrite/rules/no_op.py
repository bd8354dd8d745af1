"""op(x) = x, for a node that changes nothing: x + 0, x 1, max(x, -inf), a Cast to its own type, a Pad of no width."""

import numpy as np

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import Declined, NodeView, Value, rewrite

NEUTRAL = {"Add": 0, "And": True, "Div": 1, "Max": -np.inf, "Min": np.inf, "Mul": 1, "Or": False, "Pow": 1, "Sub": 0}
ONE_SIDED = ("Div", "Pow", "Sub")
# These change nothing if they leave the shape as it is.
RESHAPING = ("Expand", "Flatten", "Reshape", "Squeeze")
OPERATORS = " ".join(
    [
        *NEUTRAL,
        *RESHAPING,
        "Cast CastLike Concat Dropout Identity Mean OptionalGetElement Pad Slice Sum Tile Transpose Where",
    ]
)


@rewrite("drop-no-op", "it changes nothing, and is left out", OPERATORS)
def drop_no_op(node: NodeView, g: Builder) -> Value:
    if source := _source(node):
        return source
    raise Declined("it changes its input")


def _source(node: NodeView) -> Value | None:
    kind, x = node.op_type, node.x
    if kind in NEUTRAL and len(node.inputs) == 2:
        for kept, other in [node.inputs] if kind in ONE_SIDED else [node.inputs, node.inputs[::-1]]:
            if other.is_constant and (other.array == NEUTRAL[kind]).all() and _spans(kept, other):
                return kept
        return None
    if kind == "Where":
        taken = node.inputs[1 if x.array.all() else 2]
        return taken if x.array.all() == x.array.any() and all(_spans(taken, each) for each in node.inputs) else None
    return x if _keeps_input(node) else None


def _keeps_input(node: NodeView) -> bool:
    kind, x = node.op_type, node.x
    if kind in ("Cast", "CastLike"):
        return x.dtype == node.y.dtype
    if kind == "OptionalGetElement":
        return x.sizes == node.y.sizes  # Only a plain tensor has sizes.
    if kind == "Dropout":
        return not node.setting("training_mode")
    if kind == "Pad":
        return not any(node.setting("pads", [1]))
    if kind == "Tile":
        return set(node.setting("repeats")) == {1}
    if kind == "Transpose":
        return node.setting("perm") == list(range(x.rank))
    if kind == "Slice":
        return x.shape == node.y.shape and min(node.setting("steps", [1])) > 0
    return x.shape == node.y.shape if kind in RESHAPING else len(node.inputs) == 1


def _spans(kept: Value, other: Value) -> bool:
    """Whether broadcasting with `other` leaves the shape of `kept` as it is."""
    pairs = zip(reversed(kept.sizes), reversed(other.sizes), strict=False)
    return other.rank <= kept.rank and all(theirs == 1 or (theirs and theirs == ours) for ours, theirs in pairs)
