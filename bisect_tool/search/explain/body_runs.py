"""The runs of a node's body: the branch that an If takes, a loop's iterations, a function's call."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from bisect_tool.graph.bodies import open_function, open_subgraph
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.probes.prober import Prober
from bisect_tool.thresholds import MOST_ITERATIONS

Body = tuple[str, Graph, Tensors]


def bodies_of(prober: Prober, node: Node, untaken: bool) -> Iterator[Body]:
    """Each run's description, graph and feeds. `untaken` adds the other branch, which a converter also sees.

    Raises KeyError if the body uses a value that cannot be fed, such as a sequence.
    """
    graph = prober.graph
    if graph.function_of(node):
        yield ("its function", *open_function(graph, node, prober.values))
    elif node.op_type == "If":
        taken = bool(prober.reference.inputs_of(node, prober.values)[0].item())
        for branch in [taken, not taken] if untaken else [taken]:
            name = "then_branch" if branch else "else_branch"
            yield (f"its {name}", *open_subgraph(graph, node, name, prober.values, {}))
    elif node.op_type in ("Loop", "Scan"):
        yield from (_loop if node.op_type == "Loop" else _scan)(prober, node)


def _loop(prober: Prober, node: Node) -> Iterator[Body]:
    inputs = iter(prober.reference.inputs_of(node, prober.values))
    trips = next(inputs).item() if node.proto.input[0] else MOST_ITERATIONS
    state = [next(inputs) if node.proto.input[1] else np.array(True), *inputs]
    for iteration in range(min(trips, MOST_ITERATIONS)):
        if node.proto.input[1] and not state[0].item():
            return
        body, results = _iterate(prober, node, iteration, [np.array(iteration, np.int64), *state])
        yield body
        state = results[: len(state)]


def _scan(prober: Prober, node: Node) -> Iterator[Body]:
    inputs, scanned = prober.reference.inputs_of(node, prober.values), node.attribute("num_scan_inputs")
    axes = node.attribute("scan_input_axes", [0] * scanned)
    directions = node.attribute("scan_input_directions", [0] * scanned)
    state = inputs[:-scanned]
    sequences = [
        np.moveaxis(value, axis, 0)[:: -1 if backwards else 1]
        for value, axis, backwards in zip(inputs[-scanned:], axes, directions, strict=True)
    ]
    for iteration, *items in zip(count(), *(each[:MOST_ITERATIONS] for each in sequences)):
        body, results = _iterate(prober, node, iteration, [*state, *map(np.array, items)])
        yield body
        state = results[: len(state)]


def _iterate(prober: Prober, node: Node, iteration: int, arguments: list[np.ndarray]) -> tuple[Body, list[np.ndarray]]:
    proto = node.attribute("body")
    named = dict(zip((value.name for value in proto.input), arguments, strict=True))
    graph, feeds = open_subgraph(prober.graph, node, "body", prober.values, named)
    results = run_reference(graph.model, feeds, graph.data_folder)
    return (f"iteration {iteration} of its body", graph, feeds), [results[value.name] for value in proto.output]
