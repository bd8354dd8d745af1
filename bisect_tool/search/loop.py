"""The search's outer loop: find a cause, cut it out, and go on until the outputs are accounted for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from bisect_tool.graph.model import Node
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.descend import descend
from bisect_tool.search.failures import FailureSearch, fails_like
from bisect_tool.search.mismatch import MismatchSearch
from bisect_tool.search.replay import Replay
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.rounds import Round

MOST_ROUNDS = 6  # To prove the first finding. With --all there is no limit.
ENDS_THE_SEARCH = (Kind.DRIFT, Kind.UNEXPLAINED)


@dataclass
class SearchLoop:
    first: Round
    surveys: bool = True
    find_all: bool = False
    found: list[Culprit] = field(default_factory=list)
    harmless: list[Culprit] = field(default_factory=list)
    replay: Replay | None = None
    suspects: Callable[[], list[Node]] = list
    """The nodes still in question, if the search is stopped."""

    def run(self) -> None:
        round_: Round | None = self.first
        unproved: list[Culprit] = []
        for number in count(1):
            if round_ is None or (number > MOST_ROUNDS and self.found and not self.find_all):
                break
            round_ = self._play(round_, unproved)
        for culprit in unproved:
            culprit.unsettled("cut out", "With it cut out the outputs still differ, so it is not the only cause.")
        if not self.found:
            self.found.append(self._only_together())

    def _play(self, round_: Round, unproved: list[Culprit]) -> Round | None:
        """Find one cause, and return the next round if there is need of one."""
        known = len(self.harmless)
        culprit = self._find(round_)
        gone = [node for each in ([culprit] if culprit else self.harmless[known:]) for node in each.all_nodes]
        if culprit:
            causes, harmless = descend(culprit, self._search_body)
            self.found += causes
            self.harmless += harmless
            if culprit.proved:
                _settle(unproved, f"With it cut out, what still differs is explained by a {culprit.kind} finding.")
            if culprit.kind in ENDS_THE_SEARCH or (
                culprit.probe is None and culprit.kind is Kind.NONDETERMINISTIC and not culprit.is_random
            ):
                return None
            unproved += [] if culprit.proved else [culprit]
            if not unproved and not self.find_all:
                return None
        after = round_.without(gone)
        self._judge_cut(round_, after, gone, unproved)
        if after.baseline.failure and after.baseline.expected and not self.first.baseline.failure:
            for each in unproved:
                each.not_run("cut out", f"The model cannot be tried without it: {after.baseline.failure}.")
            unproved.clear()
            after.prober.journal.note(
                "The search for further faults stopped: the rest of the model does not run alone."
            )
            return None
        return None if after.is_clean or (self.found and not unproved and not self.find_all) else after

    def ranked(self) -> list[Culprit]:
        """Real faults in the graph's order, then what is open, then what is nobody's fault."""

        def rank(culprit: Culprit) -> tuple[int, tuple[int, ...]]:
            order = {Kind.UNEXPLAINED: 1, Kind.TIE: 2, Kind.DRIFT: 3}.get(culprit.kind, 2 if culprit.is_random else 0)
            return order, culprit.position

        ranked = sorted(self.found, key=rank)
        # Without --all, the finding must be a cause of what the baseline showed.
        fails = self.first.baseline.failure is not None
        return ranked if self.find_all or not fails else self.found

    def _find(self, round_: Round) -> Culprit | None:
        prober = round_.prober
        if round_.baseline.failure:
            failures = FailureSearch(round_, self.surveys)
            self.suspects = lambda: failures.suspects()
            return failures.find()
        if random := [node for node in sorted(round_.active) if prober.graph.is_random(node)]:
            return _random_draws(round_, random)
        mismatch = MismatchSearch(round_, self.surveys, self.harmless)
        self.suspects = lambda: mismatch.suspects()
        try:
            return mismatch.find()
        finally:
            self.replay = self.replay or mismatch.replay

    def _judge_cut(self, before: Round, after: Round, gone: list[Node], unproved: list[Culprit]) -> None:
        journal, symptom = after.prober.journal, before.baseline.failure
        answer = Answer.GOOD if after.is_clean else Answer.BAD
        journal.record("prove", f"the model with {named(gone)} cut out", answer)
        if after.is_clean:
            _settle(unproved, "With it cut out and the reference's values fed in its place, the outputs recover.")
        elif symptom and fails_like(after.prober.graph, symptom)(after.baseline) is not Answer.BAD:
            rest = "fails in another way" if after.baseline.failure else "runs, and its outputs differ"
            _settle(unproved, f"With it cut out, that failure is gone. The rest of the model {rest}.")
            if not self.find_all:
                journal.note(f"Behind this finding, the rest of the model {rest}. --all goes on to that.")

    def _only_together(self) -> Culprit:
        nodes = tuple(node for each in self.harmless for node in each.nodes)
        culprit = Culprit(Kind.UNEXPLAINED, self.first.prober, nodes)
        culprit.unsettled("substitute", "These nodes are wrong, but none of them changes the outputs by itself.")
        return culprit

    def _search_body(self, body: Round) -> tuple[list[Culprit], list[Culprit]]:
        loop = SearchLoop(body, self.surveys, self.find_all)
        loop.run()
        return loop.ranked(), loop.harmless


def _settle(unproved: list[Culprit], text: str) -> None:
    for culprit in unproved:
        culprit.proved = True
        culprit.supported("cut out", text)
    unproved.clear()


def _random_draws(round_: Round, nodes: list[Node]) -> Culprit:
    prober = round_.prober
    alone = prober.alone(nodes[:1])
    prober.journal.record("reduce", f"{named(nodes[:1])}, which draws random numbers, alone", alone.answer())
    culprit = Culprit(Kind.NONDETERMINISTIC, prober, (nodes[0],), repeats=[(node,) for node in nodes[1:]])
    if alone.answer() is Answer.BAD:
        culprit.probe, culprit.differences = alone, alone.differences()
        culprit.supported("alone", "Converted alone, it draws other numbers than the reference did.")
    return culprit
