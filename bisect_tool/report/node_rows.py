"""The nodes as JSON for the page's chart, drawings and table, thinned to a fixed size for a large model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any

from bisect_tool.graph.describe import attributes_of
from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import Entry
from bisect_tool.graph.source import Source
from bisect_tool.report.locations import place_text
from bisect_tool.runs.drilldown.node_errors import SHOWN_ALONE, Errors, reported_errors
from bisect_tool.runs.drilldown.ports import Port, ports_of
from bisect_tool.runs.drilldown.reported_graph import OUTPUT, nested_graph_of
from bisect_tool.search.result import NOBODYS_FAULT, Operator, Result
from bisect_tool.text import NAME_LIMIT, counted, printable

MOST_ROWS = 3_000
MOST_BYTES = 1_200_000
MOST_PORTS = 16
MOST_ATTRIBUTES = 24
MOST_NEIGHBOURS = 12

Json = dict[str, Any]


def node_data(result: Result, graph: Graph | None) -> Json:
    nested = nested_graph_of(result, graph)
    entries = [e for e in nested.entries if not e.is_constant and e.op_type != OUTPUT]
    operators = {each.node: each for finding in (*result.causes, *result.harmless) for each in finding.operators}
    errors = {entry.label: each for entry, each in reported_errors(result, nested).items()}
    sources = {e: e.source or (operators[e.label].source if e.label in operators else None) for e in entries}
    # Counted as the findings count them: a node in a body has the number of the node that holds it.
    places = dict(zip(entries, accumulate(entry.holder is None for entry in entries), strict=True))
    most = MOST_ROWS
    while True:
        kept = list(filter(_worth_showing(result, entries, errors, most).__contains__, entries))
        rows = {entry.label: row for row, entry in enumerate(kept)}
        nodes = [_row(e, int(places[e]), errors.get(e.label), operators.get(e.label), rows) for e in kept]
        numbers = {source: at for at, source in enumerate(dict.fromkeys(filter(None, map(sources.get, kept))))}
        for node, source in zip(nodes, map(sources.get, kept), strict=True):
            node |= {"source": numbers[source]} if source else {}
        listed = list(map(_source, numbers))
        size = len(as_script_text([nodes, listed]))
        if size <= MOST_BYTES:
            break
        most = int(len(kept) * 0.9 * MOST_BYTES / size)
    findings = [
        {
            "kind": finding.kind,
            "fault": finding.kind not in NOBODYS_FAULT,
            "rows": [rows[label] for label in finding.nodes if label in rows],
            "wrong": [printable(each.tensor, NAME_LIMIT) for each in finding.differences[:MOST_PORTS] if each.differs],
            "summary": printable(finding.summary, 1_000),
            "alone": next((str(e) for e in finding.differences if e.differs and finding.kind in SHOWN_ALONE), None),
            "others": [rows[site[-1]] for site in finding.sites if site != finding.nodes and site and site[-1] in rows],
            "sites": [rows[label] for site in finding.sites for label in site if label in rows],
        }
        for finding in result.causes
    ]
    tolerance = result.setup.tolerance
    return {"nodes": nodes, "sources": listed, "count": len(entries), "findings": findings, "tolerance": tolerance}


def count_text(graph: Graph, count: int) -> str:
    """How the counts on a page add up. `count` is of the nodes that the table can list."""
    nodes = len(graph.operators)
    computed = sum(not graph.is_static(node) for node in graph.operators)
    searched = f" The search goes through the {computed:,} that depend on the inputs' values." * (computed < nodes)
    inner = f" Their bodies hold {count - nodes:,} more." * (count > nodes)
    return f"The model has {counted(nodes, 'node')}.{inner}{searched}"


def as_script_text(data: object) -> str:
    """JSON that cannot end its script element, or open a comment in it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _worth_showing(result: Result, entries: Sequence[Entry], errors: Mapping[str, Errors], most: int) -> set[Entry]:
    if len(entries) <= most:
        return set(entries)
    kept = set(islice(dict.fromkeys(_around_findings(result, entries)), most // 3))
    if not result.survey:
        return kept | set(entries[: most - len(kept)])
    # The worst of every stretch, so that the chart keeps each peak.
    length = -(-len(entries) // max((most - len(kept)) // 2, 1))
    for start in range(0, len(entries), length):
        if measured := [each for each in entries[start : start + length] if each.label in errors]:
            kept.add(max(measured, key=lambda each: errors[each.label].own or 0))
            kept.add(max(measured, key=lambda each: errors[each.label].total or 0))
    return kept


def _around_findings(result: Result, entries: Sequence[Entry]) -> Iterator[Entry]:
    """The blamed nodes, then their neighbours, then the other sites."""
    labels = {label for finding in (*result.causes, *result.harmless) for label in finding.nodes}
    ring = [each for each in entries if each.label in labels]
    yield from ring
    for _ in range(2):
        ring = [
            each for entry in ring for side in (entry.producers, entry.consumers) for each in side[:MOST_NEIGHBOURS]
        ]
        yield from ring
    sites = {label for finding in result.causes for site in finding.sites for label in site}
    yield from (each for each in entries if each.label in sites)


def _row(entry: Entry, place: int, error: Errors | None, operator: Operator | None, rows: Mapping[str, int]) -> Json:
    attributes = attributes_of(entry.node.proto) if entry.node else operator.attributes if operator else {}
    reads, writes = ports_of(entry, operator)
    in_model = bool(entry.scope and not entry.scope.reproducer and not entry.holder)
    row: Json = {
        "name": printable(entry.label, NAME_LIMIT),
        "op": printable(entry.op_type, 60),
        "at": place,
        "own": error and error.own,
        "total": error and error.total,
        "attributes": [[printable(k, 60), printable(v, 200)] for k, v in islice(attributes.items(), MOST_ATTRIBUTES)],
        "reads": [_port(each, "constant", each.kind == "constant", rows) for each in reads[:MOST_PORTS]],
        "writes": [_port(e, "returned", in_model and e.kind == "graph output", {}) for e in writes[:MOST_PORTS]],
        "more": max(len(reads) - MOST_PORTS, 0) + max(len(writes) - MOST_PORTS, 0) or None,
        "inner": bool(entry.holder) or None,
        "within": rows.get(entry.holder.label) if entry.holder else None,
    }
    return {key: value for key, value in row.items() if value is not None}


def _source(source: Source) -> Json:
    module, code = (printable(each, NAME_LIMIT) for each in (source.module, source.code))
    return {"module": module, "place": place_text(source), "code": code}


def _port(port: Port, flag: str, is_set: bool, rows: Mapping[str, int]) -> Json:
    source = {"from": rows[port.nodes[0]]} if port.nodes and port.nodes[0] in rows else {}
    named = {"name": printable(port.tensor, NAME_LIMIT), "form": printable(port.type, 80)}
    return named | source | ({flag: True} if is_set else {})
