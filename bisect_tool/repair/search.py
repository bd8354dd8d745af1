"""The one search for a rewrite: plans are tried on a small model that shows the fault."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, pairwise, zip_longest

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import Limits, sample_ranges
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.budget import Budget
from bisect_tool.repair.knowledge import recalled_plan, remember_plan
from bisect_tool.repair.plan_cost import PlanCost
from bisect_tool.repair.result import Attempt, Outcome
from bisect_tool.rewrite.invariants import Invariants, key_of
from bisect_tool.rewrite.plans import (
    Applied,
    InvariantsOf,
    Plan,
    Planned,
    PlanStep,
    Site,
    applied_by,
    apply_plan,
    plan_text,
    steps_for,
)
from bisect_tool.rewrite.rule import Declined
from bisect_tool.rewrite.rules import BY_NAME
from bisect_tool.search.operators.check import OperatorChecks, OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.targets.contract import FailureMode
from bisect_tool.thresholds import MOST_HANGS, MOST_OTHER_PLANS, MOST_PLAN_DEPTH, MOST_SECOND_STEPS

MANY = 2**31  # For a plan that limits the inputs, which no gain in speed is worth.


@dataclass(frozen=True)
class Reproducer:
    """A small model whose one site is the fault's."""

    prober: Prober
    start: Planned
    feeds: Tensors
    problem: Callable[[Planned], str]
    """What the target gets wrong of a rewrite of it. Empty if nothing."""
    limit: float
    """The error past which one of its operators counts as wrong."""
    may_be_fusion: bool
    family: Family = Family.ORDINARY
    meets_empty: bool = True
    """False if no size of its tensors can be 0, which its ranges may be too coarse to tell."""
    dearness: Callable[[Plan], int] = lambda plan: 0

    def after(self, plan: Plan) -> Planned:
        return apply_plan(
            plan, self.invariants_of(self.start.model, self.start.limits), self.start.sites, self.invariants_of
        )

    def in_turn(self, plans: Iterable[tuple[Plan, Planned]]) -> Iterator[tuple[Plan, Planned]]:
        """The same, while a spare worker converts the next."""
        for current, upcoming in pairwise(chain(plans, [None])):
            if upcoming:
                self.prober.convert_beside(upcoming[1].model, self.feeds)
            yield from [current] if current else []

    def prober_of(self, model: onnx.ModelProto) -> Prober:
        return self.prober.around(Graph(model, self.prober.graph.data_folder), self.feeds, self.prober.tolerance)

    def invariants(self, prober: Prober, limits: Limits) -> Invariants:
        return Invariants(prober.graph, prober.values, limits, sample_ranges([self.feeds]))

    @property
    def invariants_of(self) -> InvariantsOf:
        return lambda model, limits: self.invariants(self.prober_of(model), limits)


class RewriteSearch:
    """Finds plans that the target gets right on a reproducer. `attempts` are those that it did not."""

    def __init__(self, operators: OperatorChecks, budget: Budget) -> None:
        self._operators, self._budget = operators, budget
        self._first: dict[Hashable, Plan | None] = {}
        self._hangs = 0
        self.attempts: list[Attempt] = []

    def of_operator(self, prober: Prober, fault: OperatorFault) -> Reproducer:
        def problem(planned: Planned) -> str:
            return self._operators.problem(prober, fault, planned.model, planned.limits)

        site: Site = [((), key_of(node.proto)) for node in fault.trial.alone.nodes[:1]]
        limits = {name: allowed for name, allowed in fault.ranges.items() if name in fault.alone.feeds}
        start = Planned(fault.alone.model, [site], limits)
        meets_empty = any(edge.family is Family.EMPTY for edge in fault.trial.edges)
        small = Reproducer(prober, start, fault.alone.feeds, problem, fault.limit, False, fault.family, meets_empty)
        return replace(small, dearness=PlanCost(fault, prober.reference))

    def of_culprit(self, culprit: Culprit, limits: Limits) -> Reproducer | None:
        """None if it has no small model that holds its nodes, as where an If was trimmed."""
        probe, site = culprit.probe, [((), key_of(node.proto)) for node in culprit.nodes]
        if not (probe and {key for _, key in site} <= set(map(key_of, probe.model.graph.node))):
            return None

        def problem(planned: Planned) -> str:
            tried = replace(culprit.prober.vary(probe, planned.model), expected=probe.expected)
            self._hangs += bool(tried.failure and tried.failure.how is FailureMode.HUNG)
            return what_is_wrong(tried, culprit.threshold)

        # Nothing around an operator helps a target that lacks it.
        is_lacking = len(site) == 1 and probe.failure and probe.failure.how is FailureMode.REFUSED
        start = Planned(probe.model, [site], limits)
        return Reproducer(culprit.prober, start, probe.feeds, problem, culprit.prober.gross, not is_lacking)

    def first_plan(
        self, prober: Prober, fault: OperatorFault, applied: Applied, depth: int = MOST_PLAN_DEPTH
    ) -> Plan | None:
        if (key := (fault.trial, fault.family, fault.limit, applied, depth)) not in self._first:
            small, about = self.of_operator(prober, fault), (prober.target, fault, applied, depth)
            if not ((plan := recalled_plan(*about)) and self._cures(small, plan)):
                plan = self._best_for_gpu(small, self.plans(small, applied, depth), applied) or ()
                remember_plan(*about, plan)
            self._first[key] = plan or None
        return self._first[key]

    def _cures(self, small: Reproducer, plan: Plan) -> bool:
        self._budget.spend(f"Trying {plan_text(plan)}")
        with suppress(Declined, ReferenceFailure):
            return not small.problem(small.after(plan))
        return False

    def _best_for_gpu(self, small: Reproducer, plans: Iterator[Plan], applied: Applied) -> Plan | None:
        """The first, unless a phone's GPU would leave some of it to the CPU, and less of another single step."""

        def on_cpu(plan: Plan) -> int:
            prober = small.prober_of((planned := small.after(plan)).model)
            return prober.target.left_to_cpu(prober.whole_job()) if planned.limits == small.start.limits else MANY

        if (first := next(plans, None)) and small.prober.target.has_gpu_rules:
            with suppress(Declined, ReferenceFailure):
                if 0 < (count := on_cpu(first)) < MANY:
                    others = islice(self.plans(small, applied | applied_by(first), depth=0), MOST_OTHER_PLANS)
                    return next((x for x in others if on_cpu(x) < count and small.dearness(x) <= 1), first)
        return first

    def plans(self, small: Reproducer, applied: Applied, depth: int = MOST_PLAN_DEPTH) -> Iterator[Plan]:
        """Those that need no tighter limits first, and of those the ones that run fastest.

        A converter can be wrong about a rewrite's own nodes too.
        """
        seen = {hash(small.start.model.SerializeToString())}

        def cures(plan: Plan, planned: Planned) -> bool:
            fingerprint = hash((planned.model.SerializeToString(), frozenset(planned.limits.items())))
            if fingerprint in seen or self._hangs >= MOST_HANGS:
                return False
            seen.add(fingerprint)
            self._budget.spend(f"Trying {plan_text(plan)}")
            try:
                wrong = small.problem(planned)
            except ReferenceFailure:
                wrong = "the reference cannot run it"
            self.attempts += [Attempt(plan_text(plan), Outcome.STILL_WRONG, wrong)] if wrong else []
            return not wrong

        waiting = list(self._steps(small, (), small.start, applied))
        for is_exact in (True, False):
            failed, now = [], [each for each in waiting if (each[1].limits == small.start.limits) is is_exact]
            now = sorted(now, key=lambda each: small.dearness(each[0])) if now[1:] else now
            for plan, planned in small.in_turn(now):
                if cures(plan, planned):
                    yield plan
                elif not plan[1:]:
                    failed.append((plan, planned))
            # Those that keep the operator come last, since they seldom lead anywhere.
            failed.sort(key=lambda each: any(node.op_type == each[0][0].op_type for node in each[1].model.graph.node))
            longer = (self._with_faults_cured(small, *each, applied, depth - 1) for each in (failed if depth else ()))
            for plan, planned in filter(None, longer):
                if is_exact and planned.limits != small.start.limits:
                    waiting.append((plan, planned))
                elif cures(plan, planned):
                    yield plan
            if depth and small.may_be_fusion:
                turns = zip_longest(*(self._steps(small, *each, applied) for each in failed))
                pairs = islice(filter(None, (pair for turn in turns for pair in turn)), MOST_SECOND_STEPS)
                yield from (plan for plan, planned in small.in_turn(pairs) if cures(plan, planned))

    def _steps(self, small: Reproducer, plan: Plan, start: Planned, applied: Applied) -> Iterator[tuple[Plan, Planned]]:
        """`plan`, which led to `start`, with each further step that applies."""
        try:
            invariants = small.invariants_of(start.model, start.limits)
        except ReferenceFailure:
            return
        for step in steps_for(invariants, start.sites[0], applied | applied_by(plan)):
            if not step.rule.changes_readers and (small.may_be_fusion or _replaces_operator(step)):
                try:
                    yield (*plan, step), apply_plan((step,), invariants, start.sites, small.invariants_of)
                except Declined as reason:
                    self.attempts += [] if plan else [Attempt(str(step), Outcome.DECLINED, str(reason))]

    def _with_faults_cured(
        self, small: Reproducer, plan: Plan, planned: Planned, applied: Applied, depth: int
    ) -> tuple[Plan, Planned] | None:
        """`plan`, followed by those that cure the operators which it wrote. None unless all have one."""
        if plan[0].is_barrier:
            return None
        self._budget.spend(f"Trying the operators of {plan_text(plan)}")
        try:
            invariants = small.invariants(prober := small.prober_of(planned.model), planned.limits)
            met = {name: replace(each, empty=each.empty and small.meets_empty) for name, each in planned.limits.items()}
            faults = self._operators.faults(prober, small.invariants(prober, met), small.limit)
            if masks := _without_booleans(faults, applied | applied_by(plan)):
                with suppress(Declined):
                    floats = (*plan, *masks), apply_plan(masks, invariants, planned.sites, small.invariants_of)
                    return self._with_faults_cured(small, *floats, applied, depth) or floats
            first_plan = partial(self.first_plan, prober, applied=applied | applied_by(plan), depth=depth)
            rest: list[PlanStep] = []
            for fault in (each for each in faults if each.family <= max(small.family, Family.VALUES)):
                if (own := first_plan(fault)) is None:
                    return None
                rest += own
            more = tuple(dict.fromkeys(rest))
            return ((*plan, *more), apply_plan(more, invariants, planned.sites, small.invariants_of)) if more else None
        except (Declined, ReferenceFailure):
            return None


def _without_booleans(faults: Sequence[OperatorFault], applied: Applied) -> Plan:
    """A comparison that is refused cannot be cured alone, but can with its readers, which the same plan wrote."""
    refused = dict.fromkeys(each.nodes[0].op_type for each in faults if each.failure)
    steps = (PlanStep(BY_NAME["float-mask"], op_type) for op_type in refused)
    return tuple(step for step in steps if step.rule.matches(step.op_type or "") and not applied & applied_by((step,)))


def _replaces_operator(step: PlanStep) -> bool:
    """The others keep a converter from fusing nodes, or need the nodes around."""
    return not (step.is_barrier or step.rule.name.startswith(("low-rank", "odd")))
