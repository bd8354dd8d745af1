"""Plans: a few rewrites in turn, each aimed at nodes by their operator, so that one plan fits every site of a fault."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx

from bisect_tool.inputs.limits import Limits
from bisect_tool.rewrite.editing import Edited, apply_rewrite
from bisect_tool.rewrite.invariants import Invariants, Place
from bisect_tool.rewrite.rule import Declined, Rewrite
from bisect_tool.rewrite.rules import BARRIERS, BY_NAME, REWRITES
from bisect_tool.text import printable

Site = Sequence[Place]
InvariantsOf = Callable[[onnx.ModelProto, Limits], Invariants]
# Rules by name, each with the operator that it was aimed at.
Applied = frozenset[tuple[str, str | None]]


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

    @property
    def is_barrier(self) -> bool:
        return self.rule.name.startswith("barrier")

    def places(self, invariants: Invariants, site: Site) -> list[Place]:
        fitting = [place for place in site if (kind := _op_type(invariants, place)) and self.op_type in (None, kind)]
        return fitting if self.nth is None else fitting[self.nth : self.nth + 1]


Plan = tuple[PlanStep, ...]


@dataclass(frozen=True)
class Planned:
    """A model after a plan. It equals the old one within `limits`."""

    model: onnx.ModelProto
    sites: Sequence[Site]
    """The nodes that now stand for each site that was rewritten."""
    limits: Limits


def applied_by(plan: Plan) -> Applied:
    return frozenset((step.rule.name, step.op_type) for step in plan)


def plan_text(plan: Plan) -> str:
    return ", then ".join(map(str, plan))


def steps_for(invariants: Invariants, site: Site, applied: Applied) -> Iterator[PlanStep]:
    """The likeliest and cheapest first. The rules that were `applied` to make the site are left out."""
    types = [_op_type(invariants, place) for place in site]
    counts = Counter(filter(None, types))
    nodes = [(each, types[:at].count(each) if counts[each] > 1 else None) for at, each in enumerate(types) if each]
    steps = [PlanStep(rule, *node) for rule in BARRIERS for node in nodes[:-1]]
    steps += (PlanStep(rule, op_type) for rule in REWRITES for op_type in counts if rule.matches(op_type))
    steps += map(PlanStep, BARRIERS)
    return (step for step in steps if applied.isdisjoint(applied_by((step,))))


def apply_plan(plan: Plan, invariants: Invariants, sites: Sequence[Site], invariants_of: InvariantsOf) -> Planned:
    """Raises `Declined` if every site declines a step. Some sites that do are left for a later round."""
    planned = Planned(invariants.graph.model, sites, invariants.limits)
    for number, step in enumerate(plan):
        invariants = invariants_of(planned.model, planned.limits) if number else invariants
        done = apply_rewrite(
            invariants, step.rule, [each for s in planned.sites for each in step.places(invariants, s)]
        )
        if not done.made and (done.declined or not number):
            raise Declined(next(iter(done.declined.values()), f"there is no {step.op_type}"))
        changed = [site for site in planned.sites if number or any(place in done.made for place in site)]
        planned = _after(done, changed)
        if step.rule.computes_sizes and done.made:
            invariants = invariants_of(done.model, done.limits)
            made = [place for places in done.made.values() for place in places if _op_type(invariants, place)]
            planned = _after(apply_rewrite(invariants, BY_NAME["fold-constant"], made), planned.sites)
    return planned


def _after(done: Edited, sites: Sequence[Site]) -> Planned:
    return Planned(
        done.model, [[new for old in site for new in done.made.get(old, [old])] for site in sites], done.limits
    )


def _op_type(invariants: Invariants, place: Place) -> str:
    node = invariants.scope(place[0]).nodes.get(place[1])
    return node.op_type if node else ""  # A rewrite may have left it with no reader.
