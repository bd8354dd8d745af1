"""Where findings are in the code that the model was exported from: as fields of the result, and as text."""

from dataclasses import replace

from bisect_tool.graph.model import Graph
from bisect_tool.graph.nested import NestedGraph
from bisect_tool.graph.source import ModuleGroup, Source, module_groups
from bisect_tool.search.result import Finding, Kind, Result
from bisect_tool.text import counted, listed, printable

MOST_PLACES = 4


def with_sources(result: Result, graph: Graph) -> Result:
    if not (result.findings or result.harmless or result.latent):
        return result
    nested, groups = NestedGraph(graph), (result.findings, result.further, result.harmless, result.latent)
    findings, further, harmless, latent = (tuple(_located(each, nested) for each in group) for group in groups)
    return replace(result, findings=findings, further=further, harmless=harmless, latent=latent)


def _located(finding: Finding, nested: NestedGraph) -> Finding:
    def source_at(*labels: str) -> Source | None:
        """A group's error shows at its last node, and a drift lists the largest contributor first."""
        entries = map(nested.by_label.get, labels if finding.kind is Kind.DRIFT else reversed(labels))
        return next((each.source for each in entries if each and each.source), None)

    sources = [source_at(*site) for site in finding.sites] if len(finding.sites) > 1 else []
    modules = [each.module for each in sources if each and each.module]
    everywhere = (each.source.module for each in nested.entries if each.source)
    return replace(
        finding,
        source=source_at(*finding.nodes),
        modules=module_groups(modules, everywhere) if modules else (),
        operators=tuple(replace(each, source=source_at(each.node)) for each in finding.operators),
    )


def place_text(source: Source) -> str:
    """As in `layers.0.attn (Attention), model.py:41`."""
    if source.module and source.module_class:
        module = f"{source.module} ({source.module_class})"
    else:
        module = f"module {source.module}" if source.module else source.module_class
    return printable(", ".join(filter(None, [module, source.file and f"{source.file}:{source.line}"])), 300)


def sources_of(finding: Finding) -> list[Source]:
    """The distinct places of its nodes, in their order."""
    sources = [*(each.source for each in finding.operators), finding.source]
    distinct = list(dict.fromkeys(filter(None, sources)))
    return distinct[:MOST_PLACES] if finding.kind is Kind.DRIFT else distinct[-MOST_PLACES:]


def sites_text(finding: Finding) -> str:
    """As in `12 sites: in all 12 modules layers.*.attn. Also at ...` Empty for a finding with one site."""
    if len(finding.sites) < 2:
        return ""
    others = (f"'{printable(site[-1], 60)}'" for site in finding.sites if site and site != finding.nodes)
    return f"{site_count_text(finding)} Also at {listed(others, most=3)}."


def site_count_text(finding: Finding) -> str:
    if not finding.modules:
        return f"{counted(len(finding.sites), 'site')}."
    elsewhere = len(finding.sites) - sum(each.sites for each in finding.modules)
    places = [*map(_group_text, finding.modules), *[f"{elsewhere:,} elsewhere"] * (elsewhere > 0)]
    return f"{counted(len(finding.sites), 'site')}: {listed(places, most=MOST_PLACES)}."


def _group_text(group: ModuleGroup) -> str:
    modules = printable(group.modules, 120)
    if group.total == 1:
        return f"in {modules}"
    share = "all" if group.affected == group.total else f"{group.affected:,} of the"
    return f"in {share} {group.total:,} modules {modules}"
