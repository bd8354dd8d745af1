"""The nodes of a run: its model's, or without the model, those that the report and the reproducers know."""

from collections.abc import Callable

from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.nested import Entry, NestedGraph, Scope
from bisect_tool.runs.stored import reproducer_graph
from bisect_tool.search.result import Finding, Kind, Result

OUTPUT = "(output)"
"""The operator of an entry that stands for one of the model's outputs."""


def nested_graph_of(result: Result, model: Graph | None) -> NestedGraph:
    nested = NestedGraph(model)
    if model:
        return nested
    for finding in result.findings:
        if graph := reproducer_graph(result, finding):
            nested.add(Scope(graph, reproducer=finding.reproducer), _labels_in(result, finding, graph))
    op_types = {row.node: row.op_type for row in result.survey} | {each.label: each.op_type for each in nested.entries}
    for finding in (*result.causes, *result.harmless):
        known = {each.node: each.op_type for each in finding.operators}
        for label in (label for site in (finding.nodes, *finding.sites) for label in site):
            op_types.setdefault(label, known.get(label, "?"))
    made = {name for scope in nested.roots for name in scope.graph.producer}
    for output in result.outputs:
        if output.tensor not in made:
            op_types[output.tensor + (f" {OUTPUT}" if output.tensor in op_types else "")] = OUTPUT
    nested.entries = [nested.by_label.setdefault(label, Entry(label, op_type)) for label, op_type in op_types.items()]
    return nested


def _labels_in(result: Result, finding: Finding, graph: Graph) -> Callable[[Node], str]:
    """A node without a name is called by its position, which is another in a reproducer than in the model."""
    same = [node.op_type for node in graph.operators] == [each.op_type for each in finding.operators]
    renamed = {}
    if same and finding.kind is not Kind.DRIFT:
        renamed = {node: each.node for node, each in zip(graph.operators, finding.operators, strict=True)}
    whole = len(graph.nodes) == result.model.nodes and set(finding.nodes) <= set(graph.by_label)

    def label_of(node: Node) -> str:
        named = whole or node.label == node.proto.name
        return renamed.get(node, node.label if named else f"{finding.reproducer}/{node.label}")

    return label_of
