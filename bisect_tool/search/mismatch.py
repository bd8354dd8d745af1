"""Why the outputs differ: survey and replay first, and bisection where that hides the fault or finds none."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import differs, distance
from bisect_tool.graph.model import Node
from bisect_tool.search.classify import MOST_REPEATS, classify, is_rounding_noise, refine
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.drift import NEIGHBOURHOOD, small_errors
from bisect_tool.search.prober import Probe
from bisect_tool.search.proof import prove
from bisect_tool.search.reduce import reduce
from bisect_tool.search.replay import Replay, chose_fairly
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.rounds import Round, reaches_outputs
from bisect_tool.search.survey import Survey, full_surveys, tap_surveys
from bisect_tool.search.ties import tie_at, tie_in
from bisect_tool.search.topology import Boundary, Topology
from bisect_tool.text import counted

MOST_FALSE_SUSPECTS = 6
MOST_HARMLESS_PROBES = 6


@dataclass
class MismatchSearch:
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
        """The first cause. None means that a harmless fault was added, which must be cut out to see further."""
        round_ = self.round
        changed: Survey | None = None
        for survey in full_surveys(round_) if self.surveys else ():
            if survey.faithful:
                self.replay = Replay(round_, survey)
                break
            changed = survey
        if self.replay:
            if culprit := self._from_replay(self.replay):
                return culprit
        elif self.surveys and (tie := self._from_taps()) and tie.proved:
            return tie
        known = len(self.harmless)
        if (culprit := self._from_topology()) or len(self.harmless) > known:
            return culprit
        if self.replay is None and changed and self._is_as_wrong(changed):
            self.replay = Replay(round_, changed)
            if culprit := small_errors(self.replay):
                return culprit
        return self._unexplained()

    def _from_replay(self, replay: Replay) -> Culprit | None:
        prober = replay.prober
        wrong = replay.above(prober.gross)
        largest = max(replay.own, key=replay.own.__getitem__, default=None)
        prober.journal.record(
            "replay",
            f"{counted(len(wrong), 'tensor')} plainly wrong on the target's own inputs"
            + (f"; the largest own error is at {named([prober.graph.producer[largest]])}" if largest and wrong else ""),
        )
        self.suspects = lambda: [prober.graph.producer[name] for name in wrong]
        for position, tensor in enumerate(wrong):
            if len(self._refuted) >= MOST_FALSE_SUSPECTS:
                break
            if culprit := self._confirm(replay, tensor):
                self._note_harmless(replay, wrong[position + 1 :], culprit)
                return culprit
        replay = self.replay = replay.without(self._refuted)
        tie = tie_in(replay)
        if tie and tie.kind is not Kind.TIE:
            return self._proved(tie, replay)
        if tie and tie.proved:
            return tie
        other = small_errors(replay)
        if other and other.kind is not Kind.DRIFT:
            refine(other)
            return other
        return tie or other

    def _confirm(self, replay: Replay, tensor: str) -> Culprit | None:
        prober = replay.prober
        suspects = replay.behind(tensor)
        if any(not set(suspects).isdisjoint(each.nodes) for each in self.harmless):
            return None
        threshold = _threshold(prober.tolerance.relative, replay.own[tensor])
        scope = {node for node in self.round.active if not suspects[-1] < node}

        def within(most: int) -> Probe | None:
            return reduce(prober, suspects, scope, lambda each: each.answer(threshold), [tensor], most)

        many_harmless = len(self.harmless) >= MOST_HARMLESS_PROBES
        probe = None if many_harmless else within(0)
        if probe is None:
            if not reaches_outputs(prober, *replay.errors_of([tensor])):
                return None
            probe = within(NEIGHBOURHOOD)
        culprit = classify(prober, probe, threshold) if probe else None
        if culprit is None or culprit.kind in (Kind.TIE, Kind.DRIFT):
            self._refuted.append(tensor)
            return None
        culprit.supported(
            "replay", f"In the whole model, it is wrong on the target's own inputs ({replay.survey.how})."
        )
        return self._proved(culprit, replay)

    def _note_harmless(self, replay: Replay, tensors: list[str], cause: Culprit) -> None:
        """A culprit that explains everything leaves the other wrong nodes with nothing to answer for."""
        prober = replay.prober
        others = [name for name in tensors if set(replay.behind(name)).isdisjoint(cause.all_nodes)]
        for tensor in others[: MOST_HARMLESS_PROBES if cause.proved else 0]:
            probe = prober.alone(replay.behind(tensor))
            if len(probe.nodes) == 1 and probe.wrong(prober.gross) and not reaches_outputs(prober, probe.wrong()):
                self._proved(classify(prober, probe, prober.tolerance.relative), replay)

    def _proved(self, culprit: Culprit, replay: Replay | None) -> Culprit | None:
        if prove(self.round, culprit, replay):
            refine(culprit)
            return culprit
        assert culprit.probe
        # What cancels to nearly zero is all noise, and not worth a note.
        if any(
            differs(culprit.probe.expected[n], v, culprit.prober.tolerance) for n, v in culprit.probe.wrong().items()
        ):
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
        prober = self.round.prober
        topology = Topology(self.round)
        self.suspects = lambda: topology.suspects
        plain = _threshold(prober.tolerance.relative, self.round.baseline.error)
        known = len(self.harmless)
        for threshold in dict.fromkeys(
            [plain, prober.tolerance.relative, min(prober.tolerance.relative, 5 * prober.rounding)]
        ):

            def judge(probe: Probe, threshold: float = threshold) -> Answer:
                answer = probe.answer(threshold)
                healed = answer is Answer.BAD and not reaches_outputs(prober, probe.wrong(threshold))
                return Answer.GOOD if healed else answer

            boundary = topology.bisect(judge)
            culprit = self._at(boundary, threshold)
            if culprit:
                culprit.supported(
                    "bisect",
                    f"A binary search of the graph ends at {named(boundary.suspects)}, "
                    f"after {counted(boundary.probes, 'probe')}.",
                )
                culprit.experiments.insert(0, culprit.experiments.pop())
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
        if culprit.kind is Kind.DRIFT:
            return None
        faint = probe.error < prober.gross and not prober.graph.has_body(culprit.nodes[0])
        if faint and (probe.error <= prober.rounding or is_rounding_noise(culprit)):
            return None
        return self._proved(culprit, None)

    def _tie_among(self, steps: list[Node], part: Probe) -> Culprit | None:
        if tie := self._from_taps():
            return tie
        prober, wrong = self.round.prober, part.wrong()
        for node in steps:
            choice = choice_of(node)
            if choice in wrong and chose_fairly(
                prober, node, prober.values, prober.values[choice], wrong[choice], exact=False
            ):
                culprit = tie_at(self.round, node, part.actual, exact=False)
                return culprit if culprit.kind is Kind.TIE else self._proved(culprit, None)
        return None

    def _only_inherits(self, boundary: Boundary, threshold: float) -> bool:
        """Whether the suspects merely magnify a small error that they are given."""
        prober, part = self.round.prober, boundary.probe
        inputs = [
            name for node in boundary.suspects for name in node.reads if prober.graph.producer.get(name) in part.nodes
        ]
        tapped = prober.watch(
            part, [name for name in inputs if name in prober.values and name not in prober.graph.static]
        )
        limit = part.tolerance.at(threshold)
        wrong = [name for name in part.wrong(threshold) if name in tapped.values]
        if not wrong or not any(differs(prober.values[name], tapped.values[name], limit) for name in wrong):
            return False
        replayed = dict(prober.reference.rerun(boundary.suspects, tapped.values, tolerant=True))
        return all(name in replayed and not differs(replayed[name], tapped.values[name], limit) for name in wrong)

    def _is_as_wrong(self, survey: Survey) -> bool:
        """Noise never repeats exactly under other fusions, but its size does."""
        baseline = self.round.baseline
        before, after = (
            distance(baseline.errors, baseline.expected, each, baseline.tolerance)
            for each in (baseline.actual, survey.values)
        )
        return after > before / 4

    def _unexplained(self) -> Culprit:
        prober, baseline = self.round.prober, self.round.baseline
        culprit = Culprit(Kind.UNEXPLAINED, prober, tuple(self.suspects()))
        repeats = (prober.vary(baseline, warmups=count) for count in range(1, MOST_REPEATS + 1))
        if any(not again.failure and not self.round.reproduces(again.actual) for again in repeats):
            culprit.kind = Kind.NONDETERMINISTIC
            culprit.supported("repeat", "Run again on the same inputs, the same converted model gave other outputs.")
        culprit.unsettled("bisect", "The error first shows at these nodes, but no small group around them is at fault.")
        if not self.surveys:
            culprit.not_run("survey", "--strategy bisect leaves out the survey, which is what can show drift.")
        elif self.replay is None:
            culprit.not_run("survey", "The target's inner tensors could not be read without changing the outputs.")
        return culprit


def _threshold(least: float, seen: float) -> float:
    """Low enough to keep a fault as large as `seen`, and high enough not to slip into noise on the way."""
    return max(least, min(seen / 10, 0.03))
