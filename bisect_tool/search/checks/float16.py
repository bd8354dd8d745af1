"""What float16 would do to a model, simulated in the reference, for runs that cannot show it or take too long to."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bisect_tool.compare.judge import Judge
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors, cut
from bisect_tool.graph.work import work_of
from bisect_tool.reference.runtime import NOTHING, ReferenceFailure, load_reference, run_reference
from bisect_tool.search.checks.coverage import SoughtInput
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import substituted
from bisect_tool.targets.contract import Outcome
from bisect_tool.thresholds import LEAST_OUTPUT_SCALE, MOST_GROSS, MOST_SETTINGS, QUICK_TO_EMULATE

LARGEST = float(np.finfo(np.float16).max)


def first_overflow(prober: Prober) -> tuple[Culprit, Probe] | None:
    """The first node whose overflow changes the outputs, and those outputs. A mask that becomes -Inf changes none."""
    graph, expected, judge = prober.graph, prober.reference.outputs, Judge(Tolerance.of("fp16"))
    prober.journal.doing("Looking for values that float16 cannot hold")
    peaks = {name: peak for name in (*graph.inputs, *graph.producer, *graph.weights) if (peak := _peak(prober, name))}
    at_risk = (x for x in graph.operators if not (graph.is_static(x) or peaks.keys().isdisjoint((*x.reads, *x.writes))))
    spoilt = [(node, values) for node in at_risk if (values := _spoilt(prober, node))]

    def outputs_up_to(last: int) -> Tensors | None:
        """None if they are right."""
        offsets = {name: value for _, values in spoilt[: last + 1] for name, value in values.items()}
        outputs = substituted(prober, set(graph.operators), expected, NOTHING, offsets)
        return None if outputs is None or judge.worst(expected, outputs).agrees else {n: outputs[n] for n in expected}

    if not (spoilt and (outputs := outputs_up_to(len(spoilt)))):
        return None
    node, values = spoilt[bisect_left(range(len(spoilt) - 1), True, key=lambda at: outputs_up_to(at) is not None)]
    peak = max(peaks.get(name, 0) for name in (*node.reads, *node.writes))
    culprit = Culprit(prober, (node,), seen={name: prober.values[name] + x for name, x in values.items()}).add(
        Fact.WOULD_OVERFLOW_FLOAT16, value=peak
    )
    return culprit, replace(prober.baseline(), result=Outcome(outputs), tolerance=judge.tolerance)


def _peak(prober: Prober, name: str) -> float:
    """Its largest finite magnitude, if float16 cannot hold that. Large weights are narrowed in the real run too."""
    weight = prober.graph.initializers.get(name)
    is_small_weight = weight is not None and math.prod(weight.dims) <= MOST_SETTINGS
    value = prober.reference.weight(name) if is_small_weight else prober.values.get(name)
    if (
        value is None
        or value.dtype != np.float32
        or -LARGEST <= value.min(initial=0) <= value.max(initial=0) <= LARGEST
    ):
        return 0
    return peak if (peak := float(np.abs(value[np.isfinite(value)]).max(initial=0))) > LARGEST else 0


def _spoilt(prober: Prober, node: Node) -> dict[str, np.ndarray]:
    """What float16 adds to its outputs, but for mere rounding, which could flip a tie."""
    from bisect_tool.targets.quantise.float16 import rounded

    values, spoilt = prober.values, dict[str, np.ndarray]()
    part = cut(prober.graph, [node], [name for name in node.writes if name in values], values)
    with suppress(ReferenceFailure), np.errstate(all="ignore"):
        for name, narrow in run_reference(rounded(part.model), part.feeds, prober.graph.data_folder).items():
            if (exact := values[name]).shape == narrow.shape and exact.dtype == np.float32:
                lost = np.isfinite(exact) & ~np.isclose(narrow, exact, MOST_GROSS, LEAST_OUTPUT_SCALE)
                spoilt |= {name: np.where(lost, narrow - exact, np.float32(0))} if lost.any() else {}
    return spoilt


def is_slow_to_emulate(prober: Prober) -> bool:
    is_emulated = prober.target.processor and prober.target.processor.emulated and not prober.target.on_host
    return bool(is_emulated) and work_of(prober.graph, prober.values) > QUICK_TO_EMULATE


def most_at_risk(prober: Prober, inputs: Sequence[SoughtInput]) -> SoughtInput | None:
    """The one whose outputs move furthest when every value is rounded to float16."""
    from bisect_tool.targets.quantise.float16 import rounded

    judge = Judge(Tolerance.of("fp16"), skips_nan=True)
    with suppress(ReferenceFailure):
        session = load_reference(rounded(prober.graph.model), prober.graph.data_folder)
        return max(inputs, key=lambda each: judge.worst(each.expected, session(each.load())).excess, default=None)
    return next(iter(inputs), None)
