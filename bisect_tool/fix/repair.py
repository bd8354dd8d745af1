"""The outer loop of `fix`: diagnose, cure the first fault, and diagnose again until the target agrees."""

from collections.abc import Callable, Collection
from dataclasses import replace

import onnx
import onnx.inliner

from bisect_tool.fix.cure_search import CureSearch, StillWrong
from bisect_tool.fix.cutting import cut_before
from bisect_tool.fix.equivalence import Equivalence, NotEquivalent, prove_equal
from bisect_tool.fix.facts import Facts, Place, places_of
from bisect_tool.fix.latency import time_jobs
from bisect_tool.fix.mismatch import what_is_wrong
from bisect_tool.fix.plans import Candidate
from bisect_tool.fix.result import Attempt, Cut, FaultFix, Outcome, Repair
from bisect_tool.fix.rows import match_rows
from bisect_tool.fix.rule import Declined
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.prober import Prober
from bisect_tool.search.result import Finding, Kind, Verdict
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.text import printable, quoted

MOST_FAULTS = 40  # Ends a loop in which each cure brings on the next fault.
TIMING_SECONDS = 600  # For all the timed runs of one model, so only a hang reaches it.
BEYOND_REWRITES = {
    Kind.DRIFT: "No node is at fault, and no rewrite removes rounding that adds up. If that error is acceptable, "
    "run bisect-model again with a wider --tolerance.",
    Kind.REFERENCE: "The target is right and the reference is wrong, so there is nothing to cure.",
    Kind.UNEXPLAINED: "No experiment settled which nodes are at fault, so there is nothing to rewrite.",
    Kind.TIE: "A tie does not account for all of the difference, and the rest was not found.",
}


class Repairer:
    """Cures the faults of one model on one target, the first in the graph first."""

    def __init__(self, run: OpenRun, describe: Callable[[Culprit], Finding], cuts: bool = False) -> None:
        self._run, self._describe, self._cuts_ties = run, describe, cuts
        self._first = prober = run.prober(run.reference(run.samples[0].load()))
        self._standard = prober.graph
        """What a new model must equal: the user's, but for a cut."""
        self._labels = {place: label for label, place in places_of(prober.graph).items()}
        self._fixes: list[FaultFix] = []
        self._cuts: list[Cut] = []
        self._proof: Equivalence | None = None

    def run(self) -> Repair:
        self._diagnosis = self._diagnose(self._first.graph.model)
        obstacle = ""
        while not obstacle and self._diagnosis.verdict is not Verdict.MATCH:
            culprit, finding = self._diagnosis.culprits[0], self._as_the_user_knows(self._diagnosis.culprits[0])
            if len(self._fixes) + len(self._cuts) >= MOST_FAULTS:
                obstacle = f"The model still differs after {MOST_FAULTS} cures, which is the limit."
            elif finding.kind is Kind.TIE and finding.proved:
                if not self._cuts_ties:
                    return self._with_tie(finding)
                obstacle = self._cut(culprit, finding)
            elif finding.kind in BEYOND_REWRITES or not culprit.nodes or culprit.quantisation:
                self._fixes.append(FaultFix(finding))
                obstacle = (
                    finding.meaning
                    if culprit.quantisation
                    else BEYOND_REWRITES.get(finding.kind, "The target fails whatever the model is.")
                )
            else:
                obstacle = self._cure(culprit, finding)
        return self._outcome(obstacle)

    @property
    def _prober(self) -> Prober:
        return self._diagnosis.prober

    def _diagnose(self, model: onnx.ModelProto) -> Diagnosis:
        first = self._first
        graph = first.graph if model is first.graph.model else Graph(model, first.graph.data_folder)
        return self._run.diagnosis(graph).run()

    def _cure(self, culprit: Culprit, finding: Finding) -> str:
        before = len(list(all_nodes(self._prober.graph.model)))
        if function := _function_around(culprit):
            attempts, cure, sites = self._inline(function)
        else:
            search = CureSearch(self._prober, culprit, self._confirm)
            found = search.run()
            attempts, sites = search.attempts, len(found[1].sites) if found else 0
            cure = [f"{step}: {step.rule.summary}" for step in found[0]] if found else []
        added = len(list(all_nodes(self._prober.graph.model))) - before
        self._fixes.append(FaultFix(finding, tuple(attempts), tuple(cure), sites, added))
        return "" if cure else "No rewrite cures this fault."

    def _inline(self, function: onnx.FunctionProto) -> tuple[list[Attempt], list[str], int]:
        """Each call has its own shapes and attributes, so its nodes are rewritten where it is called."""
        old, name = self._prober.graph.model, f"inline function {quoted(function.name)}"
        model = onnx.inliner.inline_selected_functions(old, [(function.domain, function.name)])
        imported = {each.domain for each in model.opset_import}
        model.opset_import.extend(each for each in function.opset_import if each.domain not in imported)
        calls = sum((node.domain, node.op_type) == (function.domain, function.name) for node in all_nodes(old))
        try:
            self._confirm(Candidate(model, []))
        except NotEquivalent as reason:
            return [Attempt(name, Outcome.NOT_EQUIVALENT, str(reason))], [], 0
        return [Attempt(name, Outcome.CURED)], [f"{name}: its nodes take the place of each call"], calls

    def _confirm(self, candidate: Candidate) -> None:
        """Go on from this model if it is equivalent, and whatever is still wrong lies elsewhere."""
        first = self._first
        first.journal.doing("Comparing the new model with the old one in the reference")
        proof = prove_equal(self._standard, candidate.model, first.reference.feeds, first.tolerance)
        diagnosis = self._diagnose(candidate.model)
        assert diagnosis.baseline
        rewritten = {place for site in candidate.sites for place in site}
        if diagnosis.culprits and candidate.sites and _blames(diagnosis, rewritten):
            raise StillWrong(f"in the whole model, {what_is_wrong(diagnosis.baseline)}")
        self._diagnosis, self._proof = diagnosis, proof

    def _cut(self, culprit: Culprit, finding: Finding) -> str:
        culprit = culprit.outermost
        try:
            model, cut = cut_before(Facts(self._prober.graph, self._prober.values), culprit.all_nodes, finding.nodes)
        except Declined as reason:
            return f"The model cannot be cut before {quoted(finding.nodes[0])}: {reason}."
        self._cuts.append(cut)
        self._diagnosis = self._diagnose(model)
        self._standard = self._prober.graph
        return ""

    def _with_tie(self, tie: Finding) -> Repair:
        baseline = self._diagnosis.baseline
        assert baseline
        wrong = baseline.wrong()
        rows = {name: match_rows(name, baseline.expected[name], wrong[name], self._prober.tolerance) for name in wrong}
        obstacle = "" if self._fixes else "No node is at fault, so there is nothing to rewrite."
        return replace(
            self._outcome(obstacle),
            tie=tie,
            rows=tuple(filter(None, rows.values())),
            unmatched=tuple(name for name, match in rows.items() if not match),
        )

    def _outcome(self, obstacle: str) -> Repair:
        if not obstacle and self._prober.graph is self._first.graph:
            obstacle = "The target gets the model right as it is now, so there is nothing to cure."
        repair = Repair(None, tuple(self._fixes), tuple(self._cuts), obstacle=obstacle)
        if obstacle:
            return repair
        probers = (self._first, self._prober)
        self._first.journal.doing("Timing both models on the target")
        before, after = time_jobs(self._first.target, [_job(prober) for prober in probers])
        old, new = (len(list(all_nodes(prober.graph.model))) for prober in probers)
        harmless = tuple(
            map(
                self._as_the_user_knows,
                loop.harmless if (loop := self._diagnosis.shown and self._diagnosis.shown.loop) else (),
            )
        )
        model = self._prober.graph.model
        return replace(
            repair, model=model, proof=self._proof, nodes=(old, new), timings=(before, after), harmless=harmless
        )

    def _as_the_user_knows(self, culprit: Culprit) -> Finding:
        """A node without a name is called by its position, which each cure shifts."""
        finding, places = self._describe(culprit), places_of(self._prober.graph)
        names = {label: self._labels.get(places.get(label, ((), "")), label) for label in finding.nodes}
        summary = finding.summary
        for label, original in names.items():
            summary = summary.replace(quoted(label), quoted(original))
        return replace(finding, nodes=tuple(names.values()), summary=printable(summary))


def _function_around(culprit: Culprit | None) -> onnx.FunctionProto | None:
    """The outermost function that the culprit lies in, or is a call of."""
    found = None
    while culprit:
        found = next(filter(None, map(culprit.prober.graph.function_of, culprit.nodes)), found)
        culprit = culprit.outer
    return found


def _blames(diagnosis: Diagnosis, rewritten: Collection[Place]) -> bool:
    """Whether the next finding is the rewrite's doing, or is too vague to rule that out."""
    culprit, places = diagnosis.culprits[0], places_of(diagnosis.prober.graph)
    if culprit.kind is Kind.UNEXPLAINED or not culprit.nodes:
        return True
    return (
        culprit.kind is not Kind.DRIFT
        and not culprit.quantisation
        and any(places.get(node.label) in rewritten for node in culprit.nodes)
    )


def _job(prober: Prober) -> Job:
    outputs = [spec_of(name, value) for name, value in prober.reference.outputs.items()]
    return Job(
        prober.graph.model,
        prober.reference.feeds,
        outputs,
        data_folder=prober.graph.data_folder,
        timeout=TIMING_SECONDS,
    )
