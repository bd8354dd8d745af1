"""What a finding about quantisation noise says. Each line of advice rests on something that was measured."""

import shlex
from collections.abc import Iterator

from bisect_tool.inputs.sizes import free_dims, size_text
from bisect_tool.inputs.specs import input_specs
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.targets.backends.base import WEIGHTS_ALONE
from bisect_tool.targets.converter import Converter
from bisect_tool.text import percent, printable, quoted
from bisect_tool.thresholds import MUCH_CLIPPED, NODES_NAMED


def at_size(culprit: Culprit) -> str:
    """For a model that takes several."""
    feeds, specs = culprit.prober.reference.feeds, input_specs(culprit.prober.graph)
    return f" at the size {size_text(feeds, specs)}" if free_dims(feeds, specs) else ""


def int8_advice(culprit: Culprit) -> Iterator[str]:
    found, target = culprit.quantisation, culprit.prober.target
    ours = target if isinstance(target, Converter) and target.calibration else None
    if found and found.keep_float:
        gain = "" if found.restores else ", which only lessens the error"
        other = ours and not found.measured and ours.backend.other_quantiser
        flags = [part for label in found.keep_float for part in ("--keep-float", label)]
        flags += ["--option", f"quantiser={other.name}"] if other else []
        if found.measured or other:
            yield f"Keep nodes in float{gain}, and check all samples with: {printable(shlex.join(flags))}"
        else:
            yield f"Quantise it again with the nodes listed under the noise left in float{gain}."
    if clipped := next((x for x in (found.nodes[:NODES_NAMED] if found else ()) if x.clipped >= MUCH_CLIPPED), None):
        is_narrowed = ours and ours.calibration and ours.calibration.method != "minmax"
        methods = ours.backend.calibrations_for(ours.options) if ours else ()
        if not is_narrowed or "minmax" in methods:
            cure = "Try --calibration minmax" if is_narrowed else "Calibrate on more samples like this one"
            yield f"{cure}: {quoted(clipped.node)} has {percent(clipped.clipped)} of its values clipped."
    if ours and ours.calibration and not (found and found.restores):
        is_open = WEIGHTS_ALONE in ours.backend.calibrations and not ours.calibration.is_of_weights_alone
        yield f"Try {'--calibration none, which quantises only the weights' if is_open else '--precision fp16'}."
    yield "`bisect-model evaluate` shows whether the error changes the model's answers."
