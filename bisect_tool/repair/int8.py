"""The cures for an int8 model that is too far off: better ranges, then the fewest nodes in float."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from bisect_tool.errors import SetupError
from bisect_tool.graph.model import Graph, Node
from bisect_tool.repair.biases import with_corrected_biases
from bisect_tool.repair.cures import Candidates, Cures
from bisect_tool.repair.quantised import Quantised
from bisect_tool.repair.result import Change, Obstacle, Stuck
from bisect_tool.repair.variant import Variant
from bisect_tool.search.checks.check import Stage
from bisect_tool.search.probes.halving import minimise
from bisect_tool.search.probes.rounds import stepping_nodes
from bisect_tool.search.prove.quantisation import noise_ranking
from bisect_tool.search.result import Answer
from bisect_tool.search.survey.inner_tensors import best_survey
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.targets.contract import Capability
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.environments import install_quantiser
from bisect_tool.text import counted, listed, quoted
from bisect_tool.thresholds import (
    LESS_NOISE,
    MOST_FLOAT_TRIALS,
    MOST_WEIGHTS_IN_FLOAT,
    NEARLY_AS_GOOD,
    SPARE_OF_USERS_LIMIT,
)

KEPT_IN_FLOAT = " left in float: "


class Int8Cures(Cures):
    """A rewrite is only for an operator that is refused, or wrong alone. Noise is left to the quantiser's settings."""

    def first(self, old: Variant) -> Variant | None:
        assert isinstance(old, Quantised)

        def is_closer(new: Variant) -> bool:
            return new.is_closer_than(old)

        if old.faults and (cured := self._kept(self._of_operators(old), lambda new: _is_rid_of_faults(old, new))):
            return cured
        for_refusal = chain(_with_other_quantiser(old), self._of_int8_operators(old))
        if _fails_only_in_int8(old) and (cured := self._kept(for_refusal, is_closer)):
            return cured
        if not old.is_inaccurate:
            return super().first(old) if old.failure and old.passed[0] == Stage.FIRST_SAMPLE else None
        is_rough = old.on_samples.baseline.error > old.prober.gross
        cured = (
            self._kept(self._of_state(old), is_closer)
            or self._kept(_with_other_quantiser(old), lambda new: new.passed >= old.passed)
            or self._kept(self._of_int8_operators(old) if is_rough else (), is_closer)
            or self._kept(_with_other_ranges(old), lambda new: _is_less_noisy(old, new))
            or self._with_fewest_floats(old)
            or self._kept(() if is_rough else self._of_int8_operators(old), is_closer)
            or (self._of_culprit(old) if _is_off_in_float(old) else None)
        )
        if cured is None:
            raise Stuck(_too_far_off(old))
        return cured

    def _of_state(self, old: Quantised) -> Candidates:
        """What a runtime keeps between calls looks like noise in all samples but the first."""
        if option := old.target.reset_option:
            once, again = old.prober.baseline(), old.prober.vary(old.prober.baseline(), warmups=1)
            if not old.task.run.judge.worst(once.actual, again.actual).agrees:
                change = Change("setting", f"{option}=true clears the runtime's state before each call.")
                yield old.with_target(change, options={**old.target.options, option: "true"})

    def _of_int8_operators(self, old: Quantised) -> Candidates:
        for new in filter(None, self._of_operators(replace(old, tries_int8=True))):
            assert isinstance(new, Quantised)
            yield replace(new, tries_int8=False)

    def _with_fewest_floats(self, old: Quantised) -> Variant | None:
        """The noisiest nodes on the worst sample, in sets that double. Each set is judged on all the samples."""
        check = old.on_samples
        if not old.prober.can(Capability.KEEPS_FLOAT):
            return None
        self._budget.spend("Ranking the nodes by their noise")
        check.prober.prepare_slices()
        if not (survey := best_survey(check.round)):
            return None
        ranked = noise_ranking(replay := replay_of(check.round, survey))[0]
        excess: dict[frozenset[Node], float] = {}

        def excess_of(nodes: Sequence[Node]) -> float:
            if frozenset(nodes) not in excess:
                self._budget.spend(f"Keeping {counted(len(nodes), 'node')} in float")
                tried = with_floats_kept(old, nodes).on_samples
                excess[frozenset(nodes)] = tried.judgement.excess if tried.judgement else math.inf
                text = f"{counted(len(nodes), 'node')} in float: {tried.judgement or tried.baseline.failure}"
                old.task.run.journal.record("fix", text, Answer.of(tried.agrees))
            return excess[frozenset(nodes)]

        # Our own limits are stricter here than on the held-out samples, and the user's are the same.
        goal, groups = 1 if any(old.uses.values()) else SPARE_OF_USERS_LIMIT, []
        for count in (2**power for power in range(len(ranked).bit_length() + 1)):
            # A tensor stays rounded for as long as one of its readers is quantised.
            near = (n for name in ranked[:count] for n in (*replay.behind(name), *old.graph.consumers.get(name, ())))
            if group := _still_int8(old, near):
                groups.append(group)
                if excess_of(group) <= goal:
                    break
        if not groups or (least := excess_of(best := min(groups, key=excess_of))) > max(1, old.excess * LESS_NOISE):
            return None
        if least > 1:  # The next round ranks what is left.
            best = next(
                each for each in groups if excess_of(each) <= min(least * NEARLY_AS_GOOD, old.excess * LESS_NOISE)
            )
        else:
            best = minimise(best, lambda nodes: excess_of(nodes) <= max(goal, least), MOST_FLOAT_TRIALS)
        return with_floats_kept(old, best)


def with_floats_kept(variant: Quantised, nodes: Sequence[Node]) -> Quantised:
    """These nodes too are left in float."""
    target = variant.target
    assert isinstance(target, Converter) and target.calibration
    kept = tuple(sorted({*target.calibration.keep_float, *(node.writes[0] for node in nodes)}))
    own = (quoted(variant.origins[node.proto].label) for node in variant.graph.operators if node.writes[0] in kept)
    names = list(dict.fromkeys(own))
    change = Change("setting", f"{counted(len(names), 'node')}{KEPT_IN_FLOAT}{listed(names, 12)}.")
    earlier = tuple(each for each in variant.changes if not (each.kind == "setting" and KEPT_IN_FLOAT in each.text))
    calibration = replace(target.calibration, keep_float=kept)
    new = replace(variant, changes=earlier).with_target(change, calibration=calibration)
    assert isinstance(new, Quantised)
    return new


def _still_int8(variant: Quantised, nodes: Iterable[Node]) -> list[Node]:
    """Those that are not in float yet, but for any that would leave too few of the weights quantised."""
    target, graph = variant.target, variant.graph
    assert isinstance(target, Converter) and target.calibration
    quantised = [node for node in graph.operators if node.writes[0] not in target.calibration.keep_float]
    spare = _weights(graph, quantised) - _weights(graph, graph.operators) * (1 - MOST_WEIGHTS_IN_FLOAT)
    chosen = []
    for node in (each for each in dict.fromkeys(nodes) if each in quantised):
        if (own := _weights(graph, [node])) <= max(spare, 0):
            chosen.append(node)
            spare -= own
    return chosen


def _weights(graph: Graph, nodes: Iterable[Node]) -> int:
    constants = {node.writes[0]: node.attribute("value") for node in graph.nodes if node.op_type == "Constant"}
    read = (graph.initializers.get(name) or constants.get(name) for name in {x for node in nodes for x in node.reads})
    return sum(math.prod(tensor.dims) for tensor in read if tensor and len(tensor.dims) > 1)


def _with_other_quantiser(old: Quantised) -> Iterator[Variant]:
    """It is kept even if it is no closer, since it can leave nodes in float."""
    target, run = old.target, old.task.run
    assert isinstance(target, Converter)
    if not (other := target.backend.other_quantiser) or "quantiser" in target.options:
        return
    try:
        install_quantiser(target.backend, run.announce)
    except SetupError as error:
        run.journal.record("fix", str(error), Answer.UNTESTABLE)
        return
    reason = "The converter's own quantiser " + ("refuses the model." if old.failure else "is too far off.")
    change = Change("setting", f"quantiser={other.name} quantises the float file with {other.package}.", reason)
    options, capabilities = {**target.options, "quantiser": other.name}, target.capabilities | Capability.KEEPS_FLOAT
    yield old.with_target(change, options=options, capabilities=capabilities)


def _with_other_ranges(old: Quantised) -> Iterator[Variant | None]:
    """Before any node is kept in float, since those are chosen for the ranges at hand."""
    target = old.target
    assert isinstance(target, Converter) and target.calibration
    if any(KEPT_IN_FLOAT in each.text for each in old.changes):
        return
    default, *others = target.backend.calibrations
    for method in others if target.calibration.method == default and not old.task.run.spec.calibration else ():
        change = Change("setting", f"The ranges are calibrated by {method}.")
        yield old.with_target(change, calibration=replace(target.calibration, method=method))
    yield with_corrected_biases(old)


def _is_rid_of_faults(old: Variant, new: Variant) -> bool:
    return (old.has_more_faults_than(new) and not (new.failure and new.passed < old.passed)) or new.is_closer_than(old)


def _is_less_noisy(old: Variant, new: Variant) -> bool:
    return new.passed > old.passed or new.excess < old.excess * LESS_NOISE


def _fails_only_in_int8(variant: Quantised) -> bool:
    wrong, fresh = variant.wrong, variant.target.fresh
    return bool(wrong and variant.failure and fresh and not wrong.prober.on(fresh).baseline().failure)


def _is_off_in_float(variant: Quantised) -> bool:
    check, fresh = variant.on_samples, variant.target.fresh
    return bool(fresh and not (exact := check.prober.on(fresh).baseline()).failure and exact.wrong())


def _too_far_off(variant: Quantised) -> Obstacle:
    """Nodes that select, as TopK does, turn noise into other rows. So the model may ship up to them."""
    check, samples = variant.on_samples, counted(len(variant.task.tuning), "sample")
    name = next(name for name, each in check.judgements.items() if each == check.judgement)
    read = f", read as {use}," if (use := variant.uses[name]) else ""
    floats = (
        "Keeping more nodes in float does not help, or would leave most weights in float."
        if variant.prober.can(Capability.KEEPS_FLOAT)
        else "This target's quantiser cannot keep nodes in float."
    )
    text = (
        f"In int8, {quoted(name)}{read} is too far off on {samples}: {check.judgement}. {floats} "
        "Try --precision fp16, or give a --tolerance or --metric that suits this output."
    )
    steps = stepping_nodes(variant.prober, variant.graph.operators)
    return Obstacle(text, tuple(dict.fromkeys(variant.origins[node.proto].label for node in steps)), is_noise=True)
