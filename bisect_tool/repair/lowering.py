"""Lowering an operator that the target lacks, or gets wrong, into those that it has."""

from contextlib import suppress

import onnx

from bisect_tool.graph.slicing import Slice
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.cure_search import invariants_reader
from bisect_tool.repair.operator_check import Blocker, OperatorCheck
from bisect_tool.repair.operator_forms import Form, forms_in
from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.equivalence import NotEquivalent, prove_equal
from bisect_tool.rewrite.invariants import Invariants, key_of
from bisect_tool.rewrite.passes.tidy import everywhere
from bisect_tool.rewrite.rule import NodeView, Replacement, Rewrite
from bisect_tool.rewrite.rules import REWRITES

MOST_DEPTH = 2  # Rewrites of a rewrite's nodes, as in Resize to Gather to MatMul. Each level multiplies the probes.
MOST_PROVED_FIRST = 2**18  # Input values. With more, a proof costs more than a conversion, so it waits for that.
# A barrier keeps the operator, and the others need the nodes around it.
LOWERINGS = [
    rule for rule in REWRITES if not (rule.changes_readers or rule.name.startswith(("barrier", "low-rank", "odd")))
]


class Lowering:
    """Finds for each form the first rewrite whose nodes the target gets right, or can have lowered in turn."""

    def __init__(self, check: OperatorCheck, limit: float) -> None:
        self._check, self._limit = check, limit
        self._found: dict[Form, Rewrite] = {}
        self._searched: dict[Form, int] = {}

    def rewrite_for(self, blocker: Blocker, depth: int = MOST_DEPTH) -> Rewrite | None:
        if blocker.form not in self._found and self._searched.get(blocker.form, -1) < depth:
            self._searched[blocker.form] = depth  # Set first, so that no form is lowered into itself.
            with suppress(ReferenceFailure):
                if rule := self._search(blocker, depth):
                    self._found[blocker.form] = rule
        return self._found.get(blocker.form)

    def _search(self, blocker: Blocker, depth: int) -> Rewrite | None:
        prober, feeds = self._check.prober, blocker.alone.feeds
        invariants_of = invariants_reader(prober, feeds, {})
        invariants, partial = invariants_of(blocker.alone.model), []
        proves_first = sum(value.size for value in feeds.values()) <= MOST_PROVED_FIRST

        def is_equal(model: onnx.ModelProto) -> bool:
            try:
                prove_equal(invariants.graph, model, feeds, prober.tolerance)
            except NotEquivalent:
                return False
            return True

        for rule in LOWERINGS:
            done = everywhere(invariants, rule, invariants.graph.nodes)
            model, count = done.model, done.count
            if not count:
                continue
            prober.journal.doing(f"Trying a rewrite: {rule.summary}")
            if proves_first and not is_equal(model):
                continue
            try:
                inner = invariants_of(model)
            except ReferenceFailure:
                continue
            known = [self._check.answers.get(form) for form in forms_in(inner)]
            if not any(each and each.fails for each in known) and self._is_right(model, blocker):
                if proves_first or is_equal(model):
                    return rule
            else:
                partial.append((rule, inner))
        # Those that keep the operator come last, since they seldom lead anywhere.
        partial.sort(key=lambda each: any(node.op_type == blocker.nodes[0].op_type for node in each[1].graph.nodes))
        for rule, inner in partial if depth else ():
            model = inner.graph.model
            for level in reversed(range(depth)):
                left = self._check.blockers(inner, self._limit)
                if not (curable := [each for each in left if self.rewrite_for(each, level)]):
                    break
                inner = invariants_of(self.lowered(inner, curable)[0])
                if self._is_right(inner.graph.model, blocker) and (proves_first or is_equal(model)):
                    return rule
        return None

    def _is_right(self, model: onnx.ModelProto, blocker: Blocker) -> bool:
        return self._check.ask(Slice(model, blocker.alone.feeds)).error <= self._limit

    def lowered(self, invariants: Invariants, blockers: list[Blocker]) -> tuple[onnx.ModelProto, int]:
        """The model with every node of these blockers rewritten, and how many took their rewrite."""
        rules = {key_of(node.proto): self._found[each.form] for each in blockers for node in each.nodes}

        def own_rewrite(node: NodeView, g: Builder) -> Replacement:
            return rules[key_of(node.proto)].apply(node, g)

        nodes = sorted(node for each in blockers for node in each.nodes)
        done = everywhere(invariants, Rewrite("lower", "", frozenset(), own_rewrite), nodes)
        return done.model, done.count
