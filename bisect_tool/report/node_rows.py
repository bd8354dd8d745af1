"""The nodes as JSON for the page's chart, drawings and table, thinned to a fixed size for a large model."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from bisect_tool.graph.describe import attributes_of
from bisect_tool.graph.model import Graph
from bisect_tool.report.outline import Entry, Tensor, outline_of
from bisect_tool.search.result import NOBODYS_FAULT, NodeError, Result
from bisect_tool.text import NAME_LIMIT, printable

MOST_ROWS = 3_000
MOST_BYTES = 1_200_000
MOST_PORTS = 16
MOST_ATTRIBUTES = 24
MOST_NEIGHBOURS = 12

Json = dict[str, Any]


def node_data(result: Result, graph: Graph | None) -> Json:
    entries = outline_of(result, graph)
    errors = {each.node: each for each in result.survey}
    positions = {entry: position for position, entry in enumerate(entries, 1)}
    # Counted as the findings count them: a node in a body has the number of the node that holds it.
    places: dict[Entry, int] = {}
    outer = 0
    for entry in entries:
        outer += entry.within is None
        places[entry] = outer
    most = MOST_ROWS
    while True:
        kept = sorted(_worth_showing(result, entries, errors, most), key=positions.__getitem__)
        rows = {entry: row for row, entry in enumerate(kept)}
        nodes = [_row(entry, places[entry], errors.get(entry.label), rows) for entry in kept]
        size = len(as_script_text(nodes))
        if size <= MOST_BYTES:
            break
        most = int(len(kept) * 0.9 * MOST_BYTES / size)
    by_label = {entry.label: row for entry, row in rows.items()}
    findings = [
        {
            "kind": finding.kind,
            "fault": finding.kind not in NOBODYS_FAULT,
            "rows": [by_label[label] for label in finding.nodes if label in by_label],
            "wrong": [printable(each.tensor, NAME_LIMIT) for each in finding.differences[:MOST_PORTS] if each.differs],
            "sites": [by_label[label] for site in finding.sites for label in site if label in by_label],
        }
        for finding in result.findings
    ]
    return {"nodes": nodes, "count": len(entries), "findings": findings, "tolerance": result.setup.tolerance}


def as_script_text(data: object) -> str:
    """JSON that cannot end its script element, or open a comment in it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _worth_showing(result: Result, entries: Sequence[Entry], errors: Mapping[str, NodeError], most: int) -> set[Entry]:
    if len(entries) <= most:
        return set(entries)
    kept = set(islice(dict.fromkeys(_around_findings(result, entries)), most // 3))
    if not errors:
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
    labels = {label for finding in (*result.findings, *result.harmless) for label in finding.nodes}
    ring = [each for each in entries if each.label in labels]
    yield from ring
    for _ in range(2):
        inside = set(ring)
        before = [read.source for each in ring for read in each.reads[:MOST_NEIGHBOURS] if read.source]
        after = (each for each in entries if any(read.source in inside for read in each.reads))
        ring = [*before, *islice(after, MOST_NEIGHBOURS * len(ring))]
        yield from ring
    sites = {label for finding in result.findings for site in finding.sites for label in site}
    yield from (each for each in entries if each.label in sites)


def _row(entry: Entry, place: int, error: NodeError | None, rows: Mapping[Entry, int]) -> Json:
    operator = entry.operator
    attributes = attributes_of(entry.proto) if entry.proto else operator.attributes if operator else {}
    reads, writes = ([_port(each, rows) for each in side[:MOST_PORTS]] for side in (entry.reads, entry.writes))
    if operator:
        given = [form for form in operator.inputs if form != "none"]
        for ports, forms in ((reads, given), (writes, operator.outputs)):
            ports += [{"name": ""} for _ in forms[len(ports) : MOST_PORTS]]
            if len(ports) == len(forms[:MOST_PORTS]):
                for port, form in zip(ports, forms, strict=False):
                    port |= {"form": printable(form.removeprefix("const "), 80)} if form != "?" else {}
                    port |= {"constant": True} if form.startswith("const ") and ports is reads else {}
    row: Json = {
        "name": printable(entry.label, NAME_LIMIT),
        "op": printable(entry.op_type, 60),
        "at": place,
        "own": error and error.own,
        "total": error and error.total,
        "attributes": [[printable(k, 60), printable(v, 200)] for k, v in islice(attributes.items(), MOST_ATTRIBUTES)],
        "reads": reads,
        "writes": [{key: value for key, value in port.items() if key != "from"} for port in writes],
        "more": max(len(entry.reads) - MOST_PORTS, 0) + max(len(entry.writes) - MOST_PORTS, 0) or None,
        "within": rows.get(entry.within) if entry.within else None,
    }
    return {key: value for key, value in row.items() if value is not None}


def _port(tensor: Tensor, rows: Mapping[Entry, int]) -> Json:
    port: Json = {"name": printable(tensor.name, NAME_LIMIT), "form": printable(tensor.form, 80)}
    if tensor.source and tensor.source in rows:
        port["from"] = rows[tensor.source]
    return port | {flag: True for flag in ("constant", "returned") if getattr(tensor, flag)}
