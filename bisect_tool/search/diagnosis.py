"""The whole job: run the checks, and search those that disagree until one shows a fault. Valid however it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.judge import Judge
from bisect_tool.compare.metrics import Criterion
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.checks.check import Check, Stage
from bisect_tool.search.checks.coverage import Sought
from bisect_tool.search.checks.fresh import is_better_shown_fresh
from bisect_tool.search.checks.observed import Observed, check_application
from bisect_tool.search.checks.sampling import SampleRefused
from bisect_tool.search.checks.series import Checks
from bisect_tool.search.checks.traced_size import traced_size
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.loop import SearchLoop
from bisect_tool.search.operators.latent import Latent, latent_faults, screened
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.prove.earned import grant, replay_of_steps
from bisect_tool.search.prove.quantisation import noise_ranking
from bisect_tool.search.prove.ties import tie_in
from bisect_tool.search.result import Kind, NodeNoise, Verdict
from bisect_tool.search.survey.inner_tensors import best_survey
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.search.survey.replay import Replay
from bisect_tool.spec import RunSpec
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import MOST_CHECKS_SEARCHED

MOST_LISTED_SUSPECTS = 50
# Of the checks that disagree, the most severe is reported.
EARNED_ORDER, EARNED_SELECTION, UNEARNED_TIE, NOISE, UNEXPLAINED, FAULT = range(6)


@dataclass(frozen=True)
class EarnedTie:
    """A check that disagrees only because the target chose otherwise, fairly, on inputs that agree."""

    check: Check
    culprit: Culprit
    granted: Tensors
    """The reference's outputs with those choices put in. The target's agree with them."""


@dataclass
class Diagnosis:
    """One model on one target. `first` is the prober on the first of `samples`."""

    first: Prober
    spec: RunSpec
    samples: Sequence[Sample]
    criterion: Criterion | None = None
    observed: Observed | None = None
    sought: Sought | None = None
    """Inputs that all count as the samples do. Without them it seeks its own, on which only a fault counts."""
    is_for_a_cure: bool = False
    """Then it seeks no fault behind drift or an unearned tie, and does not prove a failure: a cure that works does."""
    shown: Check | None = field(default=None, init=False)
    """Of the checks that disagree, the one to report. It is an earned tie only if all of them are."""
    ties: list[EarnedTie] = field(default_factory=list, init=False)
    replay: Replay | None = field(default=None, init=False)
    noise: tuple[NodeNoise, ...] = field(default=(), init=False)
    """For an int8 model that agrees, the nodes whose rounding matters most."""
    latent: Latent | None = field(default=None, init=False)
    _other: Culprit | None = field(default=None, init=False)
    """A finding that is not the target's: the application's, or the export's."""
    _searching: Check | None = field(default=None, init=False)
    _severity: int = field(default=-1, init=False)
    """Of `shown`."""
    _all_checked: bool = field(default=False, init=False)
    _screened: Deferred[Any] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._tolerance = self.first.tolerance
        self.checks = Checks(
            self.first, self.spec, self.samples, Judge(self.first.tolerance, self.criterion), self.sought
        )
        self._disagreeing: Iterator[Check] = iter(self.checks)

    def check(self) -> bool:
        """Whether every check agrees, with no search. If not, `run` goes on from there."""
        return self.next_disagreeing() is None

    def next_disagreeing(self) -> Check | None:
        with self.first.journal.keeping_time():
            upcoming = list(islice(self._disagreeing, 1))
        self._disagreeing = chain(upcoming, self._disagreeing)
        return next(iter(upcoming), None)

    def first_wrong(self) -> Check | None:
        """The first check that disagrees and is no earned tie. It is searched only if nothing else can tell that."""
        with self.first.journal.keeping_time():
            unsearched = self._search(only_for_ties=True)
        return unsearched or (None if self.run().is_right else self.shown)

    @property
    def is_finished(self) -> bool:
        return self._all_checked

    def run(self) -> "Diagnosis":
        if self._all_checked:
            return self
        try:
            with self.first.journal.keeping_time():
                self._search()
        except ReferenceFailure as failure:
            if self.checks.plain and not isinstance(failure, SampleRefused):
                raise
            feeds = failure.feeds if isinstance(failure, SampleRefused) else self.first.reference.feeds
            if (traced := traced_size(self.first, feeds)) is None:
                raise
            self._other, self.checks.plain = traced, None
        plain = self.checks.plain
        if plain and self.observed and not plain.baseline.failure:
            self._other = check_application(plain.prober, plain.baseline, self.observed)
        self._all_checked = True
        if (
            plain
            and not self.shown
            and plain.prober.target.precision == "int8"
            and (survey := best_survey(plain.round))
        ):
            self.replay = replay_of(plain.round, survey)
            self.noise = noise_ranking(self.replay)[1]
        return self

    def run_with_latent(self) -> None:
        """`run`, and unless that finds a fault, each operator alone at its edges. Those do not change the verdict."""
        target = self.first.target
        if not (self.first.can(Capability.CONVERTS) and target.precision == "fp32"):
            self.run()
            return
        ahead = self._screened = Deferred(lambda: screened(replace(self.checks.first, tolerance=self._tolerance)))
        self.checks.once_first_is_past = lambda: target.background.start(ahead) if target.spare_workers else None
        self.run()
        if self.checks.plain and self._severity <= NOISE and not self._other:
            with self.first.journal.keeping_time():
                self.latent = latent_faults(self.checks.first, *ahead.result())
        target.background.cancel(ahead)

    @property
    def is_right(self) -> bool:
        """After `run`: whether every check agrees, or is one of `ties`."""
        return self._all_checked and not self._other and self._severity < UNEARNED_TIE

    @property
    def reported(self) -> Check | None:
        return self.shown or self.checks.plain

    @property
    def prober(self) -> Prober:
        """Its graph is `first`'s, but for random nodes, which have fixed draws."""
        return self.reported.prober if self.reported else self.first

    @property
    def baseline(self) -> Probe | None:
        return self.reported.baseline if self.reported else None

    @property
    def verdict(self) -> Verdict:
        if not self.culprits:
            return Verdict.MATCH if self._all_checked else Verdict.INCONCLUSIVE
        return Verdict.DIVERGES if self.baseline and not self.baseline.failure else Verdict.FAILS

    @property
    def culprits(self) -> list[Culprit]:
        """One for each finding to report."""
        listed = self.shown.culprits[: None if self.spec.find_all else 1] if self.shown else []
        if self._other:  # It comes after a real fault, and before what is nobody's.
            listed.insert(sum(not each.is_noise for each in listed), self._other)
        return listed

    def stop(self, reason: str) -> None:
        """The search was cut short. If it had found nothing yet, its suspects become the finding."""
        check = self._searching
        if check and check.loop and (self.shown is None or any(each.is_fault for each in check.culprits)):
            self.shown, self.replay = check, check.loop.replay
            suspects = tuple(check.loop.suspects()[:MOST_LISTED_SUSPECTS])
            check.loop.found = check.loop.found or [
                Culprit(check.prober, suspects).add(Fact.SEARCH_STOPPED, detail=reason)
            ]

    def _search(self, only_for_ties: bool = False) -> Check | None:
        """With `only_for_ties`, it gives the first check that is seen to be none, and goes on there next time."""
        searched, checks = 0, self._disagreeing
        self._disagreeing = iter(())
        for check in checks:
            if self._severity >= UNEARNED_TIE:  # The verdict stands, and all that is sought is a fault behind it.
                if (check.stage is Stage.STOCK and self._severity >= NOISE) or check.is_only_reordered:
                    continue
                if searched >= MOST_CHECKS_SEARCHED:
                    self.checks.coverage.skipped.append(Evidence(Fact.NOT_ALL_SEARCHED, count=MOST_CHECKS_SEARCHED))
                    break
            if self._screened and (check.baseline.failure or check.prober.converted_at):
                # Such a one is seldom noise, and its search needs the workers.
                self.first.target.background.cancel(self._screened)
            check = check.at_fixed_size() if check.stage in (Stage.OTHER_SAMPLES, Stage.SOUGHT_INPUTS) else check
            is_made_up = check.stage is Stage.SOUGHT_INPUTS and not self.sought
            if is_made_up and self.shown and self._is_more_of_the_same(check):
                continue
            if self._is_more_int8_noise(check):
                searched += 1
                continue
            self._searching = check
            tie, is_none = self._tie_unsearched(check) if self.ties or self.sought else (None, False)
            if is_none and only_for_ties:
                self._disagreeing, self._searching = chain([check], checks), None
                return check
            if not tie:
                searched += 1
                check = self._explained(check)
                tie = self._as_tie(check)
            self._searching = None
            if is_made_up and _is_only_rounding(check):
                if tie is None:
                    self.checks.set_aside(check.judgement)
                continue
            if check.stage is Stage.SOUGHT_INPUTS:
                self.checks.record(check)
            self.ties += [_without_inner_tensors(tie)] if tie else []
            if (severity := _severity(check.culprits[0], tie is not None)) > self._severity:
                self.shown, self.replay, self._severity = check, check.loop.replay if check.loop else None, severity
            is_fault = severity >= UNEXPLAINED and not check.culprits[0].has(Fact.ONLY_INT8_NOISE)
            if is_fault or (severity >= UNEARNED_TIE and self.is_for_a_cure):
                break
        return None

    def _is_more_int8_noise(self, check: Check) -> bool:
        """The worst sample has shown noise, so another is searched only if a further node or the float model is off."""
        shown, fresh = self.shown, check.prober.target.fresh
        if not (shown and shown.culprits[0].has(Fact.ONLY_INT8_NOISE) and self.replay):
            return False
        if check.stage is not Stage.OTHER_SAMPLES or check.loop or check.baseline.failure:
            return False
        check.prober.prepare_slices()
        if not (survey := best_survey(check.round)):
            return False
        if not set(replay_of(check.round, survey).plainly_wrong()) <= set(self.replay.plainly_wrong()):
            return False
        return not fresh or self._on_fresh(check, extras=False).is_right

    def _is_more_of_the_same(self, check: Check) -> bool:
        """The samples have shown a tie or drift, so a made-up input is searched only if some node may be wrong."""
        if check.baseline.failure or check.loop or check.is_only_reordered:
            return check.is_only_reordered and not check.loop
        check.prober.prepare_slices()
        survey = best_survey(check.round)
        if not (survey and survey.faithful) or (replay := replay_of(check.round, survey)).plainly_wrong():
            return False
        granted = grant(replay, check.judge)
        if not (granted and granted.judgement.agrees):
            self.checks.set_aside(granted.judgement if granted else check.judgement)
        return True

    def _as_tie(self, check: Check) -> EarnedTie | None:
        """Of a check that has been searched."""
        culprit, replay = check.culprits[0], check.loop and check.loop.replay
        if culprit.kind is not Kind.TIE or check.baseline.failure:
            return None
        granted = grant(replay, check.judge) if replay and replay.round.baseline is check.baseline else None
        if granted is None and (replay := replay_of_steps(check.round)):
            granted = grant(replay, check.judge)
        if granted and not granted.judgement.agrees:
            culprit.add(Fact.MORE_THAN_A_TIE, detail=str(granted.judgement))
        return EarnedTie(check, culprit, granted.outputs) if granted and granted.judgement.agrees else None

    def _tie_unsearched(self, check: Check) -> tuple[EarnedTie | None, bool]:
        """The tie that the tensors around the steps show, and whether they show that there is none."""
        if check.loop or check.baseline.failure:
            return None, bool(check.baseline.failure)
        if not (replay := replay_of_steps(check.round)):
            return None, False
        granted, graph = grant(replay, check.judge), check.prober.graph
        if not (granted and granted.judgement.agrees):
            is_all_seen = all(replay.knows_inputs_of(x) and choice_of(x) in replay.seen for x in check.round.steps)
            return None, is_all_seen and not any(map(graph.has_body, graph.nodes))
        if not ((culprit := tie_in(replay)) and culprit.kind is Kind.TIE):
            return None, False
        culprit.evidence += check.context
        check.loop = SearchLoop(self.spec, [culprit], replay=replay)
        return EarnedTie(check, culprit, granted.outputs), False

    def _explained(self, check: Check) -> Check:
        """The check with its findings."""
        prober, fresh = check.prober, check.prober.target.fresh
        if self.checks.is_stock_file and not check.loop and (ours := self._on_fresh(check, extras=True)).shown:
            for culprit in ours.culprits:
                culprit.add(Fact.ONLY_FRESH_SAME_OUTPUTS, name=prober.target.title)
            return replace(check, loop=ours.shown.loop)
        check.explain(self.spec, self.is_for_a_cure)
        own = check.culprits[0]
        if fresh and not (own.is_fault and own.probe) and not own.has(Fact.STATE_ADDS_UP):
            ours = self._on_fresh(check, extras=own.kind is Kind.UNEXPLAINED)
            found = next(iter(ours.culprits), None)
            if ours.baseline and is_better_shown_fresh(own, check.baseline, found, ours.baseline) and ours.shown:
                assert ours.shown.loop and check.loop
                ours.shown.loop.replay = check.loop.replay or ours.shown.loop.replay
                check.loop = ours.shown.loop
        return check

    def _on_fresh(self, check: Check, extras: bool) -> "Diagnosis":
        """The same search on a fresh conversion. `extras` adds the other checks to the one at hand."""
        assert check.prober.target.fresh
        sample = Sample(check.sample, lambda: dict(check.prober.reference.feeds))
        spec = replace(self.spec, feed={}, steps=None)
        fresh = replace(check.prober.on(check.prober.target.fresh), tolerance=self._tolerance)
        ours = Diagnosis(fresh, spec, [sample], self.criterion)
        if not extras:
            ours._disagreeing = ours.checks.first_only()
        return ours.run()


def _is_only_rounding(check: Check) -> bool:
    return all(each.is_noise or each.has(Fact.REFERENCE_MOVES_AS_FAR) for each in check.culprits)


def _severity(culprit: Culprit, is_earned: bool) -> int:
    is_reordered = culprit.tie is not None and culprit.tie.outputs_reordered
    if is_earned:
        return EARNED_ORDER if is_reordered else EARNED_SELECTION
    if culprit.is_fault or culprit.kind is Kind.UNEXPLAINED:
        return FAULT if culprit.is_fault else UNEXPLAINED
    return UNEARNED_TIE if is_reordered else NOISE


def _without_inner_tensors(tie: EarnedTie) -> EarnedTie:
    """Those of many checks would fill the memory. The reference computes them again if they are asked for."""
    check = tie.check
    assert check.loop
    prober = replace(check.prober, reference=check.prober.reference.on(check.prober.reference.feeds))
    is_own = tie.culprit.prober is check.prober
    culprit = replace(tie.culprit, prober=prober, probe=None, seen={}) if is_own else tie.culprit
    return EarnedTie(replace(check, prober=prober, loop=SearchLoop(check.loop.spec, [culprit])), culprit, tie.granted)
