"""The cures for an int8 model that is too far off: better ranges, the fewest nodes in float, weights alone."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bisect_tool.compare.accuracy import DROP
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
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.backends.base import WEIGHTS_ALONE
from bisect_tool.targets.contract import LEAST_TIMEOUT, Capability
from bisect_tool.targets.quantise.weights import layer_weights
from bisect_tool.text import counted, listed, quoted
from bisect_tool.thresholds import (
    IMPROVED_BELOW,
    LESS_NOISE,
    MOST_FLOAT_TRIALS,
    MOST_WEIGHTS_IN_FLOAT,
    NEARLY_AS_GOOD,
    SLOW_TO_QUANTISE,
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
        is_refused = _fails_only_in_int8(old)
        if is_refused and (cured := self._kept(self._of_int8_operators(old), is_closer)):
            return cured
        if not old.is_inaccurate:
            if not (old.failure and old.passed[0] == Stage.FIRST_SAMPLE):
                return None
            return super().first(old) or self._kept([with_weights_alone(old)] if is_refused else (), is_closer)
        is_rough = old.on_samples.baseline.error > old.prober.gross
        cured = (
            self._kept(self._of_state(old), is_closer)
            or self._kept(self._of_int8_operators(old) if is_rough else (), is_closer)
            or self._kept(_with_other_ranges(old), lambda new: _is_less_noisy(old, new))
            or self._with_fewest_floats(old)
            or self._kept(() if is_rough else self._of_int8_operators(old), is_closer)
            or (self._of_culprit(old) if _is_off_in_float(old) else None)
            or self._kept([with_weights_alone(old)], lambda new: new.passed >= old.passed)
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
        """In a model that runs, only those around a tensor that is far off by itself there."""
        nodes: Iterable[Node] = old.graph.operators
        if not old.failure and _is_large(old):  # It takes minutes, and such a node can be left in float instead.
            return
        if not old.failure:
            off = (*old.replay.plainly_wrong(), *old.replay.above(old.prober.gross)) if old.replay else ()
            nodes = [node for name in off if old.replay for node in _around(old.replay, name)]
        suspects = frozenset(node.op_type for node in nodes)
        for new in filter(None, self._of_operators(replace(old, tries_int8=suspects)) if suspects else ()):
            assert isinstance(new, Quantised)
            yield replace(new, tries_int8=frozenset())

    def _with_fewest_floats(self, old: Quantised) -> Variant | None:
        """The noisiest nodes on the worst sample, in sets that grow. Each set is judged on all the samples."""
        if not (old.prober.can(Capability.KEEPS_FLOAT) and (replay := old.replay)):
            return None
        self._budget.spend("Ranking the nodes by their noise")
        ranked = noise_ranking(replay)[0]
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
        is_large = _is_large(old)
        counts = [2**power for power in range(len(ranked).bit_length() + 1)]
        for count in counts[:: 2 if is_large else 1]:
            near = (node for name in ranked[:count] for node in _around(replay, name))
            if group := _still_int8(old, near):
                groups.append(group)
                if excess_of(group) <= goal:
                    break
        worthwhile = old.excess * (IMPROVED_BELOW if is_large else LESS_NOISE)
        if not groups or (least := excess_of(best := min(groups, key=excess_of))) > max(1, worthwhile):
            return None
        if least > 1:  # The next round ranks what is left.
            best = next(each for each in groups if excess_of(each) <= min(least * NEARLY_AS_GOOD, worthwhile))
        else:
            trials = MOST_FLOAT_TRIALS // (3 if is_large else 1)
            best = minimise(best, lambda nodes: excess_of(nodes) <= max(goal, least), trials)
        return with_floats_kept(old, best)


def _around(replay: Replay, tensor: str) -> list[Node]:
    """The nodes that make it, and those that read it: it stays rounded while one is quantised, at that one's scale."""
    return [*replay.behind(tensor), *replay.prober.graph.consumers.get(tensor, ())]


def step_of(variant: Quantised) -> str:
    """How far down the cures it came."""
    if variant.calibration.is_of_weights_alone:
        but = " but for some nodes'" if variant.calibration.keep_float else ""
        return f"Weights alone: those are stored in int8{but}, and everything is computed in float."
    if variant.calibration.keep_float:
        return "Some nodes in float: the other nodes' weights and activations are in int8."
    return f"{'Better ranges' if variant.tunings else 'The plain quantisation'}: weights and activations are in int8."


def with_floats_kept(variant: Quantised, nodes: Sequence[Node]) -> Quantised:
    """These nodes too are left in float."""
    kept = tuple(sorted({*variant.calibration.keep_float, *(node.writes[0] for node in nodes)}))
    own = (quoted(variant.origins[node.proto].label) for node in variant.graph.operators if node.writes[0] in kept)
    names = list(dict.fromkeys(own))
    change = Change("setting", f"{counted(len(names), 'node')}{KEPT_IN_FLOAT}{listed(names, 12)}.")
    earlier = [each for each in variant.tunings if KEPT_IN_FLOAT in each.text]
    return variant.tuned(change, earlier, calibration=replace(variant.calibration, keep_float=kept))


def _still_int8(variant: Quantised, nodes: Iterable[Node]) -> list[Node]:
    """Those that are not in float yet, but for any that would leave too few of the weights quantised."""
    graph = variant.graph
    quantised = [node for node in graph.operators if node.writes[0] not in variant.calibration.keep_float]
    sizes = _weights(graph)
    spare = sum(sizes[node.writes[0]] for node in quantised) - sizes.total() * (1 - MOST_WEIGHTS_IN_FLOAT)
    chosen = []
    for node in (each for each in dict.fromkeys(nodes) if each in quantised):
        if (own := sizes[node.writes[0]]) <= max(spare, 0):
            chosen.append(node)
            spare -= own
    return chosen


def _is_large(variant: Quantised) -> bool:
    return _weights(variant.graph).total() > SLOW_TO_QUANTISE


def _weights(graph: Graph) -> Counter[str]:
    """How many each layer has, by its first output."""
    sizes = Counter[str]()
    for node, _, tensor, _ in layer_weights(graph.model):
        sizes[node.output[0]] += math.prod(tensor.dims)
    return sizes


def _with_other_ranges(old: Quantised) -> Iterator[Variant | None]:
    """Before any node is kept in float, since those are chosen for the ranges at hand."""
    target, calibration = old.converter, old.calibration
    if any(KEPT_IN_FLOAT in each.text for each in old.tunings):
        return
    has_8_bits = target.options.get("weight_bits") == "8" and "weight_bits" not in old.task.run.spec.options
    if has_8_bits and not calibration.is_of_weights_alone and target.sums_overflow(LEAST_TIMEOUT):
        change = Change("setting", "weight_bits=7 gives the weights 7 bits.", "With 8, sums overflow on this CPU.")
        yield old.tuned(change, options={**target.options, "weight_bits": "7"})
    default, *others = (each for each in target.backend.calibrations_for(target.options) if each != WEIGHTS_ALONE)
    for method in others if calibration.method == default and not old.task.run.spec.calibration else ():
        change = Change("setting", f"The ranges are calibrated by {method}.")
        yield old.tuned(change, calibration=replace(calibration, method=method))
    yield with_corrected_biases(old)


def with_weights_alone(old: Quantised, why: str = "") -> Variant | None:
    """None if the user has chosen a calibration, or if there are no weights, which would leave no int8."""
    target, spec = old.converter, old.task.run.spec
    is_settled = spec.calibration or old.calibration.is_of_weights_alone
    if is_settled or WEIGHTS_ALONE not in target.backend.calibrations or not _weights(old.graph):
        return None
    why = why or str(old.failure or f"the closest that was found has: {old.on_samples.judgement}")
    change = Change("setting", "Only the weights are in int8.", f"With activations in int8 too, {why}.")
    first = old.task.run.converter
    assert first and first.calibration
    calibration = replace(old.calibration, method=WEIGHTS_ALONE, keep_float=first.calibration.keep_float)
    capabilities = target.capabilities | Capability.KEEPS_FLOAT
    return old.tuned(change, old.tunings, calibration=calibration, capabilities=capabilities, biases={})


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
    how = "With only its weights in int8" if variant.calibration.is_of_weights_alone else "In int8"
    floats = (
        "Keeping more nodes in float does not help, or would leave most weights in float."
        if variant.prober.can(Capability.KEEPS_FLOAT)
        else "This target's quantiser cannot keep nodes in float."
    )
    limit = (
        "a larger --max-drop" if DROP in check.judgements[name].measure else "a --tolerance or --metric that suits it"
    )
    found = f"{how}, {quoted(name)}{read} is too far off on {samples}: {check.judgement}."
    text = f"{found} {floats} Try --precision fp16, or give {limit}."
    steps = stepping_nodes(variant.prober, variant.graph.operators)
    return Obstacle(text, tuple(dict.fromkeys(variant.origins[node.proto].label for node in steps)), is_noise=True)
