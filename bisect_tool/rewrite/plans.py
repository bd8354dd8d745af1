"""Plans: one or two rewrites, each aimed at nodes by their operator, so that one plan fits every site of a fault."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx

from bisect_tool.rewrite.editing import apply_rewrite
from bisect_tool.rewrite.invariants import Invariants, Place
from bisect_tool.rewrite.rule import Declined, Rewrite
from bisect_tool.rewrite.rules import BARRIERS, REWRITES
from bisect_tool.text import printable

Site = Sequence[Place]
InvariantsOf = Callable[[onnx.ModelProto], Invariants]


@dataclass(frozen=True)
class PlanStep:
    """One rewrite, and which nodes of a site it is applied to."""

    rule: Rewrite
    op_type: str | None = None
    """None for every node of the site."""
    nth: int | None = None
    """Which of the site's nodes of that type. None for all of them."""

    def __str__(self) -> str:
        which = "" if self.nth is None else f" {self.nth + 1}"
        return f"{printable(self.op_type or 'Every node', 40)}{which}: {self.rule.summary}"

    def places(self, invariants: Invariants, site: Site) -> list[Place]:
        fitting = [place for place in site if (kind := _op_type(invariants, place)) and self.op_type in (None, kind)]
        return fitting if self.nth is None else fitting[self.nth : self.nth + 1]


Plan = tuple[PlanStep, ...]


@dataclass(frozen=True)
class Candidate:
    """A rewritten model that is yet to be checked."""

    model: onnx.ModelProto
    sites: list[list[Place]]
    """The nodes that now stand for each site that was rewritten."""


def steps_for(invariants: Invariants, site: Site, barriers: bool = True) -> Iterator[PlanStep]:
    """The likeliest and cheapest first."""
    types = [_op_type(invariants, place) for place in site]
    counts = Counter(types)
    nodes = [(each, types[:at].count(each) if counts[each] > 1 else None) for at, each in enumerate(types)]
    steps = [PlanStep(rule, *node) for rule in BARRIERS for node in nodes[:-1]]
    steps += (PlanStep(rule, op_type) for rule in REWRITES for op_type in counts if rule.matches(op_type))
    steps += map(PlanStep, BARRIERS)
    return (step for step in steps if barriers or not step.rule.name.startswith("barrier"))


def apply_plan(plan: Plan, invariants: Invariants, sites: Sequence[Site], invariants_of: InvariantsOf) -> Candidate:
    """Raises `Declined` if the first site declines. Other sites that do are left for a later round."""
    candidate = Candidate(invariants.graph.model, [list(site) for site in sites])
    for number, step in enumerate(plan):
        invariants = invariants_of(candidate.model) if number else invariants
        chosen = [step.places(invariants, site) for site in candidate.sites]
        done = apply_rewrite(invariants, step.rule, [place for places in chosen for place in places])
        if not any(place in done.made for place in chosen[0]):
            raise Declined(next((done.declined[place] for place in chosen[0]), f"there is no {step.op_type}"))
        changed = [site for site in candidate.sites if number or any(place in done.made for place in site)]
        candidate = Candidate(
            done.model, [[new for old in site for new in done.made.get(old, [old])] for site in changed]
        )
    return candidate


def _op_type(invariants: Invariants, place: Place) -> str:
    node = invariants.scope(place[0]).nodes.get(place[1])
    return node.op_type if node else ""  # A rewrite may have left it with no reader.
