"""The search in a model that is already converted. It cannot be cut, so replay and substitution do all the work."""

from dataclasses import dataclass, field

from bisect_tool.compare.difference import compare
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.drift import small_errors
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.proof import MOST_OF_IT, Shares, explains, surveyed_repeats
from bisect_tool.search.quantisation import holds_8_bit_values, weigh_quantisation
from bisect_tool.search.replay import Replay, trusted_replay
from bisect_tool.search.result import Cause, Kind
from bisect_tool.search.rounds import Round, reaches_outputs
from bisect_tool.search.ties import tie_in
from bisect_tool.search.wording import finding_of
from bisect_tool.targets.sealed import Sealed

MOST_SUSPECTS = 12
MOST_FUSED = 12
NAMES_A_NODE = (Kind.OPERATOR, Kind.FUSION, Kind.TIE)


@dataclass
class SealedDiagnosis(Diagnosis):
    """Also for an int8 conversion of our own, since a slice would be calibrated otherwise."""

    fresh: Prober | None = None
    """The same model on a float conversion of our own."""
    keeps_float: bool = False
    """Whether the target can quantise again with some nodes left in float."""
    _fresh: Diagnosis | None = field(default=None, init=False)

    def explain(self, baseline: Probe) -> None:
        prober = self.prober
        if baseline.failure and not isinstance(prober.target, Sealed):
            self._explain_failure(baseline)
            return
        own: list[Culprit] = []
        if not baseline.failure:
            self.replay = trusted_replay(Round(prober, frozenset(prober.graph.operators), baseline))
            self._note_coverage()
            own = self._from_replay(self.replay) if self.replay else []
        if self.agrees(baseline):
            return
        self.culprits = own or [self._unexplained(baseline)]
        for culprit in self.culprits:
            culprit.sealed = self.title
        if self.fresh:
            self._compare_with(self._diagnose_fresh(), baseline)

    def _diagnose_fresh(self) -> Diagnosis:
        assert self.fresh
        self._fresh = Diagnosis(self.fresh, self.surveys, self.find_all, self.criterion, title="a fresh conversion")
        self._fresh.run()
        return self._fresh

    def _explain_failure(self, baseline: Probe) -> None:
        """Which nodes fail in int8 does not depend on their calibration, so slices can show it."""
        assert self.fresh
        if self.fresh.baseline().failure:
            fresh = self._diagnose_fresh()
            self.culprits, self.loop = fresh.culprits, fresh.loop
            self.culprits[0].supported("fresh", "This was shown in float, so quantising is not its cause.")
        else:
            super().explain(baseline)
            self.culprits[0].supported("fresh", "In float, the model runs.")

    def _note_coverage(self) -> None:
        graph = self.prober.graph
        nodes = [node for node in graph.operators if not graph.is_static(node)]
        seen = self.replay.seen if self.replay else self.prober.reference.outputs
        count = sum(any(name in seen for name in node.writes) for node in nodes)
        rest = "" if count == len(nodes) else " The others have lost their names, or were fused."
        self.prober.journal.note(
            f"The outputs of {count:,} of {len(nodes):,} nodes could be read in {self.title}.{rest}"
        )

    def _from_replay(self, replay: Replay) -> list[Culprit]:
        prober = self.prober
        if prober.target.precision == "int8" or holds_8_bit_values(replay):
            if prober.target.precision != "int8":
                prober.journal.note("Its tensors are quantised. --precision int8 judges it with a tolerance for that.")
            self.quantisation, culprit = weigh_quantisation(replay, self.agrees, self.keeps_float)
            return [culprit]
        faults: list[Culprit] = []
        for tensor in replay.above(prober.gross)[:MOST_SUSPECTS]:
            known = {node for fault in faults for node in fault.all_nodes}
            if known.isdisjoint(replay.behind(tensor)) and reaches_outputs(prober, *replay.errors_of([tensor])):
                faults.append(_fault_at(replay, tensor))
                if faults[-1].proved:
                    break
        if len(faults) > 1 and explains(replay, *replay.errors_of(replay.above(prober.gross))):
            for fault in faults:
                fault.proved = fault.kind is not Kind.UNEXPLAINED
                fault.supported("substitute", "With all wrong results put in together, the outputs come back.")
        if faults:
            return faults
        found = tie_in(replay) or small_errors(replay)
        return [found] if found else []

    def _unexplained(self, baseline: Probe) -> Culprit:
        culprit = Culprit(Kind.UNEXPLAINED, self.prober, ())
        if baseline.failure:
            culprit.not_run("replay", f"Nothing can be read from {self.title}: {baseline.failure}.")
        elif self.replay:
            culprit.unsettled("replay", "No tensor that could be read accounts for the difference.")
        else:
            culprit.not_run("replay", f"The inner tensors of {self.title} could not be read.")
        return culprit

    def _compare_with(self, fresh: Diagnosis, baseline: Probe) -> None:
        own = self.culprits[0]
        assert fresh.baseline
        if not fresh.culprits:
            if self.quantisation:
                own.supported("fresh", "A fresh conversion in float is right.")
            else:
                own.supported("fresh", "A fresh conversion of the same model is right.")
                own.causes.append(Cause("conversion", "Your file is wrong, and our fresh conversion is right."))
            return
        found = fresh.culprits[0]
        same_outputs = not (baseline.failure or fresh.baseline.failure) and Round(
            self.prober, frozenset(), baseline
        ).reproduces(fresh.baseline.actual)
        is_fault = found.kind not in (Kind.TIE, Kind.DRIFT, Kind.UNEXPLAINED)
        if own.kind in NAMES_A_NODE and not set(own.all_nodes).isdisjoint(found.all_nodes):
            found.supported("inside", f"Replayed on the tensors in {self.title}, the same node shows the same.")
        elif self.quantisation and is_fault and not fresh.baseline.failure:
            found.supported("fresh", "This was shown on a fresh conversion in float, so quantising is not its cause.")
        elif same_outputs or (own.kind is Kind.UNEXPLAINED and is_fault):
            whose = "gives the same outputs as" if same_outputs else "behaves otherwise than"
            found.unsettled("inside", f"This was shown only on a fresh conversion, which {whose} {self.title}.")
            found.proved = found.proved and same_outputs
        else:
            own.unsettled("fresh", f"A fresh conversion has a finding of its own: {finding_of(found).summary}")
            if not is_fault and own.kind in (Kind.OPERATOR, Kind.FUSION):
                own.causes.append(Cause("conversion", "Your file has this fault, and our fresh conversion has not."))
            return
        self.culprits, self.loop = fresh.culprits, fresh.loop
        self.replay = self.replay or fresh.replay

    def baseline_of(self, culprit: Culprit) -> Probe | None:
        if self._fresh and culprit in self._fresh.culprits:
            return self._fresh.baseline
        return None if culprit.sealed else super().baseline_of(culprit)


def _fault_at(replay: Replay, tensor: str) -> Culprit:
    prober, nodes = replay.prober, tuple(replay.behind(tensor))
    narrowed = len(nodes) <= MOST_FUSED and len(replay.seen) > len(prober.graph.outputs)
    kind = Kind.OPERATOR if len(nodes) == 1 else Kind.FUSION if narrowed else Kind.UNEXPLAINED
    due = dict(prober.reference.rerun(nodes, replay.seen, tolerant=True))[tensor]
    difference = compare(tensor, due, replay.seen[tensor], prober.tolerance.inside())
    culprit = Culprit(kind, prober, nodes, differences=(difference,), seen=LazyTensors({tensor: replay.seen}))
    culprit.supported("replay", f"Its result is wrong for the inputs that it really got: {difference}.")
    if kind is Kind.UNEXPLAINED:
        culprit.not_run("replay", "No tensor between these nodes could be read.")
        return culprit
    culprit.repeats, carriers = surveyed_repeats(replay, culprit, prober.gross)
    culprit.proved = explains(replay, *replay.errors_of(carriers))
    explained = 1.0 if culprit.proved else Shares(replay).of(carriers)[0]
    culprit.proved = explained >= MOST_OF_IT
    record = culprit.supported if culprit.proved else culprit.unsettled
    record(
        "substitute", f"Its own error, put into the reference, brings back {max(explained, 0):.0%} of the difference."
    )
    prober.journal.record("prove", f"{named(nodes)} substituted into the reference explains {max(explained, 0):.0%}")
    return culprit
