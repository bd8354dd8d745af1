"""Cures that change no node, and keep the model from the inputs that the target gets wrong."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.inputs.sizes import Resizer, shapes_of
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import fault_text
from bisect_tool.search.checks.check import Stage
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.text import listed, quoted
from bisect_tool.thresholds import LARGEST_EDGE

ORDINARY = Range(-LARGEST_EDGE, LARGEST_EDGE)


def limited(old: Variant, faults: Sequence[OperatorFault], is_last_resort: bool = True) -> Variant | None:
    """With limits on its inputs that keep these operators from the values that they get wrong.

    While a rewrite may yet cure them, no limit is put on ordinary floats.
    """
    limits, ruled_out = old.invariants.limits, list[OperatorFault]()
    for fault in faults:
        if fault.needs and (tighter := old.invariants.limits_for(fault.needs, limits)):
            ordinary = (each & ORDINARY <= tighter[name] for name, each in limits.items() if each.fractions)
            if is_last_resort or all(ordinary):
                limits, ruled_out = tighter, [*ruled_out, fault]
    return _within(old, limits, fault_text(old, ruled_out)) if ruled_out else None


def without_its_values(old: Variant) -> Variant | None:
    """With limits that rule out the made-up input which it gets wrong, in each way that it is unlike the samples."""
    if not (old.wrong and old.wrong.stage is Stage.SOUGHT_INPUTS and old.task.options.ships):
        return None
    limits, is_resized = {}, shapes_of(old.wrong.feeds) != shapes_of(old.prober.reference.feeds)
    for name, own in (old.invariants.must_accept or {}).items():
        seen = Range.of(old.wrong.feeds[name])
        low = 0 if seen.low < 0 <= own.low else own.low if seen.low < own.low else Range.low
        high = own.high if seen.high > own.high else Range.high
        flags = {
            flag: getattr(own, flag) or not getattr(seen, flag) for flag in ("nan", "minus_inf", "plus_inf", "empty")
        }
        # A bound on lengths or positions would only keep the checks from a size that run.py still takes.
        limits[name] = Range(empty=flags["empty"]) if is_resized else replace(Range(low, high), **flags)
    return _within(old, limits, f"On an input {old.wrong.sample}, {what_is_wrong(old.wrong.baseline)}.")


def with_least_sizes(old: Variant) -> Variant | None:
    """The sizes of the small made-up input that it gets wrong, doubled until it is right. A decoder needs them all."""
    task, wrong = old.task, old.wrong
    if not (wrong and wrong.stage is Stage.SOUGHT_INPUTS and task.options.fixes_dims):
        return None
    resizer, sizes, most = Resizer(task.graph, task.extremes[0]), {}, {}
    shapes = {old.interface.floats.get(name, name): value.shape for name, value in wrong.feeds.items()}
    for dim in () if resizer.caches else resizer.lengths:
        name, axis = dim.axes[0]
        most[dim] = min(each.load()[name].shape[axis] for each in task.samples)
        if name in shapes and 0 < shapes[name][axis] < most[dim]:
            sizes[dim] = shapes[name][axis]
    while any(size < most[dim] for dim, size in sizes.items()):
        sizes = {dim: min(2 * size, most[dim]) for dim, size in sizes.items()}
        with suppress(ReferenceFailure):
            prober = wrong.prober.on_sample(old.feeds(resizer.at(sizes)))
            if replace(wrong, baseline=prober.baseline(work_ahead=False)).agrees:
                least = {**old.interface.least, **{axis: size for dim, size in sizes.items() for axis in dim.axes}}
                reason = f"At them, {what_is_wrong(wrong.baseline)}."
                change = Change("limit", "The smallest sizes are ruled out.", reason)
                return old.noting(change, interface=replace(old.interface, least=least))
    return None


def _within(old: Variant, own: Limits, reason: str) -> Variant | None:
    limits = old.interface.tightened(old.limits, own)
    names = listed(quoted(name) for name, allowed in limits.items() if allowed != old.limits.get(name))
    return old.noting(Change("limit", f"The values of {names} are limited.", reason), limits=limits) if names else None
