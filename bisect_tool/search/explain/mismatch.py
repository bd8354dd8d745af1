"""Why the outputs differ: survey and replay first, and bisection where that hides the fault or finds none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import differs, distance
from bisect_tool.graph.model import Node
from bisect_tool.search.bisect.topology import Boundary, Topology
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.rounds import Round, reaches_outputs
from bisect_tool.search.prove.drift import small_errors
from bisect_tool.search.prove.proof import blame_by_replay, prove
from bisect_tool.search.prove.quantisation import weigh_quantisation
from bisect_tool.search.prove.ties import tie_at, tie_in
from bisect_tool.search.reduce.classify import classify, is_rounding_noise
from bisect_tool.search.reduce.nodes import reduce
from bisect_tool.search.reduce.refine import refine
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.survey.inner_tensors import Survey, best_survey, tap_surveys
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.search.survey.replay import Replay, chose_fairly
from bisect_tool.targets.contract import Capability
from bisect_tool.text import counted
from bisect_tool.thresholds import (
    AS_WRONG,
    BISECTED_ROUNDINGS,
    KEPT_SHARE_OF_ERROR,
    MOST_REPEATS,
    MOST_SUSPECTS,
    NEIGHBOURHOOD,
    UNMISTAKABLE_ERROR,
)


@dataclass
class MismatchSearch:
    """One round's search for the first cause of wrong outputs."""

    round: Round
    surveys: bool
    harmless: list[Culprit]
    """Grows as wrong nodes turn out not to matter."""
    replay: Replay | None = None
    """Of the best survey of every tensor, if there was one."""
    suspects: Callable[[], list[Node]] = list
    _refuted: list[str] = field(default_factory=list)
    _tapped: bool = False

    def find(self) -> Culprit | None:
        """None means that a harmless fault was added, which must be cut out to see further."""
        round_, prober = self.round, self.round.prober
        bisects = prober.can(Capability.SLICES) and not round_.granted
        int8 = prober.target.precision == "int8"  # Every cut is a little wrong, and so is every survey.
        survey = best_survey(round_) if self.surveys or int8 or not bisects else None
        # With stock settings, the exact run has agreed. What is left is rounding, which no two conversions repeat.
        is_rounding = survey and prober.target.is_stock and not survey.faithful and self._is_as_wrong(survey)
        if survey and (survey.faithful or int8 or is_rounding):
            self.replay = replay_of(round_, survey)
            if culprit := self._from_replay(self.replay):
                return culprit
        elif self.surveys and bisects and (tie := self._from_taps()) and tie.proved:
            return tie
        known = len(self.harmless)
        if bisects and ((culprit := self._from_topology()) or len(self.harmless) > known):
            return culprit
        if self.replay is None and survey and self._is_as_wrong(survey):
            self.replay = replay_of(round_, survey)
            if culprit := small_errors(self.replay):
                return culprit
        return self._unexplained(bisects)

    def _from_replay(self, replay: Replay) -> Culprit | None:
        prober, wrong = replay.prober, replay.plainly_wrong()
        if not prober.can(Capability.CONVERTS) or replay.is_quantised:
            _note_coverage(replay)
        largest = (
            f", most of all at {named(replay.behind(max(wrong, key=replay.own.__getitem__))[-1:])}" if wrong else ""
        )
        prober.journal.record(
            "replay", f"{counted(len(wrong), 'tensor')} wrong for the inputs that their nodes got{largest}"
        )
        self.suspects = lambda: [prober.graph.producer[name] for name in wrong]
        for position, tensor in enumerate(wrong):
            if len(self._refuted) >= MOST_SUSPECTS:
                break
            if culprit := self._confirm(replay, tensor):
                self._note_harmless(replay, wrong[position + 1 :], culprit)
                return culprit
        if replay.is_quantised:
            return weigh_quantisation(replay)
        replay = self.replay = replay.without(self._refuted)
        tie = tie_in(replay)
        if tie and tie.kind is not Kind.TIE:
            return self._proved(tie, replay)
        if tie and tie.proved:
            return tie
        other = small_errors(replay)
        if other and other.is_fault and other.probe:
            refine(other)
        return other if other and other.is_fault else tie or other

    def _confirm(self, replay: Replay, tensor: str) -> Culprit | None:
        prober, suspects = replay.prober, replay.behind(tensor)
        if any(not set(suspects).isdisjoint(each.nodes) for each in self.harmless):
            return None
        threshold = _threshold(prober.tolerance.relative, replay.own[tensor])
        scope = {node for node in self.round.active if not suspects[-1] < node}

        def within(most: int) -> Probe | None:
            return reduce(prober, suspects, scope, lambda each: each.answer(threshold), [tensor], most)

        probe = None if len(self.harmless) >= MOST_SUSPECTS else within(0)
        if probe is None:
            if not reaches_outputs(prober, *replay.errors_of([tensor])):
                return None
            if not prober.can_run_alone(suspects):
                return blame_by_replay(replay, tensor, prober.gross)
            probe = within(NEIGHBOURHOOD)
        culprit = classify(prober, probe, threshold) if probe else None
        if culprit is None or culprit.is_noise:
            self._refuted.append(tensor)
            return None
        culprit.add(Fact.WRONG_ON_OWN_INPUTS, difference=replay.own_difference(tensor), detail=replay.survey.how)
        return self._proved(culprit, replay)

    def _note_harmless(self, replay: Replay, tensors: list[str], cause: Culprit) -> None:
        """A culprit that explains everything leaves the other wrong nodes with nothing to answer for."""
        prober = replay.prober
        others = [name for name in tensors if set(replay.behind(name)).isdisjoint(cause.all_nodes)]
        for tensor in others[: MOST_SUSPECTS if cause.proved else 0]:
            probe = prober.alone(replay.behind(tensor))
            if len(probe.nodes) == 1 and probe.wrong(prober.gross) and not reaches_outputs(prober, probe.wrong()):
                self._proved(classify(prober, probe, prober.tolerance.relative), replay)

    def _proved(self, culprit: Culprit, replay: Replay | None) -> Culprit | None:
        if prove(self.round, culprit, replay):
            refine(culprit)
            return culprit
        probe = culprit.probe
        assert probe
        # What cancels to nearly zero is all noise, and not worth a note.
        if any(differs(probe.expected[name], value, culprit.prober.tolerance) for name, value in probe.wrong().items()):
            self.harmless.append(culprit)
        return None

    def _from_taps(self) -> Culprit | None:
        if self._tapped:
            return None
        self._tapped = True
        survey = next((each for each in tap_surveys(self.round) if each.faithful), None)
        tie = tie_in(Replay(self.round, survey)) if survey else None
        return self._proved(tie, None) if tie and tie.kind is not Kind.TIE else tie

    def _from_topology(self) -> Culprit | None:
        """Look for a plain error first, so that noise near the tolerance cannot lead the search astray."""
        prober, known = self.round.prober, len(self.harmless)
        topology, limit = Topology(self.round), prober.tolerance.relative
        self.suspects = lambda: topology.suspects
        plain, finest = _threshold(limit, self.round.baseline.error), min(limit, BISECTED_ROUNDINGS * prober.rounding)
        for threshold in dict.fromkeys([plain, limit, finest]):

            def judge(probe: Probe, threshold: float = threshold) -> Answer:
                answer = probe.answer(threshold)
                healed = answer is Answer.BAD and not reaches_outputs(prober, probe.wrong(threshold))
                return Answer.GOOD if healed else answer

            boundary = topology.bisect(judge, partial(Probe.answer, threshold=threshold))
            culprit = self._at(boundary, threshold)
            if culprit:
                culprit.evidence.insert(0, Evidence(Fact.BISECTED, tuple(boundary.suspects), boundary.probes))
            if culprit or len(self.harmless) > known:
                return culprit
        return None

    def _at(self, boundary: Boundary, threshold: float) -> Culprit | None:
        prober, part = self.round.prober, boundary.probe
        wrong = part.wrong(threshold)
        steps = [node for node in boundary.suspects if node in self.round.steps]
        if steps and (tie := self._tie_among(steps, part)):
            return tie
        threshold = _threshold(threshold, part.error)

        def within(most: int) -> Probe | None:
            watch = [name for name in wrong if prober.graph.producer.get(name) in boundary.suspects]
            return reduce(prober, boundary.suspects, set(part.nodes), lambda each: each.answer(threshold), watch, most)

        probe = within(NEIGHBOURHOOD)
        # A tie can stay harmless until a node far behind it, and the noise that it needs is that of the whole model.
        if probe is None and (tie := self._from_taps()) and tie.proved:
            return tie
        if probe is None and len(part.nodes) > NEIGHBOURHOOD and not self._only_inherits(boundary, threshold):
            probe = within(len(part.nodes))
        if probe is None:
            return None
        culprit = classify(prober, probe, threshold)
        if culprit.kind is Kind.TIE:
            return self._tie_among([node for node in self.round.steps if node in probe.nodes], probe)
        faint = probe.error < prober.gross and not prober.graph.has_body(culprit.nodes[0])
        if culprit.is_noise or (faint and (probe.error <= prober.rounding or is_rounding_noise(culprit))):
            return None
        return self._proved(culprit, None)

    def _tie_among(self, steps: list[Node], part: Probe) -> Culprit | None:
        if tie := self._from_taps():
            return tie
        prober, wrong, values = self.round.prober, part.wrong(), self.round.prober.values
        for node in steps:
            choice = choice_of(node)
            if choice in wrong and chose_fairly(prober, node, values, values[choice], wrong[choice], exact=False):
                culprit = tie_at(self.round, node, part.actual, exact=False)
                return culprit if culprit.kind is Kind.TIE else self._proved(culprit, None)
        return None

    def _only_inherits(self, boundary: Boundary, threshold: float) -> bool:
        """Whether the suspects merely magnify a small error that they are given."""
        prober, part, graph = self.round.prober, boundary.probe, self.round.prober.graph
        inputs = [name for node in boundary.suspects for name in node.reads if graph.producer.get(name) in part.nodes]
        tapped = prober.watch(part, [name for name in inputs if name in prober.values and name not in graph.static])
        limit = part.tolerance.at(threshold)
        wrong = [name for name in part.wrong(threshold) if name in tapped.values]
        if not wrong or not any(differs(prober.values[name], tapped.values[name], limit) for name in wrong):
            return False
        replayed = dict(prober.reference.rerun(boundary.suspects, tapped.values, tolerant=True))
        return all(name in replayed and not differs(replayed[name], tapped.values[name], limit) for name in wrong)

    def _is_as_wrong(self, survey: Survey) -> bool:
        baseline = self.round.baseline
        before, after = (
            distance(baseline.errors, baseline.expected, each, baseline.tolerance)
            for each in (baseline.actual, survey.values)
        )
        return after > AS_WRONG * before

    def _unexplained(self, bisected: bool) -> Culprit:
        prober, baseline = self.round.prober, self.round.baseline
        culprit = Culprit(prober, tuple(self.suspects()))
        repeats = (prober.vary(baseline, warmups=count) for count in range(1, MOST_REPEATS + 1))
        if any(not again.failure and not self.round.reproduces(again.actual) for again in repeats):
            culprit.add(Fact.OUTPUTS_CHANGE_WHEN_REPEATED)
        if bisected or self.replay:
            culprit.add(Fact.NO_GROUP_AT_FAULT if bisected else Fact.NOTHING_READ_EXPLAINS)
        if self.replay is None:
            culprit.add(Fact.SURVEY_IMPOSSIBLE if self.surveys or not bisected else Fact.SURVEY_SKIPPED)
        return culprit


def _note_coverage(replay: Replay) -> None:
    prober = replay.prober
    nodes = [node for node in prober.graph.operators if not prober.graph.is_static(node)]
    if prober.untouched and len(replay.round.active) == len(prober.graph.operators):
        read = sum(any(name in replay.seen for name in node.writes) for node in nodes)
        prober.journal.note(Evidence(Fact.NODES_READ, count=read, total=len(nodes), name=prober.target.title))
    if replay.is_quantised and prober.target.precision != "int8":
        prober.journal.note(Evidence(Fact.TENSORS_ARE_QUANTISED))


def _threshold(least: float, seen: float) -> float:
    """Low enough to keep a fault as large as `seen`, and high enough not to slip into noise on the way."""
    return max(least, min(KEPT_SHARE_OF_ERROR * seen, UNMISTAKABLE_ERROR))
