"""The cures for a variant's first fault, from the cheapest to the dearest. Only one that makes progress is given."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice

import onnx

from bisect_tool.graph.model import Node
from bisect_tool.graph.protos import all_nodes
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair import passes
from bisect_tool.repair.budget import Budget
from bisect_tool.repair.float16 import in_float32_arithmetic, with_float32_layers
from bisect_tool.repair.free_dims import free_dim_cures, has_needless_batch, within_capacity
from bisect_tool.repair.limiting import limited, with_least_sizes, without_its_values
from bisect_tool.repair.narrowing import narrower
from bisect_tool.repair.result import Attempt, Outcome
from bisect_tool.repair.search import RewriteSearch
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import fault_text, finding_of, rewrite_change
from bisect_tool.rewrite.booleans import COMPARISONS
from bisect_tool.rewrite.invariants import Place, places_of
from bisect_tool.rewrite.passes.floats import has_integers
from bisect_tool.rewrite.passes.tidy import everywhere, sweep
from bisect_tool.rewrite.plans import Applied, Plan, Site, applied_by, apply_plan, plan_text, steps_for
from bisect_tool.rewrite.rule import Declined, Rewrite
from bisect_tool.rewrite.rules import REWRITES
from bisect_tool.rewrite.rules.widen import WIDENINGS
from bisect_tool.search.checks.check import Stage
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.backends.base import Shapes
from bisect_tool.targets.contract import FailureMode, Switch
from bisect_tool.thresholds import (
    FAINT_ROUNDINGS,
    LARGE_MODEL,
    MOST_NODES_SEARCHED_WHILE_FREE,
    MOST_OTHER_PLANS,
    MOST_PLAN_DEPTH,
    MOST_WHOLE_TRIES,
)

Candidates = Iterable[Variant | None]
# A limit that rules these out costs nothing at run time, so it is tried first.
LARGE_NUMBERS = (Family.HUGE_FLOATS, Family.BEYOND_FLOAT32, Family.BEYOND_INT32)
LAST_RESORTS = (
    with_least_sizes,
    with_float32_layers,
    in_float32_arithmetic,
    without_its_values,
    passes.in_float32_alone,
)


class Cures:
    """Each cure takes a variant and gives a new one."""

    def __init__(self, search: RewriteSearch, budget: Budget) -> None:
        self._search, self._budget = search, budget

    def first(self, old: Variant) -> Variant | None:
        def clears_operators(new: Variant) -> bool:
            if not old.has_more_faults_than(new):
                return new.is_closer_than(old)
            if new.graph is old.graph and new.target is old.target:  # A limit changes no output.
                return True
            return new.passed[0] >= old.passed[0] and not (new.failure and new.passed < old.passed)

        def is_closer(new: Variant) -> bool:
            # A setting that turns a refusal into wrong values has only hidden the fault.
            hides = new.graph is old.graph and old.failure and new.wrong and new.passed[:2] == old.passed[:2]
            return new.is_closer_than(old) and not hides

        if cured := passes.in_known_opset(old) or self._kept(self._of_operators(old), clears_operators):
            return cured
        if not old.wrong:
            return None
        if (
            old.failure
            and len(old.graph.nodes) > LARGE_MODEL
            and (cured := self._kept([with_least_sizes(old)], is_closer))
        ):
            return cured
        if _can_fall_back(old) and (_fails_like_an_operator(old) or has_needless_batch(old)):
            return self._kept(_settings(old, lambda each: not each.converts), is_closer)
        if cured := self._kept(self._of_whole_model(old), is_closer):
            return cured.because(f"Before that, {what_is_wrong(old.wrong.baseline)}.")
        if old.task.options.ships and any(_is_certain(old, each) for each in old.faults):
            return None  # Whatever else a search would find, this fault keeps the model from shipping.
        last = (cure(old) for cure in LAST_RESORTS)
        if cured := self._of_culprit(old) or self._kept(last, is_closer):
            return cured
        # Such outputs can fail every slice that holds them, and so hide a second fault from the search.
        return passes.without_uncomputed_outputs(old) if old.failure else None

    def _kept(self, candidates: Candidates, helps: Callable[[Variant], bool]) -> Variant | None:
        with suppress(ReferenceFailure):  # A rule met a node that it does not suit.
            for new in filter(None, candidates):
                self._budget.spend(f"Trying this change: {new.changes[-1].text}")
                with suppress(ReferenceFailure):
                    if helps(new):
                        return new
                new.task.run.journal.record("fix", f"no help: {new.changes[-1].text}", Answer.BAD)
        return None

    def _of_operators(self, old: Variant) -> Candidates:
        if not (faults := old.faults):
            return

        def curing_all(settings: Iterable[Variant]) -> Candidates:
            for new in settings:
                self._budget.spend(f"Trying {new.changes[-1].text}")
                problems = (old.task.operators.problem(new.exact_prober, each, each.alone.model) for each in faults)
                if not any(problems) and new.passed[0] > Stage.FIRST_SAMPLE:
                    yield new

        yield from curing_all(_settings(old, lambda each: not each.is_slow))
        start = (passes.tidy(old) if old.prober.baseline().failure else None) or old
        harmless = {each.signature for each in old.faults_alone} - {each.signature for each in faults}

        def faults_of(variant: Variant) -> list[OperatorFault]:
            """Without a conversion of the whole model."""
            return faults if variant is old else [x for x in variant.faults_alone if x.signature not in harmless]

        # The whole model is converted once for all these steps, and after fewer of them only if that is no help.
        steps = [start]
        while left := faults_of(steps[-1]):
            if not (fewer := self._kept(self._of_faults(steps[-1], left, faults_of), steps[-1].has_more_faults_than)):
                break
            steps.append(fewer)
            if fewer.interface.floats != start.interface.floats and any(x.failure for x in faults_of(fewer)):
                break  # With no integers left, the whole model may well run: a lookup is refused only alone.
        yield from reversed(steps[1:])
        yield from curing_all(_settings(old, lambda each: each.is_slow))
        faults = faults_of(start)
        for fault in faults:
            small, applied = self._search.of_operator(start.exact_prober, fault), _applied(start, fault.places)
            plans: Iterable[Plan] = ()
            if self._search.first_plan(start.exact_prober, fault, applied):  # It went wrong among the other nodes.
                plans = self._search.plans(small, applied)
            elif _is_certain(old, fault) and not fault.failure:
                plans = self._search.plans(replace(small, may_be_fusion=True), applied, depth=0)
            yield from (_with_plans(start, {plan: [fault]}) for plan in islice(plans, MOST_OTHER_PLANS))
        yield limited(start, faults)
        yield None if start is old else start

    def _of_faults(
        self, old: Variant, faults: Sequence[OperatorFault], faults_of: Callable[[Variant], list[OperatorFault]]
    ) -> Candidates:
        for changed in filter(None, self._around_operators(old, faults)):
            yield changed
            yield self._rewritten(changed, faults_of(changed))
        yield limited(old, [each for each in faults if each.family in LARGE_NUMBERS], is_last_resort=False)
        yield self._rewritten(old, faults)
        if any(x.family is Family.VALUES and has_integers(old.invariants, x.nodes[0]) for x in faults):
            yield passes.in_floats_alone(old)
        if any(each.nodes[0].op_type.startswith("Reduce") for each in faults):
            yield (older := passes.with_axes_as_attributes(old))
            yield older and self._rewritten(older, faults_of(older))
        if any(passes.is_high_rank(old, site.node) for each in faults if each.failure for site in each.sites):
            yield passes.with_four_axes_throughout(old)
        for fault in faults if old.target.shapes is Shapes.NO_TENSORS else ():
            nodes = [site.node for site in fault.sites if not site.place[0]]
            for rule in (each for each in REWRITES if each.matches(nodes[0].op_type)) if nodes else ():
                if fault.family is Family.ORDINARY and not rule.changes_readers and _replaces(old, rule, nodes):
                    yield (written := passes.written_out_in_floats(old, rule.name, nodes))
                    yield written and self._rewritten(written, faults_of(written))

    def _around_operators(self, old: Variant, faults: Sequence[OperatorFault]) -> Candidates:
        """Changes that reach beyond a faulty node. They come first, since they do away with many at once."""
        faults = [each for each in faults if each.family not in LARGE_NUMBERS]
        nodes = sorted(site.node for each in faults for site in each.sites if not site.place[0])
        if any(each.failure and each.nodes[0].op_type.startswith("Reduce") for each in faults):
            yield passes.with_axes_as_attributes(old)
        if any(node.op_type == "IsNaN" for node in nodes):
            yield passes.without_nan_guards(old)
        if any(passes.is_high_rank(old, node) for node in nodes):
            yield passes.in_low_rank(old)
        first_plan = partial(self._search.first_plan, old.exact_prober, depth=0)
        others = (each for each in faults if passes.has_other_floats(old, each.nodes[0]))
        if not all(first_plan(each, _applied(old, each.places), depth=MOST_PLAN_DEPTH) for each in others):
            yield passes.in_float32_alone(old)
        if any(each.failure and each.nodes[0].op_type in COMPARISONS for each in faults):
            flat = passes.at_nodes(old, "if-as-where")  # With no booleans, there is no condition either.
            yield flat and passes.in_floats_alone(flat)
        whole = [x for x in faults if x.family is Family.ORDINARY and has_integers(old.invariants, x.nodes[0])]
        lacks_integers = whole and old.target.shapes is Shapes.NO_TENSORS
        if lacks_integers or not all(first_plan(each, _applied(old, each.places)) for each in whole):
            yield passes.in_floats_alone(old)
        if any(
            each.nodes[0].op_type == "CumSum" and not first_plan(each, _applied(old, each.places)) for each in faults
        ):
            yield within_capacity(old)
        for rule in (each for each in REWRITES if each.changes_readers and each not in WIDENINGS):
            fitting = (each for each in faults if rule.matches(each.nodes[0].op_type))
            if not all(first_plan(each, _applied(old, each.places)) for each in fitting):
                yield passes.at_nodes(old, rule.name, nodes)

    def _rewritten(self, old: Variant, faults: Sequence[OperatorFault], **depth: int) -> Variant | None:
        """Every fault that has a plan, at once. A limit alone is preferred to a plan that needs the same."""
        plans = defaultdict(list)
        for fault in faults:
            if plan := self._search.first_plan(old.exact_prober, fault, _applied(old, fault.places), **depth):
                plans[plan].append(fault)
        new = _with_plans(old, plans)
        alone = new and new.limits != old.limits and limited(old, list(chain(*plans.values())))
        return alone if new and alone and all(new.limits[k] <= v for k, v in alone.limits.items()) else new

    def _of_whole_model(self, old: Variant) -> Candidates:
        assert old.wrong
        if old.target.precision == "int8" and not old.failure:  # Only the search can tell a fault from the noise.
            return
        if old.wrong.stage is Stage.SECOND_CALL and old.target.reset_option and old.task.options.ships:
            yield old.with_setting(old.target.reset_option, "true", "clears the runtime's state before each call")
        yield from _settings(old, lambda each: not (each.converts or each.is_slow))
        if not old.failure:  # An operator's errors can be harmless at each node, and not in sum.
            faint = old.exact_prober.rounding * FAINT_ROUNDINGS
            faults = [
                each for each in old.task.operators.faults(old.exact_prober, old.invariants, faint) if each.error < 1
            ]
            for op_type in dict.fromkeys(each.nodes[0].op_type for each in faults):
                yield self._rewritten(old, [each for each in faults if each.nodes[0].op_type == op_type], depth=0)
            yield passes.erf_written_out(old)  # The same of a Gelu that is several nodes, and so cannot be tried alone.
        # Nothing points at any of the rest, and each takes a conversion of the whole model.
        yield from _settings(old, lambda each: each.converts and not each.is_slow)
        yield from free_dim_cures(old)
        yield (tidy := passes.tidy(old))
        untried = (each for each in passes.PASSES if old.failure or each is not passes.erf_written_out)
        yield from (change(tidy if tidy and old.failure else old) for change in untried)
        yield passes.without_uncomputed_outputs(old)
        yield from _settings(old, lambda each: each.is_slow)

    def _of_culprit(self, old: Variant) -> Variant | None:
        journal = old.task.run.journal
        self._budget.spend("Searching for the nodes at fault")
        before, culprits = len(journal.steps), old.diagnosis.culprits
        self._budget.spend("Choosing a cure", sum(each.phase != "prepare" for each in journal.steps[before:]))
        if not culprits:
            return None
        culprit, finding = culprits[0], finding_of(old, culprits[0])
        if old.task.options.ships:
            settings: list[Variant] = []
            for option, _, value in (cause.option.partition("=") for cause in finding.causes if cause.option):
                switches = (each for each in old.target.switches if each.option == option and each.ships)
                settings += (old.with_setting(option, value, each.meaning) for each in islice(switches, 1))
            if cured := self._kept(settings, lambda new: new.is_closer_than(old)):
                return cured
        if (
            not (culprit.is_fault and culprit.nodes)
            or culprit.quantisation
            or culprit.kind in (Kind.REFERENCE, Kind.EXPORT)
        ):
            return None
        if any(each.prober.graph.function_of(node) for each in culprit.outwards() for node in each.nodes):
            return passes.tidy(old)  # It inlines functions, since each call has its own shapes and attributes.
        self._search.attempts.clear()
        candidates = islice(filter(None, self._at_culprit(old, culprit, finding.summary)), MOST_WHOLE_TRIES)
        return self._kept(candidates, partial(self._is_rid_of_culprit, old))

    def _at_culprit(self, old: Variant, culprit: Culprit, reason: str) -> Candidates:
        places = places_of(old.diagnosis.prober.graph)
        sites = [[places[node.label] for node in site] for site in (culprit.nodes, *culprit.repeats)]
        scope, applied = old.invariants.scope(sites[0][0][0]), _applied(old, sites[0])
        small = self._search.of_culprit(culprit, {name: scope.range_of(name) for name in _fed(culprit)})
        may_round = culprit.kind in (Kind.PRECISION, Kind.OPERATOR) and not culprit.prober.converted_at
        may_widen = (may_round or old.target.precision != "fp32") and not old.target.computes_in_float16
        if culprit.kind is Kind.PRECISION and old.target.computes_in_float16 and small:
            small = replace(small, may_be_fusion=False)  # Keeping nodes apart gives them no more range.
        steps = (
            each for each in steps_for(old.invariants, sites[0], applied) if may_widen or each.rule not in WIDENINGS
        )
        untried = [(step,) for step in steps if step.rule.changes_readers or not small]
        # Of the plans that a reproducer cannot try, a stable form goes first, and a wider type last.
        first, last = ([each for each in untried if (each[0].rule in WIDENINGS) is wide] for wide in (False, True))
        for plan in chain(first, self._search.plans(small, applied, depth=0) if small else (), last):
            yield self._unless_declined(old, plan, sites, reason)
        longer = self._search.plans(small, applied) if small and not _can_fall_back(old) else ()
        for plan in (each for each in longer if each[1:]):
            yield self._unless_declined(old, plan, sites, reason)

    def _unless_declined(self, old: Variant, plan: Plan, sites: Sequence[Site], reason: str) -> Variant | None:
        try:
            return _with_plan(old, plan, sites, reason)
        except Declined as why:
            self._search.attempts.append(Attempt(plan_text(plan), Outcome.DECLINED, str(why)))
            return None

    def _is_rid_of_culprit(self, old: Variant, new: Variant) -> bool:
        """Where a second fault keeps the model as far off as it was, a search must show that to lie elsewhere."""
        if new.is_closer_than(old):
            return True
        assert old.wrong and new.wrong
        is_same = (
            old.failure == new.failure and old.failure.how is FailureMode.REFUSED
            if old.failure
            else old.wrong.round.reproduces(new.wrong.baseline.actual)
        )
        if new.passed == old.passed and not is_same:
            found = next(iter(new.diagnosis.culprits), None)
            if found and found.is_fault and found.nodes and all(old.origins.is_known(x.proto) for x in found.nodes):
                return True
        problem = f"in the whole model, {what_is_wrong(new.wrong.baseline)}"
        self._search.attempts.append(Attempt(new.changes[-1].text, Outcome.STILL_WRONG, problem))
        return False


def _is_certain(variant: Variant, fault: OperatorFault) -> bool:
    """Whether it is known to be wrong inside the model too. A refusal alone can come from cutting the node out."""
    if fault.family is Family.ORDINARY:
        return not fault.failure and variant.passed[0] > Stage.FIRST_SAMPLE
    return not (fault.failure and fault.family in (Family.ANY_SIZE, Family.ANY_BATCH))


def _can_fall_back(variant: Variant) -> bool:
    """Whether it has too many nodes for the dearest searches, and fixed sizes still to try."""
    task, is_large = variant.task, len(variant.graph.nodes) > MOST_NODES_SEARCHED_WHILE_FREE
    return task.options.fixes_dims and is_large and next(narrower(task), None) is not None


def _fails_like_an_operator(variant: Variant) -> bool:
    stages = (each.failure and each.failure.stage for each in variant.faults)
    return (variant.failure and variant.failure.stage) in stages


def _replaces(variant: Variant, rule: Rewrite, nodes: Sequence[Node]) -> bool:
    """Whether it applies, and writes other operators."""
    done = everywhere(variant.invariants, rule, nodes[:1])
    before, after = (
        sum(x.op_type == nodes[0].op_type for x in each.graph.node) for each in (variant.graph.model, done.model)
    )
    return after < before


def _fed(culprit: Culprit) -> Iterable[str]:
    return culprit.probe.feeds if culprit.probe else ()


def _applied(variant: Variant, places: Iterable[Place]) -> Applied:
    return frozenset(each for place in places for each in variant.origin_of(place).applied)


def _settings(old: Variant, is_wanted: Callable[[Switch], bool]) -> Iterator[Variant]:
    operators = {node.op_type for node in all_nodes(old.graph.model)}
    for switch in old.target.switches if old.task.options.ships else ():
        if (
            len(switch.values) == 1
            and switch.may_change(operators)
            and switch.ships
            and is_wanted(switch)
            and switch.option not in old.target.options
            and (old.graph.has_dynamic_inputs or switch.option != old.target.free_dims_option)
        ):
            yield old.with_setting(switch.option, switch.values[0], switch.meaning)


def _with_plan(old: Variant, plan: Plan, sites: Sequence[Site], reason: str, right_up_to: int = 0) -> Variant:
    planned = apply_plan(plan, old.invariants, sites, old.invariants_of)
    applied = {old.origin_of(place).label: applied_by(plan) for site in sites for place in site}
    change = rewrite_change(old, plan, sites, len(planned.sites), reason)
    return old.rewritten(planned.model, planned.limits, change, applied=applied, right_up_to=right_up_to)


def _with_plans(old: Variant, plans: dict[Plan, list[OperatorFault]]) -> Variant | None:
    new = old
    for plan, faults in plans.items():
        with suppress(Declined):
            sites = [[place] for fault in faults for place in fault.places if _is_there(new, place)]
            tried = max(min(each.family for each in faults), Family.VALUES)
            new = _with_plan(new, plan, sites, fault_text(old, faults), tried)
    if new is old:
        return None
    model = onnx.ModelProto()
    model.CopyFrom(new.graph.model)
    sweep(model)
    return new.rewritten(model, {})


def _is_there(variant: Variant, place: Place) -> bool:
    """An earlier plan may have dropped the node, or the body that it was in."""
    with suppress(KeyError):
        return place[1] in variant.invariants.scope(place[0]).nodes
    return False
