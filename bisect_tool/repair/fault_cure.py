"""Curing one diagnosed fault, for what the remedies that need no search have left."""

from collections.abc import Callable, Collection
from dataclasses import replace

import onnx
import onnx.inliner

from bisect_tool.graph.protos import all_nodes
from bisect_tool.repair.cure_search import CureSearch, StillWrong
from bisect_tool.repair.result import Attempt, FaultFix, Outcome
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.equivalence import NotEquivalent, prove_equal
from bisect_tool.rewrite.invariants import Place, places_of
from bisect_tool.rewrite.plans import Candidate
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Finding, Kind
from bisect_tool.targets.contract import FailureMode
from bisect_tool.text import printable, quoted

Describe = Callable[[Culprit], Finding]


def cure_fault(variant: Variant, culprit: Culprit, finding: Finding) -> Variant:
    """The variant with one more of `fixes`. If that has no cure, the model is as it was."""
    cured = variant

    def confirm(candidate: Candidate) -> None:
        """Go on from this model if it is equivalent, and whatever is still wrong lies elsewhere."""
        nonlocal cured
        variant.run.journal.doing("Comparing the new model with the old one in the reference")
        prove_equal(variant.graph, candidate.model, variant.prober.reference.feeds, variant.prober.tolerance)
        new, rewritten = variant.changed(candidate.model), {place for site in candidate.sites for place in site}
        if rewritten and new.mismatch and (_is_plainly_no_cure(variant, new) or _blames(new.diagnosis, rewritten)):
            raise StillWrong(f"in the whole model, {what_is_wrong(new.mismatch)}")
        cured = new

    if function := _function_around(culprit):
        attempts, cure, sites = _inline(variant.graph.model, function, confirm)
    else:
        # Where the search has fixed the draws of random nodes, its graph is not the one to rewrite.
        searched = variant.diagnosis.prober
        search = CureSearch(searched if searched.graph is variant.graph else variant.prober, culprit, confirm)
        found = search.run()
        attempts, sites = search.attempts, len(found[1].sites) if found else 0
        cure = list(map(str, found[0])) if found else []
    before, after = (len(list(all_nodes(each.graph.model))) for each in (variant, cured))
    return cured.noting(FaultFix(finding, tuple(attempts), tuple(cure), sites, after - before))


def as_the_user_knows(variant: Variant, finding: Finding) -> Finding:
    """A node without a name is called by its position, which each cure shifts."""
    places, labels = places_of(variant.graph), {place: label for label, place in places_of(variant.run.graph).items()}
    names = {label: labels.get(places.get(label, ((), "")), label) for label in finding.nodes}
    summary = finding.summary
    for label, original in names.items():
        summary = summary.replace(quoted(label), quoted(original))
    return replace(finding, nodes=tuple(names.values()), summary=printable(summary))


def _inline(
    old: onnx.ModelProto, function: onnx.FunctionProto, confirm: Callable[[Candidate], None]
) -> tuple[list[Attempt], list[str], int]:
    """Each call has its own shapes and attributes, so its nodes are rewritten where it is called."""
    name = f"inline function {quoted(function.name)}"
    model = onnx.inliner.inline_selected_functions(old, [(function.domain, function.name)])
    imported = {each.domain for each in model.opset_import}
    model.opset_import.extend(each for each in function.opset_import if each.domain not in imported)
    calls = sum((node.domain, node.op_type) == (function.domain, function.name) for node in all_nodes(old))
    try:
        confirm(Candidate(model, []))
    except NotEquivalent as reason:
        return [Attempt(name, Outcome.NOT_EQUIVALENT, str(reason))], [], 0
    return [Attempt(name, Outcome.CURED)], [f"{name}: its nodes take the place of each call"], calls


def _function_around(culprit: Culprit) -> onnx.FunctionProto | None:
    """The outermost function that the culprit lies in, or is a call of."""
    found = [each.prober.graph.function_of(node) for each in culprit.outwards() for node in each.nodes]
    return next(filter(None, reversed(found)), None)


def _is_plainly_no_cure(old: Variant, new: Variant) -> bool:
    """A new failure, or the same refusal with every site rewritten. A crash says too little to tell faults apart."""
    before, after = old.failure, new.failure
    if after and not before:
        return new.reach <= old.reach
    return before is not None and before == after and before.how is FailureMode.REFUSED


def _blames(diagnosis: Diagnosis, rewritten: Collection[Place]) -> bool:
    """Whether the next finding is the rewrite's doing, or is too vague to rule that out."""
    if not diagnosis.culprits:
        return False
    culprit, places = diagnosis.culprits[0], places_of(diagnosis.prober.graph)
    if culprit.kind is Kind.UNEXPLAINED or not culprit.nodes:
        return True
    is_noise = culprit.kind is Kind.DRIFT or culprit.quantisation
    return not is_noise and any(places.get(node.label) in rewritten for node in culprit.nodes)
