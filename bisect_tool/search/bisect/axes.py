"""A refusal that is about a tensor's number of axes, and so about every node that handles the tensor."""

import numpy as np

from bisect_tool.graph.model import Node
from bisect_tool.graph.patterns import Site
from bisect_tool.graph.protos import one_node_model
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability, FailureMode
from bisect_tool.thresholds import MOST_VARIANTS, USUAL_AXES


def refused_axes(prober: Prober, probe: Probe) -> int:
    """The most axes that the refused node has, if the target fails on any tensor with so many. Otherwise 0."""
    is_refused = probe.failure and probe.failure.how is FailureMode.REFUSED
    tensors = [*probe.feeds.values(), *probe.expected.values()]
    shape = max((each.shape for each in tensors), key=len, default=())
    if not (is_refused and len(probe.nodes) == 1 and len(shape) > USUAL_AXES and prober.can(Capability.CONVERTS)):
        return 0
    value = np.ones(np.minimum(shape, 2), np.float32)
    model = one_node_model("Neg", "many_axes", value)
    fails = prober.vary(probe, model, {"many_axes": value}).failure is not None
    prober.journal.record("cause", f"a Neg of a tensor with {len(shape)} axes", Answer.of(not fails))
    return len(shape) if fails else 0


def groups_with_axes(round_: Round, axes: int) -> list[Site]:
    """The groups of nodes that tensors of so many `axes` join, but for those too large for a finding."""
    graph, values = round_.prober.graph, round_.prober.values
    group_of: dict[Node, set[Node]] = {}
    for name in (each for each in values if each not in graph.static and values[each].ndim >= axes):
        handlers = round_.active.intersection([graph.producer.get(name), *graph.consumers.get(name, ())])
        largest, *others = sorted((group_of.get(node, {node}) for node in handlers), key=len, reverse=True) or [set()]
        for other in (each for each in others if each is not largest):
            largest |= other
            group_of |= dict.fromkeys(other, largest)
        group_of |= dict.fromkeys(handlers, largest)
    return sorted({tuple(sorted(group)) for group in group_of.values() if len(group) <= MOST_VARIANTS})
