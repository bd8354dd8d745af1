"""The loop of `fix` and `convert`: check the whole model, cure what is wrong, and check again until it matches."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bisect_tool.compare.rows import match_rows
from bisect_tool.graph.protos import all_nodes
from bisect_tool.repair.cutting import cut_before, is_tail
from bisect_tool.repair.fault_cure import Describe, as_the_user_knows, cure_fault
from bisect_tool.repair.int8 import with_floats_kept
from bisect_tool.repair.latency import time_models
from bisect_tool.repair.remedies import Remedies, with_setting
from bisect_tool.repair.result import FaultFix, Repair
from bisect_tool.repair.same_outputs import prove_same_outputs
from bisect_tool.repair.variant import Reach, Variant
from bisect_tool.rewrite.equivalence import Equivalence, NotEquivalent
from bisect_tool.rewrite.rule import Declined
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Answer, Finding, Kind
from bisect_tool.text import quoted

MOST_CURES = 40  # Ends a loop in which each cure brings on the next fault.
OUT_OF_TIME = "--timeout ran out. The same command goes on from here, since it reuses the probes that were cached."
BEYOND_REWRITES = {
    Kind.DRIFT: "No node is at fault, and no rewrite removes rounding that adds up. If that error is acceptable, "
    "give a wider --tolerance.",
    Kind.REFERENCE: "The target is right and the reference is wrong, so there is nothing to cure.",
    Kind.UNEXPLAINED: "No experiment settled which nodes are at fault, so there is nothing to rewrite.",
    Kind.EXPORT: "The ONNX model is wrong already, so it has to be exported again.",
    Kind.TIE: "A tie does not account for all of the difference, and the rest was not found.",
}


class Stuck(Exception):
    """Nothing that is allowed cures what is left. The message says why."""


@dataclass(frozen=True)
class Allowed:
    """What a cure may do besides rewriting."""

    settings: bool = False
    """Change the target's settings, and the types of inputs and outputs, which only a shipped folder can carry."""
    cut_ties: bool = False
    cut_tail: bool = False


class Repairer:
    """Cures one model on one target. `variant` is how far it has come, however it ends."""

    def __init__(self, run: OpenRun, describe: Describe, allowed: Allowed) -> None:
        self._describe, self._allowed = describe, allowed
        self.first = self.variant = self.standard = Variant(run, run.graph, run.target, run.samples[0].load())
        """`standard` is what a cured model must equal: the user's, but for a cut."""
        self._remedies = Remedies(self.first, allowed.settings)
        self.tie: Finding | None = None
        self.is_rounding = False
        """It matches, but for rounding that the search has put down to no node."""
        self.proof: Equivalence | None = None

    def cure(self, start: Variant, search_seconds: float = math.inf) -> None:
        """Ends with a `variant` that matches, or whose only difference is `tie`. Raises `Stuck` or `OutOfTime`.

        `search_seconds` are for the faults that take a search, after the remedies have done what they can.
        """
        self._search_seconds = search_seconds
        self.variant, self.tie, self.proof, self.is_rounding = start, None, None, False
        self.standard = self.standard if start.cuts else self.first
        for _ in range(MOST_CURES):
            if self.tie or self.is_rounding or self.variant.mismatch is None:
                return self._prove()
            self.variant = self._next(self.variant)
        raise Stuck(f"The model still differs after {MOST_CURES} cures, which is the limit.")

    def _next(self, variant: Variant) -> Variant:
        assert variant.mismatch
        sizes = " at another size" if variant.reach is Reach.SECOND_CALL else ""
        variant.run.journal.record("fix", f"whole model{sizes}: {what_is_wrong(variant.mismatch)}", Answer.BAD)
        # The run that `fix` starts from has diagnosed this very model, and left its probes in the cache.
        is_diagnosed = variant is self.first and not self._allowed.settings and not variant.failure
        if not is_diagnosed and (cured := self._remedies.cure(variant)):
            return cured
        if self._search_seconds < math.inf and variant.failure and self._remedies.uncured:
            raise Stuck(f"With more left free, these go wrong, and no rewrite cures them: {self._remedies.uncured}.")
        if self._search_seconds < math.inf and variant.reach is Reach.SECOND_CALL and not variant.failure:
            raise Stuck("The converted file is right only at the size that it was converted at.")
        try:
            return self._searched(variant)
        except Stuck:
            if is_diagnosed and (cured := self._remedies.cure(variant)):
                return cured
            raise

    def _searched(self, variant: Variant) -> Variant:
        journal, began = variant.run.journal, time.monotonic()
        deadline, journal.deadline = journal.deadline, min(journal.deadline, began + self._search_seconds)
        try:
            journal.check_clock()
            return self._diagnosed(variant)
        finally:
            journal.deadline = deadline
            self._search_seconds -= time.monotonic() - began

    def _diagnosed(self, variant: Variant) -> Variant:
        if not variant.diagnosis.culprits:
            self.is_rounding = True
            return variant
        culprit = variant.diagnosis.culprits[0]
        finding = as_the_user_knows(variant, self._describe(culprit))
        for candidate in self._settings(variant, culprit, finding) if self._allowed.settings else ():
            if candidate.is_better_than(variant):
                return candidate
        if finding.kind is Kind.TIE and finding.proved:
            if self._allowed.cut_ties:
                return self._cut(variant, culprit, finding)
            self.tie = finding
            return variant
        if finding.kind in BEYOND_REWRITES or not culprit.nodes or culprit.quantisation:
            self.variant = variant.noting(FaultFix(finding))
            why = BEYOND_REWRITES.get(finding.kind, "The target fails whatever the model is.")
            raise Stuck(finding.meaning if culprit.quantisation else why)
        self.variant = cure_fault(variant, culprit, finding)
        if self.variant.fixes[-1].cure:
            return self.variant
        if not is_tail(variant.graph, culprit.outermost.all_nodes):
            raise Stuck("No rewrite cures this fault.")
        if self._allowed.cut_tail:
            return self._cut(variant, culprit, finding)
        offer = " Only the model's tail is affected: --cut-tail ships the rest." if self._allowed.settings else ""
        raise Stuck(f"No rewrite cures this fault.{offer}")

    @staticmethod
    def _settings(variant: Variant, culprit: Culprit, finding: Finding) -> Iterator[Variant]:
        if (advice := culprit.quantisation) and advice.restores and advice.keep_float:
            yield from filter(None, [with_floats_kept(variant, advice.keep_float)])
        for option, _, value in (cause.option.partition("=") for cause in finding.causes if cause.option):
            switches = (each for each in variant.target.switches if each.option == option and each.ships)
            if switch := next((each for each in switches if value.split(",")[0] in each.values), None):
                yield with_setting(variant, option, value, switch.meaning)

    def _cut(self, variant: Variant, culprit: Culprit, finding: Finding) -> Variant:
        self.variant = variant
        self._prove()
        try:
            model, cut = cut_before(variant.invariants, culprit.outermost.all_nodes, finding.nodes)
        except Declined as reason:
            raise Stuck(f"The model cannot be cut before {quoted(finding.nodes[0])}: {reason}.") from None
        self.standard = variant.changed(model, cuts=(*variant.cuts, cut))
        return self.standard

    def _prove(self) -> None:
        if self.variant.graph is not self.standard.graph:
            try:
                self.proof = prove_same_outputs(self.standard, self.variant)
            except NotEquivalent as reason:
                self.variant = self.standard
                raise Stuck(f"The rewritten model does not equal the original: {reason}.") from None

    def run(self) -> Repair:
        """All of `fix`."""
        try:
            with self.first.run.journal.keeping_time():
                self.cure(self.first)
        except (Stuck, OutOfTime) as reason:
            return self._repair(str(reason) or OUT_OF_TIME)
        first, variant = self.first, self.variant
        if variant.graph is first.graph:
            healthy = "The target gets the model right as it is now, so there is nothing to cure."
            return self._repair("No node is at fault, so there is nothing to rewrite." if self.tie else healthy)
        old, new = (len(list(all_nodes(each.graph.model))) for each in (first, variant))
        loop = variant.diagnosis.shown.loop if self.tie and variant.diagnosis.shown else None
        harmless = tuple(as_the_user_knows(variant, self._describe(each)) for each in (loop.harmless if loop else ()))
        timings = time_models(first.prober, variant.prober)
        model = variant.graph.model
        return replace(
            self._repair(), model=model, proof=self.proof, nodes=(old, new), timings=timings, harmless=harmless
        )

    def _repair(self, obstacle: str = "") -> Repair:
        variant = self.variant
        repair = Repair(None, variant.fixes, variant.cuts, self.tie, obstacle=obstacle, changes=variant.changes)
        if not (self.tie and (probe := variant.diagnosis.baseline)):
            return repair
        rows = {name: match_rows(name, probe.expected[name], y, probe.tolerance) for name, y in probe.wrong().items()}
        unmatched = tuple(name for name, match in rows.items() if not match)
        return replace(repair, rows=tuple(filter(None, rows.values())), unmatched=unmatched)
