"""What a plan costs at run time."""

import math
from contextlib import suppress
from functools import cached_property

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Slice, cut
from bisect_tool.graph.work import work_of
from bisect_tool.inputs.limits import Limits
from bisect_tool.reference.runtime import Reference, ReferenceFailure
from bisect_tool.rewrite.invariants import Invariants, key_of
from bisect_tool.rewrite.plans import Plan, apply_plan
from bisect_tool.rewrite.rule import Declined
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.thresholds import DEARER, MOST_TOGETHER_ELEMENTS


class PlanCost:
    """For one fault, at the real size of its largest site that is quick to run."""

    def __init__(self, fault: OperatorFault, like: Reference) -> None:
        self._fault, self._like = fault, like
        quick = (each for each in fault.sites if each.elements <= MOST_TOGETHER_ELEMENTS)
        self._site = max(quick, key=lambda each: each.elements, default=None)

    def __call__(self, plan: Plan) -> int:
        """How many times over the plan multiplies the work by `DEARER`."""
        node = self._site.node if self._site else self._fault.trial.alone.node
        with suppress(Declined, ReferenceFailure):
            planned = apply_plan(plan, self._before, [[((), key_of(node.proto))]], self._invariants_of)
            after = self._invariants_of(planned.model, planned.limits)
            old, new = (max(work_of(each.graph, each.values), 1) for each in (self._before, after))
            return max(math.floor(math.log(new / old, DEARER)), 0)
        return 0

    @cached_property
    def _part(self) -> Slice:
        site = self._site
        return cut(site.body.graph, [site.node], site.outputs, site.body.values) if site else self._fault.alone

    @cached_property
    def _before(self) -> Invariants:
        ranges = {name: self._site.range_of(name) for name in self._part.feeds} if self._site else self._fault.ranges
        return self._invariants_of(self._part.model, ranges)

    def _invariants_of(self, model: onnx.ModelProto, limits: Limits) -> Invariants:
        graph = Graph(model, self._like.graph.data_folder)
        return Invariants(graph, self._like.on(self._part.feeds, graph).values, limits)
