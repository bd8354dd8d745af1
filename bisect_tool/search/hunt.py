"""The search's outer loop: find a cause, cut it out, and go on until the outputs are accounted for."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bisect_tool.graph.model import Node
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.failures import FailureSearch, fails_like
from bisect_tool.search.inside import bodies_of
from bisect_tool.search.mismatch import MismatchSearch
from bisect_tool.search.replay import Replay
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.rounds import Round
from bisect_tool.targets.reference import ReferenceFailure
from bisect_tool.text import counted

MOST_ROUNDS = 6  # To prove the first finding. With --all there is no limit.
ENDS_THE_SEARCH = (Kind.DRIFT, Kind.UNEXPLAINED)


@dataclass
class Hunt:
    first: Round
    surveys: bool = True
    find_all: bool = False
    found: list[Culprit] = field(default_factory=list)
    harmless: list[Culprit] = field(default_factory=list)
    replay: Replay | None = None
    suspects: Callable[[], list[Node]] = list
    """The nodes still in question, if the search is stopped."""

    def run(self) -> None:
        round_, pending = self.first, list[Culprit]()
        for rounds in range(1, len(round_.active) + 1):
            known = len(self.harmless)
            culprit = self._find(round_)
            if culprit:
                self.found += self._descend(culprit)
                if culprit.proved and pending:
                    _settle(pending, f"With it cut out, what still differs is explained by {named(culprit.nodes)}.")
                pending += [] if culprit.proved else [culprit]
                stuck = culprit.kind in ENDS_THE_SEARCH or (
                    culprit.probe is None and culprit.kind is Kind.NONDETERMINISTIC and not _is_random(culprit)
                )
                if stuck or (not pending and not self.find_all):
                    break
            if rounds >= MOST_ROUNDS and not self.find_all and self.found:
                break
            gone = [node for each in ([culprit] if culprit else self.harmless[known:]) for node in each.all_nodes]
            before, round_ = round_, round_.without(gone)
            self._judge_cut(before, round_, gone, pending)
            if round_.is_clean or (self.found and not pending and not self.find_all):
                break
            if round_.baseline.failure and not self.first.baseline.failure:
                for culprit in pending:
                    culprit.not_run("cut out", f"The model cannot be tried without it: {round_.baseline.failure}.")
                pending.clear()
                round_.lab.journal.note(
                    "The search for further faults stopped: the rest of the model does not run alone."
                )
                break
        for culprit in pending:
            if culprit.kind not in ENDS_THE_SEARCH:
                culprit.unsettled("cut out", "With it cut out the outputs still differ, so it is not the only cause.")
        if not self.found:
            self.found.append(self._only_together())

    def ranked(self) -> list[Culprit]:
        """Real faults in the graph's order, then what is open, then what is nobody's fault."""

        def rank(culprit: Culprit) -> tuple[int, tuple[int, ...]]:
            order = {Kind.UNEXPLAINED: 1, Kind.TIE: 2, Kind.DRIFT: 3}.get(culprit.kind, 2 if _is_random(culprit) else 0)
            return order, culprit.position

        ranked = sorted(self.found, key=rank)
        # Without --all, the finding must be a cause of what the baseline showed.
        fails = self.first.baseline.failure is not None
        return ranked if self.find_all or not fails else self.found

    def _find(self, round_: Round) -> Culprit | None:
        lab = round_.lab
        if round_.baseline.failure:
            failures = FailureSearch(round_, self.surveys)
            self.suspects = lambda: failures.suspects()
            return failures.find()
        if random := [node for node in sorted(round_.active) if lab.graph.is_random(node)]:
            return _random_draws(round_, random)
        mismatch = MismatchSearch(round_, self.surveys, self.harmless)
        self.suspects = lambda: mismatch.suspects()
        try:
            return mismatch.find()
        finally:
            self.replay = self.replay or mismatch.replay

    def _judge_cut(self, before: Round, after: Round, gone: list[Node], pending: list[Culprit]) -> None:
        journal, symptom = after.lab.journal, before.baseline.failure
        answer = Answer.GOOD if after.is_clean else Answer.BAD
        journal.record("prove", f"the model with {named(gone)} cut out", answer)
        if after.is_clean:
            _settle(pending, "With it cut out and the reference's values fed in its place, the outputs recover.")
        elif symptom and fails_like(after.lab.graph, symptom)(after.baseline) is not Answer.BAD:
            rest = "fails in another way" if after.baseline.failure else "runs, and its outputs differ"
            _settle(pending, f"With it cut out, that failure is gone. The rest of the model {rest}.")
            if not self.find_all:
                journal.note(f"Behind this finding, the rest of the model {rest}. --all goes on to that.")

    def _only_together(self) -> Culprit:
        nodes = tuple(node for each in self.harmless for node in each.nodes)
        culprit = Culprit(Kind.UNEXPLAINED, self.first.lab, nodes)
        culprit.unsettled("substitute", "These nodes are wrong, but none of them changes the outputs by itself.")
        return culprit

    def _descend(self, outer: Culprit) -> list[Culprit]:
        """The faults inside the culprit's body, or the culprit itself if it has none."""
        lab, probe = outer.lab, outer.probe
        if (
            probe is None
            or len(outer.nodes) != 1
            or not lab.graph.has_body(node := outer.nodes[0])
            or _is_random(outer)
        ):
            return [outer]
        tolerance = lab.tolerance.inside().at(outer.threshold or lab.tolerance.relative)
        tried = 0
        try:
            for where, graph, feeds in bodies_of(lab, node, untaken=probe.failure is not None):
                lab.journal.doing(f"Converting {where} alone")
                inner = lab.around(graph, feeds, tolerance)
                body = inner.probe(graph.operators, graph.frontier(graph.operators))
                answer = fails_like(graph, probe.failure, strictly=False)(body) if probe.failure else body.answer()
                lab.journal.record("inside", f"{named([node])}: {where} alone", answer)
                if answer is Answer.BAD:
                    return self._search_body(outer, Round(inner, frozenset(graph.operators), body), where)
                if answer is Answer.UNTESTABLE:
                    outer.not_run("inside", f"{where.capitalize()} cannot be tried alone: {body.failure}.")
                    return [outer]
                tried += 1
        except (KeyError, ReferenceFailure):
            if not tried:
                outer.not_run("inside", "Its body cannot be run by itself, so the search did not go into it.")
                return [outer]
        outer.supported("inside", f"Its body is right when converted by itself ({counted(tried, 'run')} tried).")
        return [outer]

    def _search_body(self, outer: Culprit, body: Round, where: str) -> list[Culprit]:
        hunt = Hunt(body, self.surveys, self.find_all)
        hunt.run()
        inner = hunt.ranked()
        # A target that has no If refuses this one just as it refuses the ones inside.
        same_refusal = outer.kind is Kind.UNSUPPORTED and [node.op_type for node in inner[0].nodes] == [
            outer.nodes[0].op_type
        ]
        if inner[0].kind is Kind.UNEXPLAINED or same_refusal:
            outer.unsettled("inside", f"{where.capitalize()} goes wrong by itself too, with no other node to blame.")
            return [outer]
        for culprit in (*inner, *hunt.harmless):
            top = culprit
            while top.outer:
                top = top.outer
            top.outer = outer
        for culprit in inner:
            culprit.supported("inside", f"It lies within {named(outer.nodes)}, and shows in {where}.")
        self.harmless += hunt.harmless
        return inner


def _settle(pending: list[Culprit], text: str) -> None:
    for culprit in pending:
        culprit.proved = True
        culprit.supported("cut out", text)
    pending.clear()


def _is_random(culprit: Culprit) -> bool:
    return culprit.kind is Kind.NONDETERMINISTIC and any(map(culprit.lab.graph.is_random, culprit.nodes))


def _random_draws(round_: Round, nodes: list[Node]) -> Culprit:
    lab = round_.lab
    alone = lab.alone(nodes[:1])
    lab.journal.record("reduce", f"{named(nodes[:1])}, which draws random numbers, alone", alone.answer())
    culprit = Culprit(Kind.NONDETERMINISTIC, lab, (nodes[0],), repeats=[(node,) for node in nodes[1:]])
    if alone.answer() is Answer.BAD:
        culprit.probe, culprit.differences = alone, alone.differences()
        culprit.supported("alone", "Converted alone, it draws other numbers than the reference did.")
    return culprit
