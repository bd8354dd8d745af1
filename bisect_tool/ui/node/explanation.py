"""What a node has to do with the result, in the few lines that a newcomer reads first."""

from collections.abc import Iterator
from itertools import takewhile

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from bisect_tool.graph.nested import Entry
from bisect_tool.report.locations import sites_text
from bisect_tool.runs.drilldown.facts import WHOLE_MODEL, NodeFacts
from bisect_tool.runs.drilldown.node_errors import UNKNOWN, FindingSite
from bisect_tool.runs.drilldown.reported_graph import OUTPUT
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.runs.drilldown.tie_scores import ContestedChoice
from bisect_tool.search.result import Finding, Kind, Support, Tie
from bisect_tool.text import counted, listed, printable, shape_text
from bisect_tool.ui.node import charts
from bisect_tool.ui.node.formatting import (
    DISTURBED,
    error_style,
    error_text,
    name_text,
    number,
    probe_text,
    site_colour,
    tail,
)
from bisect_tool.ui.node.tables import worst_values_table
from bisect_tool.ui.summary import MARKS, source_text
from bisect_tool.ui.tables import compact_grid

MOST_GROUP_NODES = 12


def why(session: Session, entry: Entry, facts: NodeFacts, width: int) -> RenderableType:
    parts: list[RenderableType] = []
    if probed := session.probes.get(entry):
        parts += [probe_text(probed), Text()]
    if facts.source:
        parts.append(source_text(facts.source))
    if facts.inside:
        parts.append(Text.assemble((f"In {printable(facts.body or '', 60)} of ", "dim"), name_text(facts.inside)))
    if site := session.sites.get(entry):
        parts += _named_node(session, entry, facts, site, width)
    else:
        parts += _unnamed_node(session, entry, facts, width)
    return Group(*parts)


def _named_node(
    session: Session, entry: Entry, facts: NodeFacts, site: FindingSite, width: int
) -> Iterator[RenderableType]:
    finding = site.finding
    first_site = site.nodes == finding.nodes
    if not first_site:
        yield Text.assemble("Another site of the finding at ", *map(name_text, finding.nodes[-1:]), ".")
    if site.harmless or finding is not session.result.findings[0]:
        yield Text(printable(finding.summary), f"bold {site_colour(site)}")
    if finding.tie and first_site:
        yield from _tie(finding, finding.tie, facts.choices)
    elif finding.kind is Kind.FUSION and first_site:
        yield from _fusion(session, entry, finding, width)
    elif finding.kind is Kind.DRIFT:
        yield from _chart(session, entry, width)
        yield Text("This node is among those that add most.")
        yield error_line(session, facts)
    elif finding.words:
        yield Text("The target said", "bold")
        yield Text("\n".join(printable(line, 240) for line in finding.words.splitlines()[:8]), "red", overflow="fold")
    elif first_site and finding.differences:
        yield from _wrong_values(finding, "Alone, on right inputs")
    else:
        yield error_line(session, facts)
    yield Text()
    yield compact_grid(_reasons(finding, site.harmless))


def _reasons(finding: Finding, harmless: bool) -> Iterator[tuple[str, RenderableType]]:
    if harmless:
        yield "Effect", Text(printable(finding.meaning))
    if sites := sites_text(finding):
        yield "Sites", Text(sites)
    yield from (("Cause", Text(printable(cause.text))) for cause in finding.causes)
    if finding.advice:
        yield "Next", Text("\n".join(map(printable, finding.advice)))
    yield from (("Checks", Text.assemble(MARKS[e.outcome], " ", printable(e.text))) for e in finding.experiments)


def _tie(finding: Finding, tie: Tie, choices: tuple[ContestedChoice, ...]) -> Iterator[RenderableType]:
    effect = "only in order" if finding.effect == "order" else "to another result"
    yield Text(f"{tie.moved:,} of {counted(tie.choices, 'choice')} moved, {effect}.", "bold")
    if tie.gap == 0:
        yield Text("The values chosen between are exactly equal.")
    elif tie.gap is not None:
        yield Text(f"The values chosen between are at most {number(tie.gap, 2)} apart.")
    if tie.noise is None:
        yield Text("The target's own values could not be read.")
    elif tie.noise:
        yield Text(f"Rounding in the target moved them by up to {number(tie.noise, 2)}.")
    if choices:
        yield Text()
        yield choice_table(choices)


def choice_table(choices: tuple[ContestedChoice, ...]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True, padding=(0, 2))
    for heading in ("◀ chosen" if choices[0].ranked else "", "reference", "target"):
        table.add_column(Text(heading, "bold" if heading.isalpha() else "not bold dim"), overflow="fold")
    for choice in choices:
        table.add_row(Text(f"at {shape_text(choice.position)}", "dim"))
        texts = [each for score in choice.scores for each in (score.reference, score.target) if each]
        shared = len(list(takewhile(lambda digits: len(set(digits)) == 1, zip(*texts, strict=False))))
        shared = shared if len(set(texts)) > 1 else 0
        for rank, score in enumerate(choice.scores):
            sides = (
                _score(text, shared, choice.ranked and rank == side)
                for side, text in enumerate((score.reference, score.target))
            )
            table.add_row(Text(f" {printable(score.name, 20)}"), *sides)
        if not choice.ranked:
            chosen = (choice.reference_choice, choice.target_choice)
            table.add_row(Text(" gives"), *(Text(printable(each, 30), "bold yellow") for each in chosen))
    return table


def _score(text: str, shared: int, wins: bool) -> Text:
    """The digits that all have in common are dimmed."""
    score = Text(printable(text, 30) or "?", "bold yellow" if wins else "")
    score.stylize("not bold dim", 0, shared if text else 1)
    return Text.assemble(score, (" ◀" if wins else "", "bold yellow"))


def _fusion(session: Session, entry: Entry, finding: Finding, width: int) -> Iterator[RenderableType]:
    all_tried = not any(each.name == "apart" and each.outcome is not Support.SUPPORTS for each in finding.experiments)
    shown = finding.nodes[:MOST_GROUP_NODES]
    table = Table.grid(padding=(0, 1))
    for position, label in enumerate(shown):
        known = session.graph.by_label.get(label)
        op_type = printable(known.op_type if known else "?", 18)
        name = tail(
            label, max(width - 34, 8) + 18 - max(len(each.op_type[:18]) for each in finding.operators or [entry])
        )
        name.stylize("bold cyan" if label == entry.label else "cyan")
        alone = Text("right alone", "green") if all_tried else Text()
        table.add_row(Text("├" if position else "┌", "red"), Text(op_type), name, alone)
    yield table
    if len(finding.nodes) > len(shown):
        yield Text.assemble(("├ ", "red"), f"and {counted(len(finding.nodes) - len(shown), 'more node')}")
    yield from _wrong_values(finding, "└ wrong together")


def _wrong_values(finding: Finding, title: str) -> Iterator[RenderableType]:
    yield Text(title, "bold red")
    if not finding.differences:
        return
    worst = max(finding.differences, key=lambda each: (each.differs, each.error))
    yield Text(f"  {worst}")
    if worst.worst:
        yield Padding(worst_values_table(worst.worst[:3]), (0, 0, 0, 2), expand=False)


def _unnamed_node(session: Session, entry: Entry, facts: NodeFacts, width: int) -> Iterator[RenderableType]:
    yield Text(_status(session, entry, facts), "bold")
    if not entry.is_constant:
        yield error_line(session, facts)
    if (found := session.measured_at(entry)) and found.converted.where != WHOLE_MODEL:
        yield Text(f"Measured {printable(found.converted.where)}.", "dim")
    if facts.own_includes:
        lost = listed((printable(each, 60) for each in facts.own_includes), most=3)
        yield Text(f"Its own error includes that of {lost}, whose output was not read.", "dim")
    if facts.errors.disturbed:
        yield Text(DISTURBED, "yellow")
    if facts.errors.total is None:
        yield from (Text(each, "dim") for each in facts.unavailable)
    yield Text()
    yield from _chart(session, entry, width)


def _status(session: Session, entry: Entry, facts: NodeFacts) -> str:
    own, total, limit = facts.errors.own, facts.errors.total, session.tolerance.relative
    if entry.is_constant:
        return "A constant: it holds a weight."
    if entry.op_type == OUTPUT:
        return "One of the model's outputs."
    if any(each in session.sites for each in entry.inner):
        return "A finding is inside its body."
    if total is None or facts.errors.disturbed:
        return "No finding names this node. It was not measured as it is, so it may be right or wrong."
    if own is not None and own > limit:
        return "Its own error is over the tolerance, but no finding names it: it may be harmless, or misread."
    if total > limit:
        return "Its output is off." if own is None else "It passes on an error that it is given."
    return "It agrees with the reference."


def error_line(session: Session, facts: NodeFacts) -> Text:
    errors, limit = facts.errors, session.tolerance.relative
    own, total = ((error_text(each, errors.disturbed), error_style(each, limit)) for each in (errors.own, errors.total))
    return Text.assemble(("own ", "dim"), own, ("  total ", "dim"), total, (f"  tolerance {number(limit)}", "dim"))


def _chart(session: Session, entry: Entry, width: int) -> Iterator[RenderableType]:
    known = session.errors
    peers = [e for e in session.graph.entries if e.holder is entry.holder and (not e.is_constant or e is entry)]
    errors = [known.get(each, UNKNOWN) for each in peers]
    if chart := charts.growth(errors, peers.index(entry), session.tolerance.relative, width):
        yield chart
