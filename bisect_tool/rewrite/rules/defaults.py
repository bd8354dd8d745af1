"""op(x) = op(x, every default written out), with axes counted from the front, or the other way round."""

from typing import Any

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.rule import NodeView, require, rewrite

PER_AXIS = {"strides": [1], "dilations": [1], "pads": [0, 0]}
WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "LpPool", "MaxPool")


@rewrite("spell-defaults", "its default settings are written out, and its axes counted from the front")
def spell_defaults(node: NodeView, g: Builder) -> list[str]:
    require(not any(each.HasField("g") for each in node.proto.attribute), "it has a body")
    given = node.attributes
    spelled: dict[str, Any] = node.defaults | _by_rank(node) | given
    rank = node.y.rank if node.op_type in ("OneHot", "Unsqueeze") else node.x.rank
    if spelled.get("axis", 0) < 0:
        spelled["axis"] += rank
    if node.op_type == "Slice" and node.opset >= 10:
        count = node.inputs[1].size(0)
        spelled |= {"axes": node.setting("axes", range(count)), "steps": node.setting("steps", [1] * count)}
    if axes := spelled.get("axes") or node.setting("axes"):
        spelled["axes"] = [axis % rank for axis in axes]
    changes = {key: value for key, value in spelled.items() if key not in given or given[key] != value}
    changes = {key: value for key, value in changes.items() if key in node.defaults or node.setting(key) != value}
    require(changes, "it leaves no default out")
    return g.again(node, **changes)


@rewrite("omit-defaults", "settings that only repeat their defaults are left out")
def omit_defaults(node: NodeView, g: Builder) -> list[str]:
    needless = [key for key, value in node.attributes.items() if key in node.defaults and node.defaults[key] == value]
    require(needless, "it repeats no default")
    return g.again(node, **dict.fromkeys(needless))


def _by_rank(node: NodeView) -> dict[str, Any]:
    """The defaults that a schema cannot state."""
    if node.op_type in WINDOWED:
        found = {name: each * (node.x.rank - 2) for name, each in PER_AXIS.items() if name in node.schema.attributes}
        if node.setting("auto_pad") != "NOTSET" or node.setting("output_shape"):
            del found["pads"]
        return found | {"kernel_shape": node.setting("kernel_shape") or list(node.inputs[1].shape[2:])}
    if node.op_type == "Transpose":
        return {"perm": list(reversed(range(node.x.rank)))}
    if node.op_type == "Squeeze" and not node.setting("axes"):
        return {"axes": [axis for axis, size in enumerate(node.x.shape) if size == 1]}
    if node.op_type.startswith("Reduce") and not (node.setting("axes") or node.setting("noop_with_empty_axes")):
        return {"axes": list(range(node.x.rank))}
    return {}
