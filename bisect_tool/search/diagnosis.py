"""The whole job: run the checks, and search those that disagree until one shows a fault. Valid however it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from bisect_tool.compare.metrics import Criterion
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.checks.check import Check
from bisect_tool.search.checks.fresh import is_better_shown_fresh
from bisect_tool.search.checks.observed import Observed, check_application
from bisect_tool.search.checks.sampling import SampleRefused
from bisect_tool.search.checks.series import Checks
from bisect_tool.search.checks.traced_size import traced_size
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.prove.quantisation import noise_ranking
from bisect_tool.search.result import Kind, NodeNoise, Verdict
from bisect_tool.search.survey.inner_tensors import best_survey
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.search.survey.replay import Replay
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import MOST_CHECKS_SEARCHED

MOST_LISTED_SUSPECTS = 50


@dataclass
class Diagnosis:
    """One model on one target. `first` is the prober on the first of `samples`."""

    first: Prober
    spec: RunSpec
    samples: Sequence[Sample]
    criterion: Criterion | None = None
    observed: Observed | None = None
    shown: Check | None = field(default=None, init=False)
    """Of the checks that disagree, the one to report."""
    replay: Replay | None = field(default=None, init=False)
    noise: tuple[NodeNoise, ...] = field(default=(), init=False)
    """For an int8 model that agrees, the nodes whose rounding matters most."""
    _other: Culprit | None = field(default=None, init=False)
    """A finding that is not the target's: the application's, or the export's."""
    _searching: Check | None = field(default=None, init=False)
    _all_checked: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.checks = Checks(self.first, self.spec, self.samples, self.criterion)
        self._disagreeing: Iterator[Check] = iter(self.checks)

    def check(self) -> bool:
        """Whether every check agrees, with no search. If not, `run` goes on from there, and may find mere rounding."""
        return self.next_disagreeing() is None

    def next_disagreeing(self) -> Check | None:
        with self.first.journal.keeping_time():
            upcoming = list(islice(self._disagreeing, 1))
        self._disagreeing = chain(upcoming, self._disagreeing)
        return next(iter(upcoming), None)

    def run(self) -> "Diagnosis":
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

    def _search(self) -> None:
        searched, rounding = 0, False
        for check in self._disagreeing:
            if self.shown and (check.is_only_reordered or (self._is_stock(check) and _severity(self.shown) > 0)):
                continue
            if (searched := searched + 1) > MOST_CHECKS_SEARCHED:
                if rounding and self._may_excuse(check) and check.is_unnoticeable(is_rounding=True):
                    continue
                self.checks.coverage.skipped.append(Evidence(Fact.NOT_ALL_SEARCHED, count=MOST_CHECKS_SEARCHED))
                if self.shown and _severity(self.shown) > 0:
                    return
            self._searching = check
            explained = self._explained(check)
            self._searching = None
            if explained is None:
                rounding = True
            elif self.shown is None or _severity(explained) > _severity(self.shown):
                self.shown, self.replay = explained, explained.loop.replay if explained.loop else None
                if not (explained.culprits[0].is_noise or explained.culprits[0].has(Fact.ONLY_INT8_NOISE)):
                    return

    def _explained(self, check: Check) -> Check | None:
        """The check with its findings, or None if it differs only by rounding that nobody would notice."""
        prober, fresh = check.prober, check.prober.target.fresh
        if fresh and self._is_stock_file(check):
            ours = self._on_fresh(check, extras=True)
            prober.journal.note(Evidence(Fact.FILE_IS_STOCK, name=prober.target.title))
            for culprit in ours.culprits:
                culprit.add(Fact.ONLY_FRESH_SAME_OUTPUTS, name=prober.target.title)
            return replace(check, loop=ours.shown.loop) if ours.shown else None
        if self._is_stock(check) and self._may_excuse(check) and check.is_unnoticeable(is_rounding=True):
            # The exact run has been judged, so this is rounding, and needs no search.
            prober.journal.note(Evidence(Fact.STOCK_ROUNDING_UNNOTICED, value=check.baseline.error))
            return None
        check.explain(self.spec, not fresh and self._may_excuse(check) and check.is_unnoticeable(is_rounding=True))
        own = check.culprits[0]
        if fresh and not (own.is_fault and own.probe) and not own.has(Fact.STATE_ADDS_UP):
            ours = self._on_fresh(check, extras=own.kind is Kind.UNEXPLAINED)
            found = next(iter(ours.culprits), None)
            if ours.baseline and is_better_shown_fresh(own, check.baseline, found, ours.baseline) and ours.shown:
                assert ours.shown.loop and check.loop
                ours.shown.loop.replay = check.loop.replay or ours.shown.loop.replay
                check.loop, own = ours.shown.loop, ours.culprits[0]
        is_rounding = own.kind is Kind.DRIFT or not prober.can(Capability.SLICES)
        if (
            own.kind in (Kind.DRIFT, Kind.UNEXPLAINED)
            and self._may_excuse(check)
            and check.is_unnoticeable(is_rounding)
        ):
            prober.journal.note(Evidence(Fact.ROUNDING_UNNOTICED))
            return None
        return check

    def _may_excuse(self, check: Check) -> bool:
        """A limit that the user set is kept to the letter."""
        return self.first.target.precision == "fp32" and not (self.spec.tolerance or self.criterion)

    def _is_stock(self, check: Check) -> bool:
        return check.prober.target is self.first.target.stock

    def _is_stock_file(self, check: Check) -> bool:
        """Whether the user's file gives what the stock settings give, and so is to be judged as those are."""
        fresh = check.prober.target.fresh
        if self.spec.precision or self.spec.options or check.baseline.failure or not (fresh and fresh.stock):
            return False
        stock, exact = (check.prober.on(each).baseline() for each in (fresh.stock, fresh))
        if stock.failure or exact.failure:
            return False
        from_stock, from_exact = (replace(check.baseline, expected=each.actual).error for each in (stock, exact))
        return from_stock < min(from_exact, check.baseline.error) / 10

    def _on_fresh(self, check: Check, extras: bool) -> "Diagnosis":
        """The same search on a fresh conversion. `extras` adds the other checks to the one at hand."""
        assert check.prober.target.fresh
        sample = Sample(check.sample, lambda: dict(check.prober.reference.feeds))
        spec = replace(self.spec, feed={}, steps=None)
        ours = Diagnosis(check.prober.on(check.prober.target.fresh), spec, [sample], self.criterion)
        if not extras:
            ours._disagreeing = ours.checks.first_only()
        return ours.run()


def _severity(check: Check) -> int:
    """0 for a tie that only changes the order, and 3 for a fault."""
    culprit = check.culprits[0]
    if culprit.is_fault or culprit.kind is Kind.UNEXPLAINED:
        return 3 if culprit.is_fault else 2
    return 0 if culprit.tie and culprit.tie.outputs_reordered else 1
