"""A node's signature, and other places where a graph repeats a group of nodes."""

import hashlib
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from operator import attrgetter

from bisect_tool.graph.model import Graph, Node

Site = tuple[Node, ...]
Signature = tuple[Hashable, ...]


def signature_of(node: Node, tensor: Callable[[str], Hashable] | None = None, numbers: bool = True) -> Signature:
    """What nodes that a converter treats alike share: the operator, its attributes, and what `tensor` says of each.

    Without `numbers`, only the attributes that name a mode count with their values.
    """
    proto = node.proto
    attributes = sorted(
        (each.name, hashlib.sha256(each.SerializeToString() if numbers else each.s).hexdigest())
        for each in proto.attribute
    )
    names = (*proto.input, *(name for name in node.reads if name not in proto.input), "", *proto.output)
    return proto.domain, node.op_type, *attributes, *((name and tensor(name) for name in names) if tensor else ())


def repeats_of(graph: Graph, group: Sequence[Node], within: Collection[Node], any_mode: bool = False) -> list[Site]:
    """Groups of the same operators, wired in the same way, and in the same modes or `any_mode`. No two share a node."""
    taken = set(group)
    sites = []
    for candidate in graph.operators:
        if candidate.op_type != group[-1].op_type or candidate in taken:
            continue
        match = _match(graph, group, candidate, attrgetter("op_type") if any_mode else _mode)
        if match and all(node in within and node not in taken for node in match):
            taken.update(match)
            sites.append(match)
    return sites


def _mode(node: Node) -> Signature:
    """Sizes and coefficients may differ between two sites of one fault. Named modes may not."""
    return signature_of(node, numbers=False)


def _match(graph: Graph, group: Sequence[Node], last: Node, mode: Callable[[Node], Hashable]) -> Site | None:
    if mode(last) != mode(group[-1]):
        return None
    twins = {group[-1]: last}
    pending = [group[-1]]
    while pending:
        node = pending.pop()
        for neighbour, candidates in _neighbours(graph, node, twins[node]):
            if neighbour in group and neighbour not in twins:
                fitting = (each for each in candidates if mode(each) == mode(neighbour))
                twin = next((each for each in fitting if each not in twins.values()), None)
                if twin is None:
                    return None
                twins[neighbour] = twin
                pending.append(neighbour)
    return tuple(sorted(twins.values())) if len(twins) == len(group) else None


def _neighbours(graph: Graph, node: Node, twin: Node) -> Iterator[tuple[Node, list[Node]]]:
    for producer in graph.producers_of(node):
        yield producer, list(graph.producers_of(twin))
    for consumer in graph.consumers_of(node):
        yield consumer, list(graph.consumers_of(twin))
