"""Cures for a model that a target gets wrong only because its dims are free."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations

from bisect_tool.graph.model import SHAPE_OPS, Graph, Node
from bisect_tool.inputs.sizes import Resizer
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.passes import (
    SIZES_WORKED_OUT,
    Pass,
    at_nodes,
    in_floats_alone,
    in_low_rank,
    with_axes_as_attributes,
    with_sizes_worked_out,
)
from bisect_tool.repair.result import Change
from bisect_tool.repair.task import Task
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.passes.positions import with_position_tables
from bisect_tool.rewrite.passes.ranks import with_full_ranks
from bisect_tool.rewrite.sizes.bounds import Axis
from bisect_tool.search.checks.check import Stage
from bisect_tool.targets.backends.base import Shapes


def made_plain(variant: Variant) -> Variant | None:
    """For a model that is wrong as it is. Most of these changes get no trial: other faults hide that they help."""
    shapes = variant.target.shapes
    if shapes is Shapes.FOLLOWED or not variant.task.has_free_lengths or not variant.wrong:
        return None
    cured, more = variant, (in_floats_alone, in_low_rank, within_capacity, in_full_ranks, with_axes_as_attributes)
    for change in (with_sizes_worked_out, *(more if shapes is Shapes.NO_TENSORS else ())):
        with suppress(ReferenceFailure):
            cured = change(cured) or cured
    # onnx2tf makes a product of a Where with free dims, which is NaN for an Inf.
    for change in (in_floats_alone, with_reshapes_apart) if shapes is Shapes.OFTEN_FIXED else ():
        with suppress(ReferenceFailure):
            if cured.wrong and (new := change(cured)) and new.is_closer_than(cured):
                cured = new
    for switch in variant.target.switches if variant.task.options.ships else ():
        if switch.for_free_dims and switch.option not in cured.target.options and cured.wrong:
            cured = cured.with_setting(switch.option, switch.values[0], switch.meaning)
    return None if cured is variant else cured


def computes_with_its_batch(variant: Variant) -> bool:
    """Whether it is wrong, and still reads sizes once made plain, on a target that keeps the batch outside of them."""
    reads_sizes = not SHAPE_OPS.isdisjoint(node.op_type for node in variant.graph.nodes)
    is_suspect = variant.target.shapes is Shapes.NO_TENSORS and reads_sizes and _can_fix_batch(variant.task)
    return is_suspect and variant.wrong is not None


def has_needless_batch(variant: Variant) -> bool:
    """Whether a free batch, which phones seldom need, may be all that the target cannot follow."""
    return variant.target.shapes is not Shapes.FOLLOWED and _can_fix_batch(variant.task)


def _can_fix_batch(task: Task) -> bool:
    """And still leave a dim free."""
    batches = Resizer(task.graph, task.extremes[0]).batches
    return task.has_free_lengths and any(len(set(task.sizes_along(dim.axes[0]))) == 1 for dim in batches)


def in_full_ranks(variant: Variant) -> Variant | None:
    done = with_full_ranks(variant.invariants)
    change = Change("rewrite", "Masks and positions are computed at the rank of what they are added to.")
    return variant.rewritten(done.model, done.limits, change) if done.count else None


def within_capacity(variant: Variant) -> Variant | None:
    """run.py enforces the capacity, so this is only for a folder."""
    if not (variant.task.options.ships and variant.graph.has_dynamic_inputs):
        return None

    def users(axis: Axis) -> Axis:
        return variant.interface.floats.get(axis[0], axis[0]), axis[1]

    done, most = with_position_tables(variant.invariants, lambda axis: variant.task.capacity_of(users(axis)))
    if not done.count:
        return None
    text = "Positions along its free dims come from a table, so those have a capacity, which --capacity sets."
    most = {users(axis): size for axis, size in most.items()} | {**variant.interface.most}
    cured = variant.rewritten(done.model, done.limits, Change("rewrite", text))
    return cured.noting(interface=replace(variant.interface, most=most))


def with_reshapes_apart(variant: Variant) -> Variant | None:
    """onnx2tf takes a free dim for 1, merges a Reshape with the Transposes around it, and so fixes that dim."""
    scope, reshapes = variant.invariants.scope(), _before(variant.graph, "Reshape", "Transpose")
    return at_nodes(variant, "barrier-max", [x for x in reshapes if None in (scope.type_of(x.writes[0])[1] or ())])


def with_attention_apart(variant: Variant) -> Variant | None:
    """pnnx fuses attention into one layer, and then cannot always convert that."""
    return at_nodes(variant, "barrier-max", _before(variant.graph, "Softmax", "MatMul"))


def _before(graph: Graph, first: str, second: str) -> list[Node]:
    nodes = (node for node in graph.operators if node.op_type == first and not graph.is_static(node))
    return [node for node in nodes if any(each.op_type == second for each in graph.consumers_of(node))]


CURES: tuple[Pass, ...] = (with_attention_apart, with_reshapes_apart, within_capacity)


def free_dim_cures(variant: Variant) -> Iterator[Variant | None]:
    """Alone and then together, since one failure hides another."""
    wrong = variant.wrong
    if not (
        variant.graph.has_dynamic_inputs and wrong and (wrong.stage is Stage.FIRST_SAMPLE or wrong.prober.converted_at)
    ):
        return
    may_be_sizes = variant.failure or wrong.prober.converted_at or variant.target.shapes is not Shapes.FOLLOWED
    if may_be_sizes and all(each.text != SIZES_WORKED_OUT.text for each in variant.changes):
        yield with_sizes_worked_out(variant)

    @cache
    def after(*cures: Pass) -> Variant | None:
        before = after(*cures[:-1]) if cures[1:] else variant
        return before and cures[-1](before)

    for count in () if variant.target.shapes is Shapes.FOLLOWED else range(1, len(CURES) + 1):
        yield from (after(*cures) for cures in combinations(CURES, count))
