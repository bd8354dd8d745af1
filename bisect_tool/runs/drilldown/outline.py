"""Every node of a run in one list, each body after the node that holds it, and who feeds whom."""

import difflib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.protos import subgraphs_of
from bisect_tool.search.result import Finding, Kind, Result
from bisect_tool.text import NAME_LIMIT, listed, printable, quoted

MOST_DEPTH = 32
MOST_BODY_NODES = 200_000  # Functions that call functions can multiply without end.
MOST_GUESSED = 20_000
OUTPUT = "(output)"


@dataclass(eq=False)
class Scope:
    """One graph: the model's, a reproducer's, or a body."""

    graph: Graph
    holder: "Entry | None" = None
    name: str = ""
    """The attribute or function that a body is."""
    reproducer: Finding | None = None
    """The finding whose reproducer stands in for the model here."""
    entries: dict[Node, "Entry"] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Entry:
    index: int
    label: str
    op_type: str
    scope: Scope | None = None
    node: Node | None = None
    """None where only the report knows of it."""
    depth: int = 0

    @property
    def holder(self) -> "Entry | None":
        return self.scope.holder if self.scope else None

    @property
    def is_constant(self) -> bool:
        return self.op_type == "Constant"


class Outline:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.by_label: dict[str, Entry] = {}
        self.bodies: dict[Entry, list[Scope]] = {}
        self.roots: list[Scope] = []

    @classmethod
    def of_model(cls, graph: Graph) -> "Outline":
        outline = cls()
        outline.roots.append(Scope(graph))
        outline._add_scope(outline.roots[0], graph, lambda node: node.label, 0)
        return outline

    @classmethod
    def of_report(cls, result: Result, reproducers: list[tuple[Finding, Graph]]) -> "Outline":
        """Without the model: the report names the nodes, and the reproducers know how some of them connect."""
        found = cls()
        for finding, graph in reproducers:
            found.roots.append(Scope(graph, reproducer=finding))
            found._add_scope(found.roots[-1], graph, _labels_in(result, finding, graph), 0)
        op_types = {row.node: row.op_type for row in result.survey}
        op_types |= {entry.label: entry.op_type for entry in found.entries}
        for finding in (*result.findings, *result.harmless):
            known = {each.node: each.op_type for each in finding.operators}
            for label in (label for site in (finding.nodes, *finding.sites) for label in site):
                op_types.setdefault(label, known.get(label, "?"))
        made = {name for scope in found.roots for name in scope.graph.producer}
        for output in result.outputs:
            if output.tensor not in made:
                op_types[output.tensor + (f" {OUTPUT}" if output.tensor in op_types else "")] = OUTPUT
        outline = cls()
        outline.roots = found.roots
        moved = {}
        for label, op_type in op_types.items():
            if old := found.by_label.get(label):
                moved[old] = outline._add(label, op_type, old.scope, old.node, old.depth)
            else:
                outline._add(label, op_type, None, None, 0)
        outline.bodies = {moved[holder]: scopes for holder, scopes in found.bodies.items()}
        for scope in (*found.roots, *(scope for scopes in found.bodies.values() for scope in scopes)):
            scope.holder = moved[scope.holder] if scope.holder else None
            scope.entries = {node: moved[entry] for node, entry in scope.entries.items()}
        return outline

    def find(self, name: str) -> Entry:
        """By its label, or by the label as it is printed."""
        printed = (entry for entry in self.entries if printable(entry.label) == name)
        if found := self.by_label.get(name) or next(printed, None):
            return found
        close = [label for label in self.by_label if name.casefold() in label.casefold()]
        close = close or difflib.get_close_matches(name[:NAME_LIMIT], list(self.by_label)[:MOST_GUESSED], n=3)
        guess = f" Did you mean {listed(map(quoted, close), most=3)}?" if close else ""
        raise UsageError(f"The run has no node {quoted(name)}.{guess} Without NODE, show lists them all.")

    def producer_of(self, entry: Entry, tensor: str) -> Entry | None:
        """Also across a body's edge: what a body is handed comes from the node that holds it."""
        scope = entry.scope
        while scope:
            if tensor in scope.graph.producer:
                return scope.entries[scope.graph.producer[tensor]]
            if tensor in scope.graph.weights or not scope.holder:
                return None
            if tensor in scope.graph.inputs:
                return scope.holder
            scope = scope.holder.scope
        return None

    def consumers_of(self, entry: Entry, tensor: str) -> list[Entry]:
        if not (scope := entry.scope):
            return []
        leaves = [scope.holder] if scope.holder and tensor in scope.graph.outputs else []
        return [scope.entries[node] for node in scope.graph.consumers.get(tensor, ())] + leaves

    def producers(self, entry: Entry) -> list[Entry]:
        """Without Constant nodes, whose values a node shows among its inputs."""
        sources = (self.producer_of(entry, name) for name in (entry.node.reads if entry.node else ()))
        return [each for each in dict.fromkeys(sources) if each and not each.is_constant]

    def consumers(self, entry: Entry) -> list[Entry]:
        names = entry.node.writes if entry.node else ()
        return list(dict.fromkeys(each for name in names for each in self.consumers_of(entry, name)))

    def _add(self, label: str, op_type: str, scope: Scope | None, node: Node | None, depth: int) -> Entry:
        entry = self.by_label[label] = Entry(len(self.entries), label, op_type, scope, node, depth)
        self.entries.append(entry)
        return entry

    def _add_scope(self, scope: Scope, root: Graph, label_of: Callable[[Node], str], depth: int) -> None:
        for node in scope.graph.nodes:
            label = label_of(node)
            if label in self.by_label and scope.reproducer and not scope.holder:  # Two reproducers overlap.
                scope.entries[node] = self.by_label[label]
                continue
            while label in self.by_label:  # A function's node, met again in another call.
                label = f"{scope.holder.label}/{scope.name}/{label}" if scope.holder else f"{label}#{node.index}"
            entry = scope.entries[node] = self._add(label, node.op_type, scope, node, depth)
            if depth < MOST_DEPTH and len(self.entries) < len(root.nodes) + MOST_BODY_NODES:
                for name, graph in _bodies(root, node):
                    body = Scope(graph, entry, name, scope.reproducer)
                    self.bodies.setdefault(entry, []).append(body)
                    self._add_scope(body, root, label_of, depth + 1)


def _bodies(root: Graph, node: Node) -> Iterator[tuple[str, Graph]]:
    """Only their structure: unlike the bodies that the search opens, these need no values."""
    protos = sorted(subgraphs_of(node.proto), key=lambda body: body[0] != "then_branch")
    if function := root.function_of(node):
        inputs, outputs = ([{"name": name} for name in names] for names in (function.input, function.output))
        protos = [(function.name, onnx.GraphProto(node=function.node, input=inputs, output=outputs))]
    for name, proto in protos:
        labels = root.labeller.label(proto.node, f"{node.label}/{name}/")
        yield name, Graph(onnx.ModelProto(graph=proto), root.data_folder, root.labeller, labels)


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
