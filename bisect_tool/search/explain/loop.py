"""The search's outer loop: find a cause, cut it out, and go on until the outputs are accounted for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from bisect_tool.graph.model import Node
from bisect_tool.graph.patterns import repeats_of
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.explain.descend import descend
from bisect_tool.search.explain.failures import FailureSearch, fails_like
from bisect_tool.search.explain.mismatch import MismatchSearch
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.survey.replay import Replay
from bisect_tool.spec import RunSpec
from bisect_tool.thresholds import MOST_ROUNDS


@dataclass
class SearchLoop:
    """The causes found so far in one graph."""

    spec: RunSpec
    found: list[Culprit] = field(default_factory=list)
    harmless: list[Culprit] = field(default_factory=list)
    """Wrong nodes whose error reaches no output."""
    replay: Replay | None = None
    suspects: Callable[[], list[Node]] = list
    """The nodes still in question, if the search is stopped."""
    proves_failures: bool = True
    _unproved: list[Culprit] = field(default_factory=list)
    _fails: bool = False

    def run(self, first: Round) -> "SearchLoop":
        self._fails = first.baseline.failure is not None
        round_: Round | None = first
        for number in count(1):
            if round_ is None or (number > MOST_ROUNDS and self.found and not self.spec.find_all):
                break
            round_ = self._play(round_)
        self._tell_unproved(Fact.STILL_DIFFERS_WHEN_CUT_OUT)
        if not self.found:
            nodes = tuple(node for each in self.harmless for node in each.nodes)
            self.found.append(Culprit(first.prober, nodes).add(Fact.NONE_MATTERS_ALONE))
        return self

    def ranked(self) -> list[Culprit]:
        """Real faults in the graph's order, then what is open, then what is nobody's fault."""

        def rank(culprit: Culprit) -> tuple[int, list[int]]:
            order = {Kind.UNEXPLAINED: 1, Kind.TIE: 2}.get(culprit.kind, 0 if culprit.is_fault else 3)
            return 2 if culprit.has(Fact.DRAWS_RANDOM_NUMBERS) else order, culprit.position

        # Without --all, the finding must be a cause of what the baseline showed.
        return [*self.found] if self._fails and not self.spec.find_all else sorted(self.found, key=rank)

    def join_same_causes(self) -> None:
        """Failures in the same words that one setting cures are one finding, whatever their operators."""
        kept: list[Culprit] = []
        for culprit in self.found:
            if same := next((each for each in kept if _has_same_cause(each, culprit)), None):
                same.repeats += [culprit.nodes, *culprit.repeats]
            else:
                kept.append(culprit)
        self.found = kept

    def _play(self, round_: Round) -> Round | None:
        """Find one cause, and return the next round if there is need of one."""
        known, find_all, journal = len(self.harmless), self.spec.find_all, round_.prober.journal
        culprit, replay = self._find(round_)
        gone = [node for each in ([culprit] if culprit else self.harmless[known:]) for node in each.all_nodes]
        if culprit and (same := next((each for each in self.found if _repeats(each, culprit)), None)):
            same.repeats += [culprit.nodes, *culprit.repeats]
            if culprit.proved and same in self._unproved:
                self._tell_unproved(Fact.REST_IS_SAME_FAULT, count=len(culprit.repeats) + 1)
            if not (self._unproved or find_all):
                return None
        elif culprit:
            causes, harmless = descend(culprit, self._search_body)
            self.found += causes
            self.harmless += harmless
            if culprit.proved:
                self._tell_unproved(Fact.REST_IS_EXPLAINED, name=culprit.kind)
            leaves_nothing_to_cut = not culprit.is_fault or culprit.has(Fact.OUTPUTS_CHANGE_WHEN_REPEATED)
            if leaves_nothing_to_cut and culprit.kind is not Kind.TIE:
                return None
            if self._fails and self.found and not self.proves_failures:
                return None
            self._unproved += [] if culprit.proved else [culprit]
            if not self._unproved and not find_all:
                return None
        after = round_.without(gone)
        failure = after.baseline.failure
        if failure and failure.is_unavailable and after.baseline.expected and replay:
            # The target cannot be cut, so the reference takes on these nodes' errors in every later substitution.
            return round_.granting(gone, *replay.errors_of(replay.made_by(gone))) if self._unproved else None
        self._judge_cut(round_, after, gone)
        if failure and after.baseline.expected and (failure.is_unavailable or not self._fails):
            self._tell_unproved(Fact.NOT_CUT_OUT, failure=failure)
            journal.note(Evidence(Fact.REST_DOES_NOT_RUN))
            return None
        return None if after.is_clean or (self.found and not self._unproved and not find_all) else after

    def _find(self, round_: Round) -> tuple[Culprit | None, Replay | None]:
        surveys = self.spec.strategy == "auto"
        if round_.baseline.failure:
            failures = FailureSearch(round_, surveys)
            self.suspects = lambda: failures.suspects()
            return failures.find(), None
        if random := [node for node in sorted(round_.active - round_.granted) if round_.prober.graph.is_random(node)]:
            return _random_draws(round_, random), None
        mismatch = MismatchSearch(round_, surveys, self.harmless)
        self.suspects = lambda: mismatch.suspects()
        try:
            return mismatch.find(), mismatch.replay
        finally:
            self.replay = self.replay or mismatch.replay

    def _judge_cut(self, before: Round, after: Round, gone: list[Node]) -> None:
        journal, symptom, failure = after.prober.journal, before.baseline.failure, after.baseline.failure
        journal.record("prove", f"the model with {named(gone)} cut out", Answer.of(after.is_clean))
        if after.is_clean:
            self._tell_unproved(Fact.RECOVERS_WHEN_CUT_OUT)
        elif symptom and fails_like(after.prober.graph, symptom)(after.baseline) is not Answer.BAD:
            if failure and failure.is_unavailable:
                return
            self._tell_unproved(Fact.FAILURE_GONE_WHEN_CUT_OUT, failure=failure)
            if not self.spec.find_all:
                journal.note(Evidence(Fact.MORE_LIES_BEHIND, failure=failure))

    def _tell_unproved(self, fact: Fact, **particulars: Any) -> None:
        while self._unproved:
            self._unproved.pop().add(fact, **particulars)

    def _search_body(self, body: Round) -> tuple[list[Culprit], list[Culprit]]:
        loop = SearchLoop(self.spec, proves_failures=self.proves_failures).run(body)
        return loop.ranked(), loop.harmless


def _repeats(first: Culprit, later: Culprit) -> bool:
    """One wrong formula can err plainly at one site and faintly at the others, which a later round then finds."""
    if first.prober is not later.prober or first.kind is not later.kind or not later.has(Fact.ERROR_STAYS_WHEN_NUDGED):
        return False
    return bool(repeats_of(first.prober.graph, first.nodes, later.nodes))


def _has_same_cause(first: Culprit, later: Culprit) -> bool:
    switch, other = (each.has(Fact.RIGHT_WITH_SWITCH) for each in (first, later))
    failure = first.probe and first.probe.failure
    if not (switch and other and switch.name == other.name and failure and later.probe and first.kind is later.kind):
        return False
    return first.prober is later.prober and fails_like(first.prober.graph, failure)(later.probe) is Answer.BAD


def _random_draws(round_: Round, nodes: list[Node]) -> Culprit:
    prober = round_.prober
    alone = prober.alone(nodes[:1])
    prober.journal.record("reduce", f"{named(nodes[:1])}, which draws random numbers, alone", alone.answer())
    culprit = Culprit(prober, (nodes[0],), repeats=[(node,) for node in nodes[1:]]).add(Fact.DRAWS_RANDOM_NUMBERS)
    if alone.answer() is Answer.BAD:
        culprit.probe, culprit.differences = alone, alone.differences()
        culprit.add(Fact.WRONG_ALONE, difference=culprit.differences[0])
    return culprit
