"""The one screen that ends a run."""

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from bisect_tool.graph.source import Source
from bisect_tool.report import phrases
from bisect_tool.report.locations import place_text, sites_text, sources_of
from bisect_tool.search.result import NOBODYS_FAULT, Finding, Result, Support, Verdict
from bisect_tool.text import NAME_LIMIT, counted, printable
from bisect_tool.ui.tables import Row, badge_line, grid, table

VERDICT_COLOURS = {
    Verdict.MATCH: "green",
    Verdict.DIVERGES: "red",
    Verdict.FAILS: "red",
    Verdict.INCONCLUSIVE: "yellow",
}
MARKS = {Support.SUPPORTS: ("+", "green"), Support.INCONCLUSIVE: ("?", "yellow"), Support.NOT_RUN: ("-", "yellow")}
MOST_NODES = 10
MOST_CONTESTS = 3
MOST_NOISY = 6


def verdict_line(result: Result) -> Text:
    return badge_line(result.verdict, VERDICT_COLOURS[result.verdict], phrases.headline(result))


def summary(result: Result) -> RenderableType:
    parts: list[RenderableType] = [Text(), verdict_line(result)]
    if result.verdict is Verdict.INCONCLUSIVE:
        parts.append(_lines((result.reason or "").splitlines()))
    if result.outputs or result.samples or result.checked:
        parts.append(grid(_overview(result)))
    for number, finding in enumerate(result.causes, 1):
        prefix = f"{number}. " if len(result.causes) > 1 else ""
        parts.append(finding_panel(finding, prefix, brief=number > len(result.findings)))
    if result.latent:
        parts.append(_latent_panel(result.latent))
    if result.quantisation:
        parts.append(grid(_quantisation(result)))
    if remarks := phrases.remarks(result):
        parts.append(grid(("Note", Text(printable(remark), "dim")) for remark in remarks))
    return Group(*parts)


def _overview(result: Result) -> Iterator[Row]:
    if line := phrases.samples_line(result):
        yield "Samples", Text(line)
    if line := phrases.checked_line(result):
        yield "Checked", Text(line)
    if result.outputs:
        yield "Outputs", _lines(phrases.output_lines(result))
    if line := phrases.metrics_line(result):
        yield "Error", Text(line, "dim")
    if line := phrases.reference_line(result):
        yield "Reference", Text(line, "dim")


def _quantisation(result: Result) -> Iterator[Row]:
    headings, rows = phrases.noise_table(result)
    yield "Noise", table(headings, rows[:MOST_NOISY])
    if line := phrases.keep_float_line(result):
        yield "Float", Text(line)


def footer(result: Result) -> RenderableType:
    rows: list[Row] = []
    if result.folder:
        places = [
            str(result.folder / each.reproducer) for each in (*result.findings, *result.latent) if each.reproducer
        ]
        rows += [("Reproducer", _lines(places))] if places else []
        rows += [("Then", line) for line in phrases.next_commands(result)]
        rows.append(("Report", Text(f"{printable(str(result.folder / 'report.md'))}  ({phrases.cost(result)})")))
    return grid(rows)


def finding_panel(finding: Finding, prefix: str = "", brief: bool = False) -> Panel:
    colour = "yellow" if finding.kind in NOBODYS_FAULT else "red"
    title = Text(prefix + phrases.finding_title(finding), f"bold {colour}")
    body = Group(Text(printable(finding.summary), "bold"), grid(_places(finding) if brief else _rows(finding)))
    return Panel(body, title=title, title_align="left", border_style=colour, padding=(0, 1))


def _latent_panel(latent: Sequence[Finding]) -> Panel:
    lines = [Text(printable(each.summary), "bold") for each in latent[:MOST_NODES]]
    lines += [Text(f"And {len(latent) - MOST_NODES} more: see report.json.")] * (len(latent) > MOST_NODES)
    rows: list[Row] = [("Meaning", Text(printable(latent[0].meaning))), ("Next", _lines(latent[0].advice[:1]))]
    title = Text(counted(len(latent), "latent fault"), "bold yellow")
    return Panel(Group(*lines, grid(rows)), title=title, title_align="left", border_style="yellow", padding=(0, 1))


def _places(finding: Finding) -> Iterator[Row]:
    if finding.operators:
        yield "Nodes" if len(finding.nodes) > 1 else "Node", _nodes(finding)
    yield from (("Source", source_text(each)) for each in sources_of(finding))
    if sites := sites_text(finding):
        yield "Sites", sites


def _rows(finding: Finding) -> Iterator[Row]:
    yield from _places(finding)
    if finding.words:
        yield "It said", _lines(printable(line, 240) for line in finding.words.splitlines()[:4])
    if finding.tie:
        yield "Tie", Text(phrases.tie_facts(finding))
        if finding.tie.contests:
            headings, rows = phrases.contest_table(finding)
            yield "Tie", table(headings, rows[:MOST_CONTESTS])
    if finding.contributors:
        yield "Shares", Text(phrases.contributors_text(finding))
    if finding.causes:
        yield "Cause", _lines(cause.text for cause in finding.causes)
    if finding.releases:
        yield "Releases", Text(printable(finding.releases.summary))
    evidence = Table.grid(padding=(0, 1))
    for experiment in finding.experiments:
        evidence.add_row(Text(*MARKS[experiment.outcome]), Text(printable(experiment.text), overflow="fold"))
    yield "Evidence", evidence
    yield "Meaning", Text(printable(finding.meaning))
    yield "Next", _lines(finding.advice)


def source_text(source: Source) -> Text:
    code = f"\n  {printable(source.code, NAME_LIMIT)}" if source.code else ""
    return Text.assemble((place_text(source), "magenta"), (code, "dim"), overflow="fold")


def _nodes(finding: Finding) -> RenderableType:
    lines = [
        Text.assemble((printable(each.node, NAME_LIMIT), "cyan"), "  ", phrases.signature(each), overflow="fold")
        for each in finding.operators[:MOST_NODES]
    ]
    if len(finding.nodes) == 1:
        lines.append(Text(phrases.data_flow(finding.operators[0]), "dim"))
    if len(finding.nodes) > MOST_NODES:
        lines.append(Text(f"and {counted(len(finding.nodes) - MOST_NODES, 'more node')}", "dim"))
    return Group(*lines)


def _lines(lines: Iterable[str]) -> Text:
    return Text("\n".join(map(printable, lines)), overflow="fold")
