"""Cures for float16 arithmetic that no rewrite makes right: some layers in float32, or else all."""

from dataclasses import replace

from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.wording import what_is_wrong


def with_float32_layers(old: Variant) -> Variant | None:
    """With the fewest kinds of layer that make the failing check right, where the runtime can keep those apart."""
    target, wrong = old.target, old.wrong
    switch = next((each for each in target.switches if each.for_float16 and each.values[1:]), None)
    if not (switch and wrong and old.task.options.ships):
        return None
    kept = [each for each in target.options.get(switch.option, "").split(",") if each]

    def cures(layers: list[str]) -> bool:
        options = {**target.options, switch.option: ",".join([*kept, *layers])}
        return replace(wrong, baseline=wrong.prober.on(target.changed(options=options)).baseline(False)).agrees

    if not ((others := [each for each in switch.values if each not in kept]) and cures(others)):
        return None
    earlier = tuple(each for each in old.changes if each.option != switch.option)
    fewest = ",".join([*kept, *minimise(others, cures)])
    return old.noting(changes=earlier).with_setting(switch.option, fewest, switch.meaning)


def in_float32_arithmetic(old: Variant) -> Variant | None:
    if not (old.wrong and old.target.computes_in_float16 and old.task.options.ships):
        return None
    reason = f"With it, {what_is_wrong(old.wrong.baseline)}, and nothing else cured that."
    change = Change("setting", "Float16 arithmetic is off, and only the weights are in float16.", reason)
    return old.with_target(change, options={**old.target.options, **old.target.float32_arithmetic})
