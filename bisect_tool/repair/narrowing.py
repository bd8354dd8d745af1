"""Tasks that ask less than the user's model does: fewer inputs, or a model without its last steps."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import NestedGraph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.feedback import has_growing_state
from bisect_tool.repair.result import Change, Cut
from bisect_tool.repair.task import Task
from bisect_tool.rewrite.cutting import is_tail, split_before
from bisect_tool.rewrite.interface import Interface, with_fixed_sizes, with_fixed_switches
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.rule import Declined
from bisect_tool.text import listed, quoted, shape_text


def narrower(task: Task) -> Iterator[Task]:
    """From the least loss to the most. Only what is the same in all of the samples is fixed."""
    samples = [_outline(each.load()) for each in task.samples]
    if found := with_fixed_switches(task.graph, task.interface, samples):
        values = listed(f"{quoted(name)} = {value.tolist()}" for name, value in found[1].values.items())
        yield (task := task.with_model(*found, Change("narrowing", f"It takes only {values}, which decides an If.")))
    yield from _of_fixed_sizes(task, samples)
    if found := with_fixed_switches(task.graph, task.interface, samples, "Loop"):
        counts = ((name, value) for name, value in found[1].values.items() if name not in task.interface.values)
        values = listed(f"{quoted(name)} = {value.tolist()}" for name, value in counts)
        yield (task := task.with_model(*found, Change("narrowing", f"It takes only {values}, which ends a Loop.")))
        yield from _of_fixed_sizes(task, samples)


def _of_fixed_sizes(task: Task, samples: Sequence[Tensors]) -> Iterator[Task]:
    """A decoder that is fixed to one length of its cache could not take a second step."""
    choices = [True] if has_growing_state(task.graph) else [True, False]
    fixed = (with_fixed_sizes(task.graph, task.interface, samples, only_batch) for only_batch in choices)
    for model, interface in {str(each[1].sizes): each for each in fixed if each}.values():
        sizes = listed(f"{quoted(name)} {shape_text(shape)}" for name, shape in interface.sizes.items())
        keeps_free_dims = any(None in shape for shape in interface.sizes.values())
        what = "Some free dims are fixed, and each ? stays free" if keeps_free_dims else "Free dims are fixed"
        yield task.with_model(model, interface, Change("narrowing", f"{what}: it takes only {sizes}."))


def _outline(sample: Tensors) -> Tensors:
    """Its shapes and its single values, in next to no memory."""
    return {name: x if x.size == 1 else np.broadcast_to(x.dtype.type(0), x.shape) for name, x in sample.items()}


def cut_before(task: Task, labels: Collection[str], only_tail: bool = True) -> Task | None:
    """The user's model up to these of its nodes, and up to those of an earlier cut. None if that cuts nothing more."""
    run, nodes = task.run, set()
    entries = NestedGraph(run.graph).by_label
    for entry in (entries[label] for label in (*labels, *(task.cut.before if task.cut else ())) if label in entries):
        while entry.holder:
            entry = entry.holder
        nodes |= {entry.node} if entry.node else set()
    nodes -= set(run.graph.downstream((name for node in nodes for name in node.writes), set(run.graph.nodes)))
    if not nodes or (only_tail and not is_tail(run.graph, nodes)):
        return None
    try:
        head, tail, outputs = split_before(Invariants(run.graph, run.reference(run.samples[0].load()).values), nodes)
    except Declined:
        return None
    graph = Graph(head, run.graph.data_folder)
    dropped = tuple(name for name in run.graph.outputs if name not in graph.outputs)
    cut = Cut(tuple(node.label for node in sorted(nodes)), outputs, dropped, len(run.graph.nodes) - len(graph.nodes))
    fresh = replace(task, original=graph, graph=graph, interface=Interface(), narrowings=(), cut=cut, tail=tail)
    return None if cut == task.cut else fresh
