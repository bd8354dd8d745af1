"""The one loop of `fix` and `convert`: judge the model, cure its first fault, and go round."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from bisect_tool.graph.protos import default_opset
from bisect_tool.inputs.samples import Sample
from bisect_tool.repair.budget import Budget
from bisect_tool.repair.cures import Cures
from bisect_tool.repair.free_dims import computes_with_its_batch, made_plain
from bisect_tool.repair.int8 import Int8Cures, with_weights_alone
from bisect_tool.repair.knowledge import is_known_as_refused, known_refusal, remember_refusals
from bisect_tool.repair.narrowing import cut_before, narrower
from bisect_tool.repair.passes import in_known_opset
from bisect_tool.repair.quantised import Quantised
from bisect_tool.repair.result import Change, FailedOnHeldOut, FailedWhenResized, Obstacle, Stuck
from bisect_tool.repair.search import RewriteSearch
from bisect_tool.repair.task import Task
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import fault_text, finding_of, obstacle_of
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability
from bisect_tool.thresholds import MOST_KNOWN_OPSET, MOST_REPAIR_CONVERSIONS

OUT_OF_TIME = "--timeout ran out."
FREE_BATCH = Obstacle("The model computes with its sizes, and this runtime keeps the batch outside of them.")
ONE_SIZE = Obstacle("What this target builds takes inputs of one size only.")
CUT_TAIL = "Only the model's last steps are affected: with --cut-tail it ships up to there, which was tried."

# The command's last check of a variant that the judge finds right. It gives inputs on which the variant is wrong after
# all, or None if it passes. It raises `Stuck` for what no cure can help.
LastCheck = Callable[[Variant], Sample | None]


@dataclass(frozen=True)
class Repaired:
    """A variant that is right, or else the one that the loop came to."""

    variant: Variant | None
    obstacle: Obstacle | None = None


def repair(task: Task, last_check: LastCheck) -> Repaired:
    """The widest model that comes out right. The clock can only end it, and then there is none."""
    latest: list[Variant] = []
    try:
        with task.run.journal.keeping_time():
            return _widest(task, lambda each: _cured(each, last_check, latest))
    except OutOfTime:
        return Repaired(latest[-1] if latest else None, Obstacle(OUT_OF_TIME))


def _widest(task: Task, cured: Callable[[Task], Repaired]) -> Repaired:
    options, stuck = task.options, list[Repaired]()

    def with_cut(result: Repaired) -> Repaired | None:
        head = result.obstacle and cut_before(
            replace(task, options=replace(options, cuts_tail=True)), result.obstacle.nodes
        )
        return shorter if head and not (shorter := _widest(head, cured)).obstacle else None

    for each in chain([task], narrower(task) if options.fixes_dims else ()):
        if stuck and stuck[-1].obstacle:
            because = stuck[-1].obstacle.text
            each = replace(each, narrowings=tuple(replace(change, reason=because) for change in each.narrowings))
        result = cured(each)
        if result.variant and not result.obstacle:
            ties = (label for tie in _ties(result.variant) for label in tie)
            head = cut_before(task, list(ties), only_tail=options.ships) if options.cuts_ties else None
            return _widest(head, cured) if head else result
        if options.cuts_tail and (shorter := with_cut(result)):
            return shorter
        stuck.append(result)
        if result.obstacle and result.obstacle.is_noise:
            stuck = [result]
            break
    stuck = [each for each in stuck if each.obstacle not in (FREE_BATCH, ONE_SIZE)] or stuck
    widest, narrowest = stuck[0].obstacle, stuck[-1].obstacle
    assert widest and narrowest
    remarks = [f"With fixed inputs and sizes: {narrowest.text}"] if narrowest.nodes != widest.nodes else []
    with suppress(OutOfTime):  # Why it is stuck is known, whether or not there is time to try the advice.
        remarks += [CUT_TAIL] if options.ships and not options.cuts_tail and any(map(with_cut, stuck)) else []
    return replace(stuck[0], obstacle=replace(widest, text=" ".join([widest.text, *remarks])))


def _ties(variant: Variant) -> list[tuple[str, ...]]:
    ties = [] if isinstance(variant, Quantised) else variant.diagnosis.ties
    return [finding_of(variant, each).nodes for each in {tie.culprit.nodes: tie.culprit for tie in ties}.values()]


def _without_a_needless_setting(variant: Variant, budget: Budget) -> Variant | None:
    """Of one that is right. A setting that only brought it closer may be of no use after the later cures."""
    target = variant.target
    for change in variant.changes[:-1] if not variant.rejected and budget.is_ample else ():
        if change.option and change.option != target.free_dims_option:
            budget.spend(f"Trying it without {change.option}")
            options = {key: value for key, value in target.options.items() if key != change.option}
            others = tuple(each for each in variant.changes if each is not change)
            plainer = variant.noting(changes=others, target=target.changed(options=options))
            if not (plainer.wrong or plainer.faults):
                variant.task.run.journal.record("fix", f"{change.option} is not needed after all")
                return plainer
    return None


def _after_last_check(variant: Variant, last_check: LastCheck) -> Variant | None:
    """The variant to go on with. None if it passes."""
    try:
        rejected = last_check(variant)
    except FailedOnHeldOut as failed:  # Weights alone start afresh, and nothing in them is fitted to those samples.
        assert isinstance(variant, Quantised)
        if not (last := with_weights_alone(variant, f"the held-out samples had: {failed.judgement}")):
            raise
        return last
    except FailedWhenResized:
        option, options = variant.target.reload_option, variant.target.options
        if not option or option in options:
            raise
        text = f"{option}=true loads the model anew whenever the sizes of its inputs change."
        change = Change("setting", text, "Without that, the runtime fails at its second size.")
        return variant.with_target(change, options={**options, option: "true"})
    return replace(variant, rejected=(*variant.rejected, rejected)) if rejected else None


def _begin(variant: Variant, may_assume: bool) -> bool:
    """Try the operators while the model is converted. True if it was taken to fail, as others with such a node did."""
    target, operators = variant.target, {node.op_type for node in variant.graph.operators}
    is_doubtful = may_assume and any(is_known_as_refused(target, each) for each in operators)
    if not is_doubtful:
        variant.prober.start_calls()
        if variant.task.options.ships:
            variant.sought  # noqa: B018  # It needs no worker, and the operators do.
    faults = variant.faults_alone
    if is_doubtful and (refusal := known_refusal(target, faults)):
        variant.prober.assume(refusal)
        return True
    remember_refusals(target, faults, variant.failure)
    return False


def _cured(task: Task, last_check: LastCheck, latest: list[Variant], may_assume: bool = True) -> Repaired:
    """`latest` gets each variant, for whoever stops the loop."""
    kind, cures = (Quantised, Int8Cures) if task.held_out else (Variant, Cures)
    journal, variant, told = task.run.journal, kind.of(task), 0
    budget, is_assumed = Budget(journal, MOST_REPAIR_CONVERSIONS), False
    may_assume &= task.options.ships and not (task.held_out or task.has_free_lengths)
    search = RewriteSearch(task.operators, budget)
    # Without these, operator after operator would be refused alone.
    first_changes = [*[in_known_opset] * (default_opset(task.graph.model) > MOST_KNOWN_OPSET), made_plain]
    try:
        while True:
            latest[:] = [variant]
            for change in variant.changes[told:]:
                journal.record("fix", change.text)
            told = len(variant.changes)
            if task.options.ships and task.graph.has_dynamic_inputs and not variant.prober.can(Capability.RESIZES):
                raise Stuck(ONE_SIZE)
            if first_changes:
                variant = first_changes.pop(0)(variant) or variant
                continue
            if task.options.fixes_dims and computes_with_its_batch(variant):
                raise Stuck(FREE_BATCH)
            is_assumed |= _begin(variant, may_assume and variant is variant.first)
            if wrong := variant.wrong:
                journal.record("fix", f"whole model: {wrong.judgement or what_is_wrong(wrong.baseline)}", Answer.BAD)
            for fault in variant.faults:
                journal.record("fix", fault_text(variant, [fault]), Answer.BAD)
            if (wrong or variant.faults) and (cured := cures(search, budget).first(variant)):
                variant = cured
            elif wrong or (variant.faults and task.options.ships):
                raise Stuck(obstacle_of(variant, search.attempts))
            elif not task.held_out and (plainer := _without_a_needless_setting(variant, budget)):
                variant = plainer
            elif again := _after_last_check(variant, last_check):
                budget.spend("Judging the model on the input that it failed on")
                variant = again
            else:
                return Repaired(variant)
    except Stuck as stuck:
        return _cured(task, last_check, latest, may_assume=False) if is_assumed else Repaired(variant, stuck.obstacle)
