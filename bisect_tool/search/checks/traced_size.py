"""Why the reference refuses a size that the model declares free: a node may hold the size that it was traced at."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.sizes import FreeDim, Resizer, free_dims, size_text
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import Reference, ReferenceFailure, load_reference
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Answer
from bisect_tool.thresholds import MOST_TRACED_BATCH, MOST_TRACED_SIZE, MOST_TRIALS, USUAL_SIDES


def traced_size(prober: Prober, feeds: Tensors) -> Culprit | None:
    """None unless the model runs at one size, and at none near it. Then it is no matter of bad input."""
    graph, specs = prober.graph, input_specs(prober.graph)
    dims, resizer = [dim for dim in free_dims(feeds, specs) if dim.size], Resizer(graph, feeds)
    try:
        run = load_reference(graph.model, graph.data_folder) if dims else None
    except ReferenceFailure:
        return None
    node = prober.reference.on(feeds).first_failing_node() if run else None
    if run is None or node is None:
        return None

    def runs(sizes: dict[FreeDim, int]) -> bool:
        prober.journal.check_clock()
        try:
            run(resizer.at(sizes))
        except ReferenceFailure:
            return False
        return True

    held = dict.fromkeys([*_sizes_held_by(prober.reference, node), *USUAL_SIDES, 1])
    groups = [*([dim] for dim in dims), [dim for dim in dims if not dim.is_batch]]
    tries = (
        dict.fromkeys(group, size)
        for size in held
        for group in groups
        if group and not (group[0].is_batch and size > MOST_TRACED_BATCH)
    )
    for sizes in filter(runs, islice(tries, 2 * MOST_TRIALS)):
        [size] = set(sizes.values())
        if any(runs(dict.fromkeys(sizes, other)) for other in {size + 1, size - 1, 2 * size, size // 2} - {0, size}):
            return None  # A limit or a stride, which the input should keep to.
        traced = resizer.at(sizes)
        prober.journal.record("baseline", f"the reference refuses {named([node])} at this size", Answer.BAD)
        culprit = Culprit(prober.on_sample(traced), (node,))
        return culprit.add(Fact.HOLDS_TRACED_SIZE, name=size_text(traced, specs), detail=size_text(feeds, specs))
    return None


def _sizes_held_by(reference: Reference, node: Node) -> Iterator[int]:
    graph: Graph = reference.graph
    for each in graph.upstream([node], {other for other in graph.nodes if graph.is_static(other)})[::-1]:
        weights = [reference.weight(name) for name in each.reads if name in graph.initializers]
        attributes = [each.attribute("value")] if each.op_type == "Constant" and each.attribute("value") else []
        for value in (*weights, *map(reference.array_of, attributes)):
            is_shape = value.dtype == np.int64 and value.size <= 8
            yield from (
                size for size in (value.ravel().tolist() if is_shape else value.shape) if 1 < size <= MOST_TRACED_SIZE
            )
