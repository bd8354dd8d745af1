"""For each node, the finding that names it, and its own and total error."""

from dataclasses import dataclass

from bisect_tool.graph.nested import Entry, NestedGraph
from bisect_tool.runs.drilldown.reported_graph import OUTPUT
from bisect_tool.search.result import Finding, Kind, Result

# The report's differences for these are the nodes' own, from converting them alone on right inputs.
SHOWN_ALONE = (Kind.OPERATOR, Kind.FUSION, Kind.PRECISION, Kind.REFERENCE, Kind.NONDETERMINISTIC)


@dataclass(frozen=True)
class Errors:
    """A node's own error, and its total error with what it inherits. None where it was not measured."""

    own: float | None = None
    total: float | None = None
    disturbed: bool = False
    """Looking changed the outputs, so these are the errors of a slightly different program."""


UNKNOWN = Errors()


@dataclass(frozen=True)
class FindingSite:
    """One place where a finding occurs."""

    finding: Finding
    nodes: tuple[str, ...]
    harmless: bool


def finding_sites(result: Result, graph: NestedGraph) -> dict[Entry, FindingSite]:
    sites: dict[Entry, FindingSite] = {}
    for harmless, findings in ((False, result.causes), (True, result.harmless)):
        for finding in findings:
            for site in (finding.nodes, *finding.sites):
                for entry in filter(None, map(graph.by_label.get, site)):
                    sites.setdefault(entry, FindingSite(finding, site, harmless))
    return sites


def reported_errors(result: Result, graph: NestedGraph) -> dict[Entry, Errors]:
    """The survey's, and where there was none, what the findings and the outputs tell."""
    disturbed = any(
        each.name == "survey" and each.outcome == "inconclusive" for f in result.findings for each in f.experiments
    )
    errors = {
        entry: Errors(row.own, row.total, disturbed)
        for row in result.survey
        if (entry := graph.by_label.get(row.node)) and (row.own, row.total) != (None, None)
    }
    surveyed = set(errors)
    for finding in (*result.causes, *result.harmless):
        entry = graph.by_label.get(finding.nodes[-1]) if finding.nodes else None
        if entry and entry not in surveyed and finding.kind in SHOWN_ALONE and finding.differences:
            errors[entry] = Errors(max(each.error for each in finding.differences))
    for output in result.outputs:
        makers = (scope.entries[node] for scope in graph.roots if (node := scope.graph.producer.get(output.tensor)))
        named = (graph.by_label.get(label) for label in (f"{output.tensor} {OUTPUT}", output.tensor))
        entry = next(makers, None) or next((each for each in named if each and each.op_type == OUTPUT), None)
        if entry and entry not in surveyed:
            known = errors.get(entry, UNKNOWN)
            errors[entry] = Errors(known.own, max(output.error, known.total or 0.0))
    return errors


def merged(reported: Errors, measured: Errors, report_stands: bool, limit: float) -> Errors:
    """Where the report stands, a true measurement only fills its gaps."""
    if reported == UNKNOWN:
        return measured
    if measured == UNKNOWN:
        return UNKNOWN if not report_stands and (reported.own or 0) > limit else reported
    if not report_stands:
        return measured
    if measured.disturbed or reported.disturbed:
        return reported
    own = measured.own if reported.own is None else reported.own
    return Errors(own, measured.total if reported.total is None else reported.total)
