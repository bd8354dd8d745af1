"""A node's attributes and connections, and a tensor's metrics and worst elements."""

from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bisect_tool.compare.difference import Element
from bisect_tool.runs.drilldown.facts import NodeFacts
from bisect_tool.runs.drilldown.ports import Port
from bisect_tool.runs.drilldown.tensors import TensorFacts
from bisect_tool.text import counted, listed, printable, shape_text
from bisect_tool.ui.node.formatting import error_style, error_text, number
from bisect_tool.ui.tables import compact_grid, table

MOST_PORTS = 50


def node_table(facts: NodeFacts) -> RenderableType:
    parts: list[RenderableType] = []
    if facts.attributes:
        rows = ((name, Text(printable(value, 300))) for name, value in facts.attributes.items())
        parts += [Text("Attributes", "bold"), compact_grid(rows)]
    for title, ports, word in (("Inputs", facts.inputs, "from"), ("Outputs", facts.outputs, "to")):
        if ports:
            parts += [Text(title, "bold"), *(_port(port, word) for port in ports[:MOST_PORTS])]
            parts += [Text(f"and {len(ports) - MOST_PORTS:,} more", "dim")] if len(ports) > MOST_PORTS else []
    if facts.bodies:
        rows = ((body.name, Text(counted(body.nodes, "node"))) for body in facts.bodies)
        parts += [Text("Bodies", "bold"), compact_grid(rows)]
    return Group(*parts) if parts else Text("Its attributes and connections are in the model, which is not here.")


def _port(port: Port, word: str) -> Table:
    kind = "" if port.kind == "computed" else port.kind
    value = f"= {printable(port.value, 200)}" if port.value else ""
    lines = [Text(printable(port.tensor, 200))] if port.tensor else []
    if described := " ".join(filter(None, (printable(port.type, 200), kind, value))):
        lines.append(Text(described, "dim" if lines else ""))
    if port.nodes and port.kind != "constant":
        lines.append(Text.assemble((f"{word} ", "dim"), (listed(printable(each, 200) for each in port.nodes), "cyan")))
    return compact_grid([("-", Text("\n", overflow="fold").join(lines))])


def values_table(facts: TensorFacts, width: int) -> RenderableType:
    difference = facts.difference
    parts: list[RenderableType] = [
        Text(str(difference), "bold red" if difference.differs else "green"),
        *([Text(printable(facts.pattern))] if facts.pattern else []),
    ]
    if difference.worst:
        parts.append(worst_values_table(difference.worst))
    parts += [Text(), compact_grid(_metrics(facts))]
    if facts.reference and facts.target:
        sides = {"reference": facts.reference, "target": facts.target}
        shown = 5 if any(side.nonfinite for side in sides.values()) else 4
        rows = [
            [label, *map(number, (side.least, side.mean, side.most)), f"{side.nonfinite:,}"][:shown]
            for label, side in sides.items()
        ]
        parts += [Text(), table(["", "least", "mean", "most", "NaN, Inf"][:shown], rows, numeric=True)]
    return Group(*parts)


def worst_values_table(worst: Iterable[Element]) -> Table:
    rows = ([shape_text(each.index), printable(each.reference, 30), printable(each.target, 30)] for each in worst)
    return table(["worst at", "reference", "target"], rows, numeric=True)


def _metrics(facts: TensorFacts) -> Iterator[tuple[str, Text]]:
    difference = facts.difference
    yield "type", Text(printable(difference.dtype, 20) + shape_text(difference.shape))
    allowed = f" times the size of its values; {number(facts.limit)} allowed" if facts.limit else "; must be equal"
    yield "error", Text.assemble((error_text(difference.error), error_style(difference.error, facts.limit)), allowed)
    if (metrics := facts.metrics) and facts.limit:
        yield "difference", Text(f"max {number(metrics.max_abs, 3)}, mean {number(metrics.mean_abs, 3)}")
        yield "cosine", Text(number(metrics.cosine, 8))
