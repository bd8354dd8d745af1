"""A model called step after step, each side on the state that it made itself, until the two part."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bisect_tool.compare.judge import Judge
from bisect_tool.errors import UsageError
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.feedback import has_growing_state, next_feeds, with_one_token
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.checks.check import Check, Stage
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.loop import SearchLoop
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Answer
from bisect_tool.spec import RunSpec
from bisect_tool.text import counted
from bisect_tool.thresholds import DEFAULT_STEPS


def first_parting(
    first: Check, samples: Sequence[Sample], spec: RunSpec, record: Callable[[Check], None], is_guessed: bool = False
) -> tuple[int, Check | None]:
    """How many steps were run, and the check of the last if the sides part there. Each step takes the next sample.

    Where the pairing `is_guessed`, a decoder gets one token a step, and the steps end where the reference refuses one.
    """
    journal, steps = first.prober.journal, spec.steps or (len(samples) if len(samples) > 1 else DEFAULT_STEPS)
    before, own_feeds, specs = first, first.baseline.feeds, input_specs(first.prober.graph)
    decodes = is_guessed and has_growing_state(first.prober.graph)

    def after(previous: Tensors, data: Tensors | None, outputs: Tensors) -> Tensors:
        feeds = next_feeds(previous, data, outputs, spec.feed)
        return with_one_token(feeds, specs, spec.feed.values()) if decodes else feeds

    for step in range(2, steps + 1):
        journal.doing(f"Step {step:,} of {steps:,}")
        sample = samples[(step - 1) % len(samples)]
        data = sample.load() if len(samples) > 1 else None
        ours = first.prober.on_sample(after(before.baseline.feeds, data, before.baseline.expected))
        own_feeds = after(own_feeds, data, before.baseline.actual)
        theirs = first.prober.on_sample(own_feeds)
        try:
            probe = ours.whole_model_on(own_feeds)
        except ReferenceFailure as failure:
            if is_guessed:
                return step - 1, None
            hint = "Give each step's other inputs as a folder of samples."
            raise UsageError(f"With --feed, the inputs of step {step} do not fit. {failure}\n{hint}") from None
        before = Check(ours, probe, first.judge, f"{sample.name}, at step {step}", stage=Stage.STEPS)
        record(before)
        if not before.agrees:
            journal.record("baseline", f"each side on its own state: they part at step {step:,}", Answer.BAD)
            return step, _located(before, theirs, step, spec)
    journal.record("baseline", f"each side on its own state, for {counted(steps, 'step')}", Answer.GOOD)
    return steps, None


def _located(parted: Check, on_own_state: Prober, step: int, spec: RunSpec) -> Check:
    """The one call that goes wrong by itself; or else the small error of each call, which the state adds up."""
    for prober in (parted.prober, on_own_state):
        single = replace(
            parted, prober=prober, baseline=prober.baseline(), context=[Evidence(Fact.PARTS_AT_STEP, count=step)]
        )
        if not single.agrees:
            return single
    prober, error = parted.prober, parted.prober.baseline().error
    adds_up = Evidence(Fact.STATE_ADDS_UP, count=step, value=error)
    if error > prober.rounding:
        prober.tolerance = prober.tolerance.at(error / 2)
        single = Check(prober, prober.baseline(), Judge(prober.tolerance), parted.sample, [adds_up])
        single.explain(spec)
        if single.culprits[0].is_fault:
            return replace(parted, loop=single.loop)
    culprit = Culprit(prober, evidence=[adds_up]).add(Fact.ONLY_SMALL_ERRORS, value=error)
    return replace(parted, loop=SearchLoop(spec, [culprit]))
