"""What a plan costs at run time."""

import math
from contextlib import suppress

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import cut
from bisect_tool.graph.work import work_of
from bisect_tool.inputs.limits import Limits
from bisect_tool.reference.runtime import Reference, ReferenceFailure
from bisect_tool.rewrite.invariants import Invariants, key_of
from bisect_tool.rewrite.plans import Plan, apply_plan
from bisect_tool.rewrite.rule import Declined
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.thresholds import DEARER


def dearness(fault: OperatorFault, like: Reference, plan: Plan) -> int:
    """How many times over a plan multiplies the work of the largest site by `DEARER`, at its real size."""
    site = max(fault.sites, key=lambda each: each.elements)
    body = site.body
    part = cut(body.graph, [site.node], site.outputs, body.values)

    def invariants_of(model: onnx.ModelProto, limits: Limits) -> Invariants:
        return Invariants(graph := Graph(model, body.graph.data_folder), like.on(part.feeds, graph).values, limits)

    with suppress(Declined, ReferenceFailure):
        before = invariants_of(part.model, {name: site.range_of(name) for name in part.feeds})
        planned = apply_plan(plan, before, [[((), key_of(site.node.proto))]], invariants_of)
        after = invariants_of(planned.model, planned.limits)
        old, new = (max(work_of(each.graph, each.values), 1) for each in (before, after))
        return max(math.floor(math.log(new / old, DEARER)), 0)
    return 0
