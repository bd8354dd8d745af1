"""What a match promises, as a series: every sample, a second call, sought inputs, steps and stock settings."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from bisect_tool.compare.judge import Judge, Judgement, worst_of
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.errors import SetupError
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.feedback import check_pairs, likely_pairs
from bisect_tool.inputs.limits import usual_limits
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.sizes import free_dims, shapes_of, size_text
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.draws import fixable_nodes, with_fixed_draws
from bisect_tool.reference.runtime import ReferenceFailure, Session
from bisect_tool.search.checks.check import Check, Stage
from bisect_tool.search.checks.coverage import Sought, SoughtInput, seek_inputs
from bisect_tool.search.checks.distribution import wrong_distribution
from bisect_tool.search.checks.float16 import first_overflow, is_slow_to_emulate, most_at_risk
from bisect_tool.search.checks.later_checks import LaterChecks
from bisect_tool.search.checks.sampling import rank_samples
from bisect_tool.search.checks.steps import first_parting
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.loop import SearchLoop
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.side_by_side import each_in_turn
from bisect_tool.search.result import Answer, Samples
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability, Loading, Outcome
from bisect_tool.text import counted, listed, printable, quoted
from bisect_tool.thresholds import SAME_FILE


@dataclass
class Coverage:
    """What has been compared so far."""

    samples: Samples | None = None
    sizes: dict[str, None] = field(default_factory=dict)
    calls: int = 1
    state: Mapping[str, str] = field(default_factory=dict)
    """The input that each output went to in the `steps`. For a folder to ship, names and shapes say that."""
    steps: int = 0
    parted_at: int | None = None
    stock: bool = False
    sought: Sought | None = None
    made_up: list[str] = field(default_factory=list)
    """The titles of the sought inputs that were compared."""
    skipped: list[Evidence] = field(default_factory=list)
    """What could not be checked."""
    worst: dict[str, Judgement] = field(default_factory=dict)
    """By the type of the stock settings, and under the empty name for the run's own."""


@dataclass
class Checks:
    """Iterating runs the checks, and yields each that does not agree."""

    first: Prober
    """On the first sample."""
    spec: RunSpec
    samples: Sequence[Sample]
    judge: Judge
    sought: Sought | None = None
    """By default, those within the samples' own range are sought."""
    once_first_is_past: Callable[[], None] = lambda: None
    """Called if the series goes on after the samples, which makes it likely to be run to its end."""
    coverage: Coverage = field(default_factory=Coverage)
    plain: Check | None = None
    """The first call on the worst sample, which a match is reported on."""
    is_stock_file: bool = False
    """The user's file gives what the stock settings give, and so is judged as those are."""

    def __post_init__(self) -> None:
        self._specs = input_specs(self.first.graph)
        self._stage, self._stock_type = Stage.FIRST_SAMPLE, ""

    def __iter__(self) -> Iterator[Check]:
        self.first.journal.model_nodes = len(self.first.graph.nodes)
        if self.spec.feed:
            check_pairs(self.spec.feed, self.first.reference.outputs, self._specs)
        if self.first.can(Capability.CONVERTS) and fixable_nodes(self.first.graph):
            yield from self._fix_draws()
        later = LaterChecks(self.first, self.spec)
        self.first.journal.doing(f"Running {self.first.target.title} on the target")
        self.first.baseline(once_converted=lambda: later.start([later.second_call if self.sought else later.stock]))
        self._allow_for_stock_file()
        first = self.plain = self._measured(self.first, self.samples[0].name, self.first.target.title)
        if not first.agrees:
            later.cancel()
        if first.baseline.failure:
            several = len(self.samples) > 1
            self.coverage.samples = Samples(len(self.samples), 1, 1, first.sample, (first.sample,)) if several else None
            yield first
            return
        _note_fallback(first)
        pairs = likely_pairs(first.baseline.expected, self._specs) if len(self._specs) > 1 else {}
        self.coverage.state = self.spec.feed or (pairs if self.sought else {})
        if pairs and not self.coverage.state:
            flags = shlex.join(part for pair in pairs.items() for part in ("--feed", "=".join(pair)))
            self.coverage.skipped.append(Evidence(Fact.MAY_CARRY_STATE, detail=printable(flags)))
        if len(self.samples) > 1 and not self.spec.feed:
            self._stage = Stage.OTHER_SAMPLES
            yield from self._other_samples(first)
        elif not first.agrees:
            later.start([] if self.sought else [later.second_call])  # It is needed if the search finds only a tie.
            yield first
        self.once_first_is_past()
        later.start([later.second_call, later.stock])
        yield from self._simulated_float16(first)
        if self.first.can(Capability.RUNS_AGAIN):
            sought = self._sought()  # While the second call runs.
            self._stage = Stage.SECOND_CALL
            yield from self._second_call(first, later.second_call, "a second call")
            self._stage = Stage.SOUGHT_INPUTS
            yield from self._sought_inputs(first, *sought)
            yield from self._steps(first)
        if later.stock:
            self._stage = Stage.STOCK
            yield from self._stock_settings(first, later.stock)

    def first_only(self) -> Iterator[Check]:
        self.plain = self._measured(self.first, self.samples[0].name, "a fresh conversion")
        yield from [] if self.plain.agrees else [self.plain]

    def _measured(self, prober: Prober, sample: str, title: str, *context: Evidence) -> Check:
        journal = prober.journal
        journal.doing(f"Running {title} on the target")
        prober.tolerance = self.judge.tolerance
        check = Check(prober, prober.baseline(), self.judge, sample, list(context), stage=self._stage)
        if check.agrees or check.stage is not Stage.SOUGHT_INPUTS:  # Such a one may yet be set aside.
            self.record(check)
        for note in check.baseline.outcome.notes:
            journal.note(note)
        self.coverage.sizes[size_text(prober.reference.feeds, self._specs)] = None
        off = f"{len(check.differing)} of {counted(len(check.baseline.expected), 'output')} off"
        journal.record("baseline", f"{title}: {check.baseline.failure or off}", Answer.of(check.agrees))
        return check

    def record(self, check: Check) -> None:
        if judgement := check.judgement:
            worst, settings = self.coverage.worst, self._stock_type
            worst[settings] = worst_of([judgement, worst.get(settings, judgement)])

    def _stock_judge(self, stock: Prober) -> tuple[str, Judge]:
        """The type that the stock settings compute in, and the judge for that. A wider limit of the user's holds."""
        precision = stock.baseline(work_ahead=False).outcome.computed_in or stock.target.precision
        own, usual = self.judge.tolerance.relative, Tolerance.of(precision)
        return precision, replace(self.judge, tolerance=Tolerance.of(precision, own) if own > usual.relative else usual)

    def _allow_for_stock_file(self) -> None:
        prober, baseline, fresh = self.first, self.first.baseline(), self.first.target.fresh
        if self.spec.precision or self.spec.options or baseline.failure or not (fresh and fresh.stock):
            return
        if baseline.error * SAME_FILE <= prober.tolerance.relative:
            return
        stock, exact = prober.on(fresh.stock), prober.on(fresh)
        if stock.baseline().failure or exact.baseline().failure:
            return
        from_stock, from_exact = (replace(baseline, expected=each.baseline().actual).error for each in (stock, exact))
        if from_stock * SAME_FILE < min(from_exact, baseline.error):
            self.is_stock_file, self.judge = True, self._stock_judge(stock)[1]
            prober.journal.note(Evidence(Fact.FILE_IS_STOCK, name=prober.target.title))

    def _simulated_float16(self, first: Check) -> Iterator[Check]:
        target = self.first.target
        if target.hides_float16 or (target.stock and target.stock.hides_float16):
            whose = "these settings use" if target.hides_float16 else "the stock settings use"
            where = "a phone (--device arm runs that)" if target.float32_arithmetic else "the real processor"
            self.coverage.skipped.append(Evidence(Fact.NO_FLOAT16_HERE, name=whose, detail=where))
        if target.hides_float16 and (overflow := first_overflow(first.prober)):
            self.first.journal.record("baseline", "the reference, with float16's overflow put in", Answer.BAD)
            self.record(check := self._settled(replace(first, baseline=overflow[1]), overflow[0]))
            yield check

    def _settled(self, check: Check, culprit: Culprit) -> Check:
        return replace(check, loop=SearchLoop(self.spec, [culprit]))

    def _fix_draws(self) -> Iterator[Check]:
        """The file that is shipped has the random nodes, so the target must run those too, and draw rightly."""
        as_is = Check(self.first, self.first.baseline(), self.judge, self.samples[0].name)
        nodes = fixable_nodes(self.first.graph)
        self.coverage.sizes[size_text(self.first.reference.feeds, self._specs)] = None
        if as_is.baseline.failure:
            yield as_is
        elif culprit := wrong_distribution(self.first, nodes):
            yield self._settled(as_is, culprit)
        self.first.journal.note(Evidence(Fact.DRAWS_FIXED, tuple(nodes)))
        graph = with_fixed_draws(self.first.graph, self.first.values)
        self.first = replace(self.first, reference=self.first.reference.on(self.first.reference.feeds, graph))

    def _on_sample(self, prober: Prober, sample: str, title: str) -> Check:
        check, feeds = self._measured(prober, sample, title), prober.reference.feeds
        if check.agrees or (first := check.prober.converted_at) is None:
            return check
        sizes = {"name": size_text(first.feeds, self._specs), "detail": size_text(feeds, self._specs)}
        check.context.append(Evidence(Fact.CONVERTED_AT_OTHER_SIZE, **sizes))  # type: ignore[arg-type]
        return check

    def _other_samples(self, first: Check) -> Iterator[Check]:
        order, self.coverage.samples, sizes = rank_samples(first, self.samples, self.record)
        self.coverage.sizes |= dict.fromkeys(sizes)
        for place, number in enumerate(order[: max(self.coverage.samples.diverging, 1)]):
            sample = self.samples[number]
            check = (
                self._on_sample(self.first.on_sample(sample.load()), sample.name, quoted(sample.name))
                if number
                else first
            )
            self.plain = check if place == 0 else self.plain
            if not check.agrees:
                yield check
            elif self.coverage.samples.diverging:  # It was wrong after other samples, on the same loaded model.
                yield from self._wrong_after(check, self.samples[number - 1].load())

    def _wrong_after(self, check: Check, before: Tensors) -> Iterator[Check]:
        """For a check that agrees alone, and did not among other calls of one loaded model."""
        reference = check.prober.reference
        same = shapes_of(before) == shapes_of(reference.feeds)
        called_before = replace(check.prober, earlier=reference.on(before if same else reference.feeds))
        later = list(self._second_call(check, called_before, "a later call"))
        yield from later or [self._settled(check, Culprit(check.prober).add(Fact.OUTPUTS_CHANGE_WHEN_REPEATED))]

    def _second_call(self, first: Check, prober: Prober, title: str) -> Iterator[Check]:
        check = self._measured(prober, first.sample, title)
        self.coverage.calls = 2
        # What was wrong on the first call already, such as a tie, is no news.
        is_known = not (first.agrees or check.baseline.failure) and first.round.reproduces(check.baseline.actual)
        if not (check.agrees or is_known):
            yield check

    def _sought(self) -> tuple[Sought, list[SoughtInput]]:
        """With those of its inputs that this target is run on."""
        prober, resizes = self.first, self.first.can(Capability.RESIZES)
        # Made-up values leave the range that int8 was calibrated on.
        values = prober.target.precision != "int8"
        if (sought := self.sought) is None:
            prober.journal.doing("Seeking inputs that differ in kind from the sample")
            limits = usual_limits(prober.graph, [prober.reference.feeds])
            sought = seek_inputs(prober.reference, self.samples, limits, only_within=True, values=values, sizes=resizes)
        inputs = [each for each in sought.inputs if values or each.is_resized]
        session = prober.reference.session() if any(each.graph is not prober.graph for each in inputs) else None
        return sought, [x for each in inputs for x in self._expecting(each, session)]

    def _sought_inputs(self, first: Check, sought: Sought, inputs: list[SoughtInput]) -> Iterator[Check]:
        prober, own, total = self.first, self.judge, len(inputs)
        if free_dims(prober.reference.feeds, self._specs) and not prober.can(Capability.RESIZES):
            self.coverage.skipped.append(Evidence(Fact.ONE_SIZE_A_CONVERSION))
        self.coverage.sought, self.judge = sought, replace(own, skips_nan=True)
        if inputs and is_slow_to_emulate(prober):
            chosen = most_at_risk(prober, inputs) if prober.target.computes_in_float16 else None
            yield from self._by_size(first, prober, [chosen] if chosen else [])
            inputs, prober = [x for x in inputs if x is not chosen], prober.on(prober.target.changed(on_host=True))
            self.coverage.skipped.append(Evidence(Fact.TOO_SLOW_TO_EMULATE, count=len(inputs), total=total))
        yield from self._by_size(first, prober, inputs)
        self.judge = own

    def _expecting(self, made_up: SoughtInput, session: Session | None) -> list[SoughtInput]:
        """An input that was sought on another model needs this one's outputs."""
        try:
            return [replace(made_up, expected=session(made_up.load())) if session else made_up]
        except ReferenceFailure:
            self.coverage.skipped.append(Evidence(Fact.REFERENCE_REFUSES_INPUT, name=made_up.name))
            return []

    def _by_size(self, first: Check, prober: Prober, inputs: Iterable[SoughtInput]) -> Iterator[Check]:
        """Those of one size run on one loaded model, while a spare worker runs the next size."""

        def run(group: list[SoughtInput]) -> list[Outcome]:
            batch = [each.load() for each in group]
            like = replace(first.baseline, feeds=batch[0], expected=group[0].expected)
            loading = Loading.OWN if group[0].is_resized else Loading.SHARED
            return prober.on_sample(batch[0]).run_many(like, batch, caches_many=True, loading=loading)

        groups = [list(group) for _, group in groupby(inputs, lambda each: shapes_of(each.load()))]
        is_loaded_twice = self.sought and prober.target.spare_workers  # The first two calls ran side by side.
        if is_loaded_twice and len(groups) == 1 and groups[0][1:] and not groups[0][0].is_resized:
            groups = [groups[0][: (half := len(groups[0]) // 2)], groups[0][half:]]
        outcomes = each_in_turn(prober, run, groups)
        for group in groups:
            prober.journal.doing(f"Running the target with {listed(each.name for each in group)}")
            yield from self._of_one_size(first, prober, group, next(outcomes))

    def _of_one_size(
        self, first: Check, prober: Prober, inputs: list[SoughtInput], outcomes: list[Outcome]
    ) -> Iterator[Check]:
        """One that disagrees is run again alone."""
        journal, batch = self.first.journal, [each.load() for each in inputs]
        size = size_text(batch[0], self._specs)
        for place, (each, feeds, outcome) in enumerate(zip(inputs, batch, outcomes, strict=True)):
            if outcome.failure and each.is_resized and not self.first.can(Capability.CONVERTS):
                # The user may have meant their file for one size.
                self.coverage.skipped.append(Evidence(Fact.FILE_REFUSES_SIZE, detail=size))
                continue
            title = f"the same file at {size}" if each.is_resized else f"the same file with {each.name}"
            probe = replace(first.baseline, feeds=feeds, expected=each.expected, result=outcome)
            check = replace(first, baseline=probe, judge=self.judge)
            self.coverage.made_up.append(each.name)
            self.coverage.sizes[size] = None
            if check.agrees:
                self.record(check)
                journal.record("baseline", f"{title}: {check.judgement}", Answer.GOOD)
                continue
            check = self._on_sample(prober.on_sample(feeds), f"made up, with {each.name}", title)
            check.context.append(Evidence(Fact.ON_MADE_UP_INPUT, name=each.name))
            yield from self._wrong_after(check, batch[place - 1]) if check.agrees else [check]

    def set_aside(self, judgement: Judgement | None) -> None:
        """Rounding on the last sought input says nothing of the user's, so it is not counted as checked."""
        name = self.coverage.made_up.pop()
        self.coverage.skipped.append(Evidence(Fact.MADE_UP_INPUT_SET_ASIDE, name=name, detail=str(judgement)))

    def _steps(self, first: Check) -> Iterator[Check]:
        if state := self.coverage.state:
            samples, spec = self.samples[: None if self.spec.feed else 1], replace(self.spec, feed=state)
            self.coverage.steps, parted = first_parting(first, samples, spec, self.record, not self.spec.feed)
            if parted:
                self.coverage.parted_at = self.coverage.steps
                yield parted

    def _stock_settings(self, first: Check, prober: Prober) -> Iterator[Check]:
        spec, stock = self.spec, prober.target
        self._stock_type, self.judge = self._stock_judge(prober)
        cure = Evidence(Fact.ONLY_WITH_STOCK_SETTINGS, name=self._stock_type, detail=stock.cure)
        check = self._measured(prober, first.sample, stock.title, cure)
        self.coverage.stock = True
        if not check.agrees:
            yield check
        if check.baseline.failure:
            return
        others = self.samples[1:] if not spec.feed else ()
        order, counts, _ = rank_samples(check, self.samples, self.record) if others else ([], None, [])
        for sample in (self.samples[number] for number in order[: counts.diverging if counts else 0] if number):
            self.coverage.samples = counts
            again = self._measured(prober.on_sample(sample.load()), sample.name, quoted(sample.name), cure)
            yield from [] if again.agrees else [again]


def _note_fallback(check: Check) -> None:
    """Raises if nothing ran where the user asked."""
    if fallback := check.baseline.outcome.fallback:
        if fallback.on_cpu == fallback.nodes:
            raise SetupError(
                f"{printable(fallback.asked, 80)} was asked for, and the whole model ran on the CPU, so nothing is "
                "known about it. See that its device and driver are there, and that it has the model's operators."
            )
        evidence = Evidence(Fact.PARTLY_ON_CPU, count=fallback.on_cpu, total=fallback.nodes, name=fallback.asked)
        check.prober.journal.note(evidence)
