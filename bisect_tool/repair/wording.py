"""Faults and changes in words. They name the user's nodes, and never those that a rewrite made."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bisect_tool.graph.nested import NestedGraph
from bisect_tool.repair.origins import Origin
from bisect_tool.repair.result import Attempt, Change, Obstacle
from bisect_tool.repair.variant import Variant
from bisect_tool.rewrite.plans import Plan, Site
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Finding, Kind
from bisect_tool.text import counted, listed, printable, quoted

BEYOND_REWRITES = {
    Kind.DRIFT: "No rewrite removes rounding that adds up. If that error is acceptable, give a wider --tolerance.",
    Kind.REFERENCE: "There is nothing to cure.",
    Kind.UNEXPLAINED: "So there is nothing to rewrite.",
    Kind.EXPORT: "The model has to be exported again.",
    Kind.TIE: "That does not account for all of the difference, and the rest was not found.",
}
NO_CURE = "No rewrite cures this."
MOST_WORDS = 300


def finding_of(variant: Variant, culprit: Culprit) -> Finding:
    return as_the_user_knows(variant, variant.task.describe(culprit))


def as_the_user_knows(variant: Variant, finding: Finding) -> Finding:
    entries, summary = NestedGraph(variant.graph).by_label, finding.summary

    def origin(label: str) -> Origin:
        node = entries[label].node if label in entries else None
        return variant.origins[node.proto] if node else Origin(label, "")

    own = {label: origin(label) for label in finding.nodes}
    made = {label for label, each in own.items() if each.op_type and each.op_type != entries[label].op_type}
    if made and finding.kind is not Kind.TIE:
        names = dict.fromkeys("the rewrite of " * (label in made) + _named(each) for label, each in own.items())
        summary = f"The target {'fails on' if finding.words else 'gives wrong values for'} {listed(names)}."
    for label, each in own.items():
        summary = summary.replace(quoted(label), f"of {_named(each)}" if label in made else quoted(each.label))
    nodes, *sites = (tuple(dict.fromkeys(origin(n).label for n in site)) for site in (finding.nodes, *finding.sites))
    return replace(finding, nodes=nodes, sites=tuple(sites), summary=printable(summary))


def fault_text(variant: Variant, faults: Sequence[OperatorFault]) -> str:
    """Of the first fault, with the nodes of all."""
    fault, names = faults[0], listed(map(_named, _origins(variant, (each.places for each in faults))), most=3)
    problem = str(fault.failure or "the target gives wrong values")
    return f"Converted alone, {problem}{f', for {fault.edge}' if fault.edge else ''}: {names}."


def rewrite_change(variant: Variant, plan: Plan, sites: Sequence[Site], count: int, reason: str) -> Change:
    first, kinds = plan[0], {each.op_type for each in _origins(variant, sites)}
    what = counted(count, f"{printable(kinds.pop(), 40)} node" if len(kinds) == 1 and not sites[0][1:] else "site")
    steps = (each.rule.summary if each is first and not sites[0][1:] else str(each) for each in plan)
    return Change("rewrite", f"{what}: {', then '.join(steps)}.", reason)


def limit_lines(variant: Variant) -> tuple[str, ...]:
    """One for all the inputs that have the same limits."""
    names: dict[str, list[str]] = {}
    for name, allowed in variant.enforced_limits.items():
        names.setdefault(allowed.described(variant.task.extremes[0][name].dtype), []).append(quoted(name))
    axes: dict[tuple[int, str], list[str]] = {}
    for words, bounds in (("at least", variant.enforced.least), ("at most", variant.interface.most)):
        for (name, axis), size in bounds.items():
            axes.setdefault((axis, f"{words} {size:,}"), []).append(quoted(name))
    sizes = (f"Dim {axis} of {listed(each, 4)} is {words}." for (axis, words), each in axes.items())
    return (*(f"{listed(each, 12)}: {words}." for words, each in names.items() if words), *sizes)


def obstacle_of(variant: Variant, attempts: Sequence[Attempt]) -> Obstacle:
    """For a variant that no cure helps."""
    culprit = next(iter(variant.diagnosis.culprits), None) if variant.is_searched else None
    faulty = tuple(each.label for each in _origins(variant, (fault.places for fault in variant.faults)))
    if culprit:
        finding = finding_of(variant, culprit)
        error = f" The outputs have: {variant.wrong.judgement}." if variant.wrong and variant.wrong.judgement else ""
        why = finding.meaning if culprit.quantisation else BEYOND_REWRITES.get(finding.kind, NO_CURE)
        nodes = (*finding.nodes, *(label for site in finding.sites for label in site)) if culprit.is_fault else ()
        text = f"{finding.summary}{error}{_said(finding.words)} {why}"
        return Obstacle(text, tuple(dict.fromkeys((*nodes, *faulty))), finding, tuple(attempts))
    if variant.faults:
        failure = variant.faults[0].failure
        text = f"{fault_text(variant, variant.faults[:1])}{_said(failure.words if failure else None)} {NO_CURE}"
        return Obstacle(text, faulty, None, tuple(attempts))
    assert variant.wrong
    return Obstacle(f"With the whole model, {what_is_wrong(variant.wrong.baseline)}, and no cause was found.")


def _origins(variant: Variant, sites: Iterable[Site]) -> list[Origin]:
    return list({(own := variant.origin_of(place)).label: own for site in sites for place in site}.values())


def _named(origin: Origin) -> str:
    return f"{printable(origin.op_type, 40)} {quoted(origin.label)}"


def _said(words: str | None) -> str:
    return f' It says: "{printable(" ".join(words.split()), MOST_WORDS)}"' if words else ""
