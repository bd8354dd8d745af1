"""The cures that need no search for a culprit, the cheapest first. Each deals with every site of its cause at once."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy

from bisect_tool.graph.model import Node
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.int8 import with_corrected_biases
from bisect_tool.repair.lowering import Lowering
from bisect_tool.repair.operator_check import FAINT_ROUNDINGS, Blocker, OperatorCheck
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Reach, Variant
from bisect_tool.rewrite.interface import with_float_ends
from bisect_tool.rewrite.passes.floats import has_integers, in_floats
from bisect_tool.rewrite.passes.tidy import everywhere, tidied
from bisect_tool.rewrite.rules import BY_NAME
from bisect_tool.rewrite.rules.low_rank import MOST_RANK
from bisect_tool.search.result import Answer
from bisect_tool.targets.converter import Converter
from bisect_tool.text import counted, listed, printable, quoted

MOST_ROUNDS = 8  # A round lowers what the last one wrote, and lowerings nest only a few deep.


class Remedies:
    """`for_convert` allows what a model file alone cannot carry: settings, and float inputs for integer ones."""

    def __init__(self, first: Variant, for_convert: bool) -> None:
        prober, self._for_convert = first.prober, for_convert
        self._journal, self._check = prober.journal, OperatorCheck(prober)
        self._refusals: set[str] = set()
        self.uncured = ""
        """The operators that still went wrong alone when the last variant was looked at."""
        self._faint = prober.rounding * FAINT_ROUNDINGS
        self._gross = self._faint if first.target.precision == "int8" else prober.gross
        self._lowering, self._fine_lowering = Lowering(self._check, self._gross), Lowering(self._check, self._faint)

    def cure(self, variant: Variant) -> Variant | None:
        """A variant that is rid of blockers, or that the whole model shows to be better."""
        try:
            return self._cure(variant)
        except ReferenceFailure:  # A rewrite met a node that it does not suit. The search has its own checks for that.
            self._journal.record("fix", "the reference refuses the rewritten model, so it is dropped", Answer.BAD)
            return None

    def _cure(self, variant: Variant) -> Variant | None:
        if variant.target.precision == "int8" and not variant.failure:
            # Only the search can tell smaller faults from the noise.
            return self._without_blockers(variant) or self._corrected(variant)
        if variant.reach > Reach.NOTHING:
            self.uncured = ""  # Nodes are tried alone on one call and at one size, where all are right.
        elif cleared := self._without_blockers(variant):
            return cleared
        tries: list[Callable[[Variant], Iterator[Variant]]] = [self._settings, self._reforms, self._faint_operators]
        if variant.reach > Reach.NOTHING:
            tries = (
                [_reset] if self._for_convert and variant.reach is Reach.FIRST_CALL else [self._settings, self._reforms]
            )
        elif failure := variant.failure:
            # The settings have been tried on these blockers, or on this refusal.
            tries = tries[bool(self.uncured) or failure.words in self._refusals :]
            self._refusals.add(failure.words)
        for candidate in (each for remedy in tries for each in remedy(variant)):
            better = candidate.is_better_than(variant)
            # A setting that turns a refusal into wrong values has only hidden the fault.
            hides = candidate.graph is variant.graph and bool(variant.failure) and candidate.error > self._gross
            self._journal.record("fix", f"trying {candidate.changes[-1].text}", Answer.of(better and not hides))
            if better and not hides:
                return candidate
        return None

    def _corrected(self, variant: Variant) -> Variant | None:
        corrected = with_corrected_biases(variant) if self._for_convert else None
        return corrected if corrected and corrected.error < variant.error else None

    def _without_blockers(self, start: Variant) -> Variant | None:
        variant = (_tidy(start) if start.error == math.inf else None) or start
        for number in range(MOST_ROUNDS):
            blockers = self._check.blockers(variant.invariants, self._gross)
            before, self.uncured = self.uncured, _operators(blockers)
            if not blockers:
                break
            if self.uncured != before:
                self._journal.record("fix", f"alone, these go wrong: {self.uncured}", Answer.BAD)
            for by_setting in () if number else self._settings(start, blockers):
                if not by_setting.error:
                    return by_setting
            if not (cured := self._step(variant, blockers)):
                break
            for change in cured.changes[len(variant.changes) :]:
                self._journal.record("fix", change.text)
            variant = cured
        return None if variant is start else variant

    def _step(self, variant: Variant, blockers: list[Blocker]) -> Variant | None:
        """What a model needs as a whole comes first, since it changes the forms of many nodes."""
        invariants, nodes = variant.invariants, [node for each in blockers for node in each.nodes]
        if any(node.op_type == "IsNaN" for node in nodes) and (cured := _unguarded(variant)):
            return cured
        if any(_rank(variant, node) > MOST_RANK for node in nodes) and (cured := _low_rank(variant)):
            return cured
        whole = [each for each in blockers if has_integers(invariants, each.nodes[0])]
        if not all(self._lowering.rewrite_for(each, 0) for each in whole) and (cured := self._floats(variant)):
            return cured
        return _lowered(variant, self._lowering, blockers)

    def _settings(self, variant: Variant, blockers: Sequence[Blocker] = ()) -> Iterator[Variant]:
        """Given blockers, only the settings that cure each of them alone are worth a whole conversion."""
        for switch in variant.target.switches if self._for_convert else ():
            if len(switch.values) == 1 and switch.ships and switch.option not in variant.target.options:
                options = {**variant.target.options, switch.option: switch.values[0]}
                answers = self._check.ask_each((each.alone for each in blockers), options)
                if all(each.error <= self._gross for each in answers):
                    yield with_setting(variant, switch.option, switch.values[0], switch.meaning)

    def _reforms(self, variant: Variant) -> Iterator[Variant]:
        """Changes for faults that no node shows alone."""
        for remedy in (_erf_apart, _tidy, _unguarded, _low_rank, self._floats, _batch_spared):
            if candidate := remedy(variant):
                yield candidate

    def _faint_operators(self, variant: Variant) -> Iterator[Variant]:
        """An operator's errors can be harmless at each node, and not in sum."""
        if variant.error < math.inf:
            blockers = self._check.blockers(variant.invariants, self._faint)
            for op_type in dict.fromkeys(each.nodes[0].op_type for each in blockers):
                group = [each for each in blockers if each.nodes[0].op_type == op_type]
                yield from filter(None, [_lowered(variant, self._fine_lowering, group, depth=0)])

    def _floats(self, variant: Variant) -> Variant | None:
        if not any(has_integers(variant.invariants, node) for node in variant.graph.operators):
            return None
        tidy = _tidy(variant) or variant
        done = in_floats(tidy.invariants)
        cured = tidy.changed(done.model) if done.count else tidy
        ends = self._for_convert and with_float_ends(cured.graph, cured.interface, cured.invariants.values)
        cured = cured.changed(ends[0], interface=ends[1]) if ends else cured
        if _integer_nodes(cured) >= _integer_nodes(tidy):
            return None
        return cured.changed(None, Change("rewrite", "Integers and booleans are computed as floats."))


def with_setting(variant: Variant, option: str, value: str, meaning: str = "") -> Variant:
    assert isinstance(variant.target, Converter)
    target = copy(variant.target)
    target.options = {**target.options, option: value}
    return variant.changed(None, Change("setting", f"{option}={value} {meaning}".strip() + "."), target=target)


def _reset(variant: Variant) -> Iterator[Variant]:
    target = variant.target
    if isinstance(target, Converter) and "reset" in target.backend.options and "reset" not in target.options:
        yield with_setting(variant, "reset", "true", "clears the runtime's state before each call")


def _integer_nodes(variant: Variant) -> int:
    return sum(has_integers(variant.invariants, node) for node in variant.graph.operators)


def _rank(variant: Variant, node: Node) -> int:
    values = variant.invariants.values
    return max((values[name].ndim for name in (*node.reads, *node.writes) if name in values), default=0)


def _operators(blockers: Sequence[Blocker]) -> str:
    counts = Counter(printable(node.op_type, 40) for each in blockers for node in each.nodes)
    return listed((f"{count:,} {name}" for name, count in counts.items()), most=12)


def _tidy(variant: Variant) -> Variant | None:
    done = tidied(variant.invariants, variant.invariants_of)
    model = done.model if done.count else None
    change = Change("rewrite", "Constants are folded, and nodes that change nothing are left out.")
    return variant.changed(model, *([] if change in variant.changes else [change])) if model else None


def _at_every_node(variant: Variant, name: str, nodes: Sequence[Node] = ()) -> Variant | None:
    rule = BY_NAME[name]
    if not any(rule.matches(node.op_type) for node in variant.graph.operators):
        return None
    done = everywhere(variant.invariants, rule, nodes or variant.graph.operators)
    model, count = done.model, done.count
    kinds = {node.op_type for node in nodes or variant.graph.operators if rule.matches(node.op_type)}
    which = f"{kinds.pop()} node" if len(kinds) == 1 else "node"
    return variant.changed(model, Change("rewrite", f"{counted(count, which)}: {rule.summary}.")) if count else None


def _unguarded(variant: Variant) -> Variant | None:
    dropped = _at_every_node(variant, "drop-nan-guard")
    return _at_every_node(dropped or variant, "guarded-softmax") or dropped


def _erf_apart(variant: Variant) -> Variant | None:
    return _at_every_node(variant, "odd-erf") if variant.error < math.inf else None


def _batch_spared(variant: Variant) -> Variant | None:
    """A node that takes axis 0 apart is right alone, and wrong once its model has made that axis the batch."""
    invariants, gathers = variant.invariants, [node for node in variant.graph.operators if node.op_type == "Gather"]
    picks = [node for node in gathers if invariants.scope().type_of(node.reads[-1])[1] == ()]
    picks = [node for node in picks if not invariants.graph.is_static(node)]
    sliced = _at_every_node(variant, "gather-as-slices", picks) if picks else None
    return _at_every_node(sliced or variant, "spare-batch") or sliced


def _low_rank(variant: Variant) -> Variant | None:
    if all(_rank(variant, node) <= MOST_RANK for node in variant.graph.operators):
        return None
    tidy = _tidy(variant) or variant
    cured = _at_every_node(tidy, "low-rank")
    cured = cured and (_tidy(cured) or cured)
    before, after = (sum(_rank(each, n) > MOST_RANK for n in each.graph.operators) for each in (tidy, cured or tidy))
    return cured if after < before else None


def _lowered(variant: Variant, lowering: Lowering, blockers: Sequence[Blocker], **limits: int) -> Variant | None:
    rules = [(each, rule) for each in blockers if (rule := lowering.rewrite_for(each, **limits))]
    model, count = lowering.lowered(variant.invariants, [each for each, _ in rules])
    causes: dict[tuple[str, str, str], list[Node]] = {}
    for each, rule in rules:
        causes.setdefault((each.nodes[0].op_type, rule.name, each.answer.text), []).extend(each.nodes)
    changes = [
        Change(
            "rewrite",
            f"{counted(len(nodes), f'{printable(op_type, 40)} node')}: {BY_NAME[name].summary}.",
            f"Converted alone, {problem}: {listed((quoted(node.label) for node in sorted(nodes)), most=3)}.",
        )
        for (op_type, name, problem), nodes in causes.items()
    ]
    return variant.changed(model, *changes) if count else None
