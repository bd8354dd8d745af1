"""What a `Conversion` says of a run, of its cures, and of what its checks covered."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from bisect_tool.compare.judge import LARGEST_ERROR, worst_of
from bisect_tool.convert.cost import with_costs
from bisect_tool.convert.result import Accuracy, Conversion
from bisect_tool.convert.ship_check import Passed, drawn_outputs, judge_of
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import limit_lines
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.checks.float16 import is_slow_to_emulate
from bisect_tool.text import listed, quoted
from bisect_tool.thresholds import HARDLY_SMALLER

UNLIKE_THE_SAMPLES = "Inputs unlike the samples."
CLIPPED = " Values beyond the calibrated ranges are clipped, with no error."
SUMS_OVERFLOW = (
    "Other x86 CPUs. On those without VNNI, sums of int8 products can overflow: "
    "for them, convert with --option weight_bits=7."
)
FLOAT16_EDGES = (
    "Float16 on inputs unlike those that were tried, which can still overflow or round further. "
    "Operators ran at their edges in float32."
)
SLOW_EMULATOR = (
    "The emulated CPU on most inputs, since the model is large. It ran each operator, the first sample, and in float16 "
    "the input most at risk. The others ran on the machine that converted it."
)
NO_GAIN = "The files are hardly smaller than in float32, or larger: the model has few weights that can be narrowed."


def begun(run: OpenRun) -> Conversion:
    """Starts the target."""
    assert run.target and run.converter
    exact = run.judge(np.ones(1, np.float32), np.ones(1, np.float32))
    random = ["The inputs were random numbers. A real --input is a better test."] if run.source.generated else []
    return Conversion(
        run.spec.model.name,
        f"{run.converter.backend.name} {run.converter.version}",
        run.precision,
        exact.limit,
        Path(),
        packages=run.converter.packages,
        obstacle="It has not finished, or was stopped.",
        notes=(*random, *run.source.notes, *filter(None, [run.labelled.note if run.labelled else ""])),
        measure="the largest difference over its output's scale" if exact.measure == LARGEST_ERROR else exact.measure,
    )


def declined(run: OpenRun, why: str) -> Conversion:
    """For a run whose target need not start."""
    name = run.launched.choice.backend.name
    return Conversion(run.spec.model.name, name, run.precision, run.tolerance.relative, Path(), obstacle=why)


def with_changes(result: Conversion, variant: Variant) -> Conversion:
    return replace(result, changes=variant.changes, cuts=tuple(filter(None, [variant.task.cut])))


def shipped(result: Conversion, variant: Variant, passed: Passed) -> Conversion:
    result = replace(
        result,
        obstacle="",
        package=passed.package,
        checks=passed.comparisons,
        ties=passed.ties,
        limits=limit_lines(variant),
        notes=(*result.notes, *variant.prober.baseline().outcome.notes),
        top_1=passed.top_1,
        processor=str(variant.target.processor),
        float16_arithmetic=variant.target.computes_in_float16
        or (result.precision == "fp16" and variant.task.run.launched.choice.backend.always_float16),
    )
    result = with_costs(result, variant)
    if result.before and result.after and result.after.size > result.before.size * HARDLY_SMALLER:
        result = replace(result, notes=(*result.notes, NO_GAIN))
    return _with_accuracy(result, variant, passed.accuracy) if passed.accuracy else _with_coverage(result, variant)


def _with_accuracy(result: Conversion, variant: Variant, accuracy: Accuracy) -> Conversion:
    worst = worst_of(each.judgement for each in accuracy.measured)
    steps = ["Error that adds up over the steps of --feed."] if variant.task.run.spec.feed else []
    cpus = [SUMS_OVERFLOW] if accuracy.clips and variant.target.options.get("weight_bits") == "8" else []
    return replace(
        result,
        accuracy=accuracy,
        tolerance=worst.limit,
        measure=f"the {worst.measure}",
        covered=variant.sought.covered,
        uncovered=(UNLIKE_THE_SAMPLES + CLIPPED * accuracy.clips, *variant.sought.uncovered, *steps, *cpus),
    )


def _with_coverage(result: Conversion, variant: Variant) -> Conversion:
    operators, asked = variant.task.operators, (variant.exact_prober, variant.invariants)
    unchecked = defaultdict[str, dict[str, None]](dict)
    for node, why in operators.unchecked(*asked).items():
        unchecked[why][quoted(variant.origins[node.proto].label)] = None
    uncovered = [f"The edges of {listed(labels, 3)}: {why}." for why, labels in unchecked.items()]
    if drawn := listed(map(quoted, sorted(drawn_outputs(variant.graph)))):
        uncovered.append(
            f"The random numbers behind {drawn}: the error is that of a conversion with fixed draws, "
            "and in the shipped files the values were only seen to be finite."
        )
    uncovered += [FLOAT16_EDGES] * variant.target.computes_in_float16
    uncovered += [SLOW_EMULATOR] * is_slow_to_emulate(variant.prober)
    checked = variant.diagnosis.checks.coverage
    steps = [f"{checked.steps} steps on its own state"] if checked.steps > 1 else []
    return replace(
        result,
        state={output: variant.interface.floats.get(name, name) for output, name in checked.state.items() if steps},
        tolerance=judge_of(variant)(np.ones(1, np.float32), np.ones(1, np.float32)).limit,
        covered=(*variant.sought.covered, *steps, operators.summary(*asked)),
        uncovered=(*variant.sought.uncovered, *uncovered),
    )
