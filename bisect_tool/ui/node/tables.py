"""A node's attributes and connections, and a tensor's metrics and worst elements."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bisect_tool.runs.drilldown.facts import NodeFacts
from bisect_tool.runs.drilldown.ports import Port
from bisect_tool.runs.drilldown.tensors import Summary, TensorFacts
from bisect_tool.text import counted, listed, printable, shape_text
from bisect_tool.ui.node.words import error_style, error_text, grid, number

MOST_PORTS = 50


def node_table(facts: NodeFacts) -> RenderableType:
    parts: list[RenderableType] = []
    if facts.attributes:
        rows = ((name, Text(printable(value, 300))) for name, value in facts.attributes.items())
        parts += [Text("Attributes", "bold"), grid(rows)]
    for title, ports, word in (("Inputs", facts.inputs, "from"), ("Outputs", facts.outputs, "to")):
        if ports:
            parts += [Text(title, "bold"), *(_port(port, word) for port in ports[:MOST_PORTS])]
            parts += [Text(f"and {len(ports) - MOST_PORTS:,} more", "dim")] if len(ports) > MOST_PORTS else []
    if facts.bodies:
        rows = ((body.name, Text(counted(body.nodes, "node"))) for body in facts.bodies)
        parts += [Text("Bodies", "bold"), grid(rows)]
    return Group(*parts) if parts else Text("Its attributes and connections are in the model, which is not here.")


def _port(port: Port, word: str) -> Table:
    kind = "" if port.kind == "computed" else port.kind
    value = f"= {printable(port.value, 200)}" if port.value else ""
    lines = [Text(printable(port.tensor, 200))] if port.tensor else []
    if described := " ".join(filter(None, (printable(port.type, 200), kind, value))):
        lines.append(Text(described, "dim" if lines else ""))
    if port.nodes and port.kind != "constant":
        lines.append(Text.assemble((f"{word} ", "dim"), (listed(printable(each, 200) for each in port.nodes), "cyan")))
    return grid([("-", Text("\n", overflow="fold").join(lines))])


def values_table(facts: TensorFacts, width: int) -> RenderableType:
    difference = facts.difference
    parts: list[RenderableType] = [
        Text(str(difference), _verdict(facts)),
        *([Text(printable(facts.pattern))] if facts.pattern else []),
    ]
    if difference.worst:
        worst = _columns("worst at", "reference", "target")
        for each in difference.worst:
            worst.add_row(
                *(Text(printable(text, 60)) for text in (shape_text(each.index), each.reference, each.target))
            )
        parts.append(worst)
    parts += [Text(), grid(_metrics(facts))]
    if facts.reference and facts.target:
        sides = _columns("", "least", "mean", "most", *(["NaN, Inf"] if _any_nonfinite(facts) else []))
        for label, side in (("reference", facts.reference), ("target", facts.target)):
            sides.add_row(Text(label, "dim"), *_summary(side)[: len(sides.columns) - 1])
        parts += [Text(), sides]
    return Group(*parts)


def _verdict(facts: TensorFacts) -> str:
    return "bold red" if facts.difference.differs else "green"


def _any_nonfinite(facts: TensorFacts) -> bool:
    return any(side and side.nonfinite for side in (facts.reference, facts.target))


def _summary(side: Summary) -> list[Text]:
    return [*(Text(number(each)) for each in (side.least, side.mean, side.most)), Text(f"{side.nonfinite:,}")]


def _metrics(facts: TensorFacts) -> Iterator[tuple[str, Text]]:
    difference = facts.difference
    yield "type", Text(printable(difference.dtype, 20) + shape_text(difference.shape))
    allowed = f" of its scale; {number(facts.limit)} allowed" if facts.limit else "; must be equal"
    yield "error", Text.assemble((error_text(difference.error), error_style(difference.error, facts.limit)), allowed)
    if (metrics := facts.metrics) and facts.limit:
        yield "difference", Text(f"max {number(metrics.max_abs, 3)}, mean {number(metrics.mean_abs, 3)}")
        yield "cosine", Text(number(metrics.cosine, 8))


def _columns(first: str, *others: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=True, padding=(0, 2))
    table.add_column(first, overflow="fold")
    for heading in others:
        table.add_column(heading, justify="right", overflow="fold")
    return table
