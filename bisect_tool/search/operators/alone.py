"""A node as a small model of its own, with the constants and the free dims that it has in its graph."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx

from bisect_tool.graph.model import Node
from bisect_tool.graph.protos import declare
from bisect_tool.graph.slicing import DATA_DEPENDENT_OPS, Slice, Tensors, assemble, boundary_of
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.search.operators.roles import SCATTERING, Role, bound_of, role_of
from bisect_tool.search.operators.sites import Body, FreeSize, Site
from bisect_tool.thresholds import MOST_ALONE_WEIGHTS, MOST_UNCROPPED, PACKING

# What their settings mean depends on the sizes of the axes that they change.
SIZED = "CenterCropPad Col2Im DFT Expand MaxUnpool Reshape Resize STFT Slice Split TopK Upsample"
# Their inputs point into each other.
NEVER_CROPPED = SCATTERING | {"MaxRoiPool", "RoiAlign"}


@dataclass(frozen=True, eq=False)
class Alone:
    """`site`'s node, perhaps with neighbours, on tensors that are cut short."""

    site: Site
    nodes: tuple[Node, ...]
    part: Slice
    """Its feeds are the sample's values, or ones where those are empty."""
    constants: Tensors
    free: dict[str, tuple[FreeSize | None, ...]]
    """For each input, by axis."""
    ranges: Limits
    is_own: bool
    """Whether the feeds are the sample's."""
    is_inner: bool = False
    """Whether its outputs are judged as inner tensors are, which may have further axes of size 1."""

    @property
    def node(self) -> Node:
        return self.site.node

    @property
    def has_body(self) -> bool:
        return self.site.body.graph.has_body(self.node)

    def readers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.reads]

    def role(self, name: str) -> Role:
        """What follows from shapes alone keeps its value, as a setting does."""
        roles = (role_of(node, name) for node in self.readers(name))
        role = next((each for each in roles if each is not Role.DATA), Role.DATA)
        return Role.SETTING if role is Role.DATA and name in self.site.body.graph.static else role


def alone_of(site: Site, ranges: Limits, neighbours: Sequence[Node] = ()) -> Alone | None:
    """None if it is too large, or if the reference refuses it."""
    body, nodes = site.body, tuple(sorted([site.node, *neighbours]))
    reads, static = boundary_of(nodes), body.graph.static
    settings = {name for node in nodes for name in node.reads if role_of(node, name) is Role.SETTING}
    constants = [name for name in reads if body.is_constant(name) or (name in static and name in settings)]
    # Settings that are computed from shapes hold only at the sample's sizes.
    is_frozen = any(not body.is_constant(name) and body.value(name).dtype.kind != "f" for name in constants)
    free = {name: _free(body, name, is_frozen) for name in reads if name not in constants}
    own = {name: body.value(name) for name in reads}
    filled = {name: _not_empty(value, free.get(name, ())) for name, value in own.items()}
    is_own = all(filled[name] is own[name] for name in reads)
    outputs = list(dict.fromkeys([*site.outputs, *body.graph.sinks(nodes)]))
    for sizes in _croppings(body, nodes, constants) if free else ():
        values = {
            name: value[tuple(slice(sizes.get(n, n)) for n in value.shape) or ...] for name, value in filled.items()
        }
        if sum(values[name].size for name in constants) > MOST_ALONE_WEIGHTS:
            return None
        values = {name: np.array(value, order="C") for name, value in with_legal_indices(nodes, values).items()}
        model = assemble(body.graph, [node.proto for node in nodes], ())
        model.graph.initializer.extend(onnx.numpy_helper.from_array(values[name], name) for name in constants)
        names: dict[FreeSize, str] = {}
        feeds = {name: values[name] for name in free}
        model.graph.input.extend(_declared(name, value, free[name], names) for name, value in feeds.items())
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        with suppress(ReferenceFailure, KeyError):
            results = run_reference(model, feeds, body.graph.data_folder)
            for output in model.graph.output:
                result = results[output.name]
                declared = _declared(output.name, result, _free(body, output.name, is_frozen), names)
                is_open = any(node.op_type in DATA_DEPENDENT_OPS for node in nodes) and not _is_free(declared)
                output.CopyFrom(declare(output.name, result, [None] * result.ndim) if is_open else declared)
            if not sizes or all(results[name].size or not math.prod(body.shape(name)) for name in outputs):
                kept = {name: _within_bound(nodes, name, ranges[name], values) for name in free}
                return Alone(site, nodes, Slice(model, feeds), {n: values[n] for n in constants}, free, kept, is_own)
    return None


def with_legal_indices(nodes: Sequence[Node], values: Tensors) -> dict[str, np.ndarray]:
    """Indices and lengths that fit tensors of these sizes."""
    fitted = dict(values)
    for node in (each for each in nodes if each.op_type != "OneHot" and values.keys() >= set(each.reads)):
        for name in node.reads:
            if (role := role_of(node, name)) in (Role.INDEX, Role.LENGTH):
                value, bound = values[name], np.maximum(bound_of(node, values), 1)
                inside = np.where(value < 0, value % bound - bound, value % bound)
                fitted[name] = np.asarray(inside if role is Role.INDEX else np.minimum(value, bound), value.dtype)
    return fitted


def _within_bound(nodes: Sequence[Node], name: str, allowed: Range, values: Tensors) -> Range:
    """The range of an index, in a table that may have been cut short."""
    for node in nodes:
        is_index = name in node.reads and role_of(node, name) is Role.INDEX and node.op_type != "OneHot"
        if is_index and values.keys() >= set(node.reads):
            bound = int(bound_of(node, values).max())
            is_inside = -bound <= allowed.low and allowed.high < bound
            return allowed if is_inside else replace(allowed, low=max(min(allowed.low, 0), -bound), high=bound - 1)
    return allowed


def _free(body: Body, name: str, is_frozen: bool) -> tuple[FreeSize | None, ...]:
    return tuple(None if is_frozen or isinstance(dim, int) else dim for dim in body.dims(name))


def _is_free(value: onnx.ValueInfoProto) -> bool:
    return any(dim.dim_param for dim in value.type.tensor_type.shape.dim)


def _declared(
    name: str, value: np.ndarray, free: Sequence[FreeSize | None], names: dict[FreeSize, str]
) -> onnx.ValueInfoProto:
    pairs = zip(free, value.shape, strict=False)
    return declare(name, value, [names.setdefault(dim, f"free_{len(names)}") if dim else size for dim, size in pairs])


def _not_empty(value: np.ndarray, free: Sequence[FreeSize | None]) -> np.ndarray:
    """A blank picture leaves no boxes, and nothing can be learnt from none."""
    if value.size or not any(free):
        return value
    shape = [3 if dim and not size else size for dim, size in zip(free, value.shape, strict=True)]
    return np.full(shape, value.dtype.kind == "f", value.dtype)


def _croppings(body: Body, nodes: Sequence[Node], constants: Sequence[str]) -> Iterator[dict[int, int]]:
    """Shorter sizes for the long ones, boldest first. Equal sizes stay equal, and unequal ones unequal."""
    sizes = {size for name in boundary_of(nodes) for size in body.shape(name)}
    kept, period = {size for size in sizes if size <= MOST_UNCROPPED}, PACKING
    for node in nodes:
        if node.op_type in NEVER_CROPPED or body.graph.has_body(node):
            kept |= sizes
        kept.update(size for attribute in node.proto.attribute for size in (attribute.i, *attribute.ints))
        period = math.lcm(period, *node.attribute("strides", []))
        fixed = [name for name in node.reads if name in body.graph.static and role_of(node, name) is not Role.DATA]
        if node.op_type in SIZED.split() or any(role_of(node, name) is Role.INDEX for name in fixed):
            kept |= set(body.shape(node.reads[0])).difference(body.shape(body.graph.used_outputs(node)[0]))
            kept.update(int(size) for name in fixed for size in body.value(name).flat[:MOST_UNCROPPED] if size > 0)
    for keep in (kept, kept | {size for name in constants for size in body.shape(name)}):
        shorter: dict[int, int] = {}
        for size in sorted(sizes - keep):
            candidates = range(size % period + period, size, period)
            shorter[size] = next((n for n in candidates if n not in sizes and n not in shorter.values()), size)
        if shorter:
            yield shorter
    yield {}
