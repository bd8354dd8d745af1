"""Cures that change a whole model at once, where a rewrite of one node cannot help. None means nothing to change."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx

from bisect_tool.graph.model import Node
from bisect_tool.graph.protos import all_nodes, default_opset
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.interface import with_computed_outputs, with_fixed_channels, with_float_ends, with_merged_axes
from bisect_tool.rewrite.passes.float32 import has_type, in_float32
from bisect_tool.rewrite.passes.floats import has_integers, in_floats
from bisect_tool.rewrite.passes.opset import in_opset
from bisect_tool.rewrite.passes.sizes import with_plain_sizes
from bisect_tool.rewrite.passes.tidy import everywhere, tidied
from bisect_tool.rewrite.rule import Declined
from bisect_tool.rewrite.rules import BY_NAME
from bisect_tool.rewrite.rules.low_rank import MOST_RANK
from bisect_tool.text import counted
from bisect_tool.thresholds import OLDER_OPSETS

Pass = Callable[[Variant], Variant | None]
LAST_OPSET_WITH_AXES = 17
SIZES_WORKED_OUT = Change("rewrite", "Its arithmetic on shapes is worked out, and its free dims stay free.")
TOO_NEW = re.compile(
    r"\b(?:opset|ir.version)\b.{0,80}(?:under development|support)|support.{0,80}\b(?:opset|ir.version)\b", re.I
)


def tidy(variant: Variant) -> Variant | None:
    done = tidied(variant.invariants, variant.invariants_of)
    change = Change("rewrite", "Constants are folded, and nodes that change nothing are left out.")
    return variant.rewritten(done.model, done.limits, change) if done.count else None


def with_sizes_worked_out(variant: Variant) -> Variant | None:
    if not variant.graph.has_dynamic_inputs:
        return None
    start = tidy(variant) or variant
    if variant.task.options.ships and (fixed := with_fixed_channels(start.graph, start.interface)):
        start = start.rewritten(fixed[0], {}).noting(interface=fixed[1])
    if not (done := with_plain_sizes(start.invariants)).count:
        return None
    return tidy(cured := start.rewritten(done.model, done.limits, SIZES_WORKED_OUT)) or cured


def at_nodes(variant: Variant, name: str, nodes: Sequence[Node] | None = None) -> Variant | None:
    """The rule at all of `nodes` that take it, by default at every node. It is never applied to what it made."""
    rule, origins = BY_NAME[name], variant.origins
    fitting = (node for node in (variant.graph.operators if nodes is None else nodes) if rule.matches(node.op_type))
    if not (chosen := [node for node in fitting if (name, node.op_type) not in origins[node.proto].applied]):
        return None
    done, kinds = everywhere(variant.invariants, rule, chosen), {node.op_type for node in chosen}
    applied = dict.fromkeys((origins[node.proto].label for node in chosen), frozenset((name, kind) for kind in kinds))
    which = f"{kinds.pop()} node" if len(kinds) == 1 and rule.operators else "node"
    change = Change("rewrite", f"{counted(done.count, which)}: {rule.summary}.")
    return variant.rewritten(done.model, done.limits, change, applied=applied) if done.count else None


def without_nan_guards(variant: Variant) -> Variant | None:
    dropped = at_nodes(variant, "drop-nan-guard")
    # Writing the Softmax out costs a few nodes, and limits no input.
    if dropped and dropped.limits != variant.limits and (written := at_nodes(variant, "guarded-softmax")):
        return written
    return at_nodes(dropped or variant, "guarded-softmax") or dropped


def erf_written_out(variant: Variant) -> Variant | None:
    """It ends the same fusion as `erf_apart`, and runs faster: a runtime's own Erf is seldom vectorised."""
    erfs = [node for node in variant.graph.operators if node.op_type == "Erf"]
    return None if variant.failure else at_nodes(variant, "formula", erfs)


def erf_apart(variant: Variant) -> Variant | None:
    return None if variant.failure else at_nodes(variant, "odd-erf")


def with_spare_batch(variant: Variant) -> Variant | None:
    """A node that takes axis 0 apart is right alone, and wrong once its model has made that axis the batch."""
    graph, scope = variant.graph, variant.invariants.scope()
    gathers = (node for node in graph.operators if node.op_type == "Gather" and not graph.is_static(node))
    sliced = at_nodes(variant, "gather-as-slices", [node for node in gathers if scope.type_of(node.reads[-1])[1] == ()])
    return at_nodes(sliced or variant, "spare-batch") or sliced


def is_high_rank(variant: Variant, node: Node) -> bool:
    values = variant.invariants.values
    return any(values[name].ndim > MOST_RANK for name in (*node.reads, *node.writes) if name in values)


def in_low_rank(variant: Variant) -> Variant | None:
    def count(each: Variant) -> int:
        return sum(is_high_rank(each, node) for node in each.graph.operators)

    if not (count(variant) and (cured := at_nodes(start := tidy(variant) or variant, "low-rank"))):
        return None
    return cured if count(cured := tidy(cured) or cured) < count(start) else None


def with_four_axes_throughout(variant: Variant) -> Variant | None:
    """run.py reshapes the inputs and outputs, so this is only for a folder."""
    if not (variant.task.options.ships and (found := with_merged_axes(variant.invariants, variant.interface))):
        return None
    change = Change("rewrite", "Inputs and outputs of over four axes are reshaped by run.py.")
    merged = variant.rewritten(found[0], {}, change).noting(interface=found[1])
    return in_low_rank(merged) or tidy(merged) or merged


def in_floats_alone(variant: Variant) -> Variant | None:
    def count(each: Variant) -> int:
        return sum(has_integers(each.invariants, node) for node in each.graph.operators)

    if not count(variant):
        return None
    start = with_sizes_worked_out(variant) or tidy(variant) or variant
    done = in_floats(start.invariants)
    cured = start.rewritten(done.model, done.limits, Change("rewrite", "Integers and booleans are computed as floats."))
    if plain := with_sizes_worked_out(cured):  # A lookup along a free dim counts positions, which are integers.
        done = in_floats(plain.invariants)
        cured = plain.rewritten(done.model, done.limits)
    if variant.task.options.ships and (ends := with_float_ends(cured.invariants, cured.interface)):
        cured = cured.rewritten(ends[0], {}).noting(interface=ends[1])
    return cured if count(cured) < count(start) else None


def written_out_in_floats(variant: Variant, name: str, nodes: Sequence[Node]) -> Variant | None:
    """A rule whose own nodes have integers, sizes or many axes, which only the passes over a whole model remove."""
    if not (written := at_nodes(variant, name, nodes)):
        return None
    cured = tidy(written) or written
    for change in (in_floats_alone, with_four_axes_throughout, in_low_rank, with_axes_as_attributes):
        cured = change(cured) or cured
    return None if cured is written else cured


def has_other_floats(variant: Variant, node: Node) -> bool:
    return has_type(variant.invariants, (*node.reads, *node.writes), np.float16, np.float64)


def in_float32_alone(variant: Variant) -> Variant | None:
    """run.py changes the types of the inputs and outputs, so this is only for a folder."""
    graph, invariants, interface = variant.graph, variant.invariants, variant.interface
    try:
        if not (variant.task.options.ships and (done := in_float32(invariants)).count):
            return None
    except Declined:
        return None
    floats = {name: name for name in graph.inputs if has_type(invariants, (name,), np.float16, np.float64)}
    had_float16 = has_type(invariants, (*graph.inputs, *graph.producer), np.float16)
    text = "It computes in float32 throughout, and run.py takes and gives the original's types."
    if had_float16:
        text += " It does not round or overflow as the original's float16 does, so fp16's limit is the default."
    interface = replace(interface, floats={**interface.floats, **floats})
    interface = replace(interface, replaces_float16=True) if had_float16 else interface
    cured = variant.rewritten(done.model, done.limits, Change("rewrite", text)).noting(interface=interface)
    with suppress(ReferenceFailure):
        return tidy(cured) or cured
    return None


def with_axes_as_attributes(variant: Variant) -> Variant | None:
    """From opset 18 on, a reduction takes its axes as an input, which some converters do not read."""
    kinds = {node.op_type for node in all_nodes(variant.graph.model) if node.op_type.startswith("Reduce")}
    with suppress(Declined):
        if kinds - {"ReduceSum"} and default_opset(variant.graph.model) > LAST_OPSET_WITH_AXES:
            text = f"It is saved in opset {LAST_OPSET_WITH_AXES}, in which a reduction's axes are an attribute."
            return variant.rewritten(in_opset(variant.graph.model, LAST_OPSET_WITH_AXES), {}, Change("rewrite", text))
    return None


def in_known_opset(variant: Variant) -> Variant | None:
    """If the converter's words blame the opset or the file format: the newest older one of which they do not."""

    def is_too_new(each: Variant) -> bool:
        failure = each.prober.baseline().failure
        return bool(failure and TOO_NEW.search(failure.words))

    own = default_opset(variant.graph.model)
    for opset in (each for each in OLDER_OPSETS if each <= own) if is_too_new(variant) else ():
        with suppress(Declined, ReferenceFailure):
            change = Change("rewrite", f"It is saved in opset {opset}.", "The converter does not know a newer file.")
            start = _without_operators_after(variant, opset)
            older = start.rewritten(in_opset(start.graph.model, opset), {}, change)
            if not is_too_new(older):
                return older
    return None


def _without_operators_after(variant: Variant, opset: int) -> Variant:
    """Nodes whose operator or attributes that opset lacks are written out in others."""

    def is_newer(node: Node) -> bool:
        if node.proto.domain or not onnx.defs.has(node.op_type, opset):
            return not node.proto.domain
        return any(
            each.name not in onnx.defs.get_schema(node.op_type, opset).attributes for each in node.proto.attribute
        )

    for name in ("omit-defaults", "formula", "function-body", "moves-as-gather"):
        if cured := at_nodes(variant, name, list(filter(is_newer, variant.graph.operators))):
            variant = tidy(cured) or cured
    return variant


def without_uncomputed_outputs(variant: Variant) -> Variant | None:
    if not (variant.task.options.ships and (found := with_computed_outputs(variant.invariants, variant.interface))):
        return None
    change = Change("rewrite", "Outputs that are inputs, constants or other outputs are left to run.py.")
    return variant.rewritten(found[0], {}, change).noting(interface=found[1])


PASSES: tuple[Pass, ...] = (
    erf_written_out,
    erf_apart,
    without_nan_guards,
    in_low_rank,
    in_floats_alone,
    with_spare_batch,
)
