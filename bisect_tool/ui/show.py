"""A run's nodes, or one of them, as text or JSON for a pipe."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from rich.console import RenderableType
from rich.text import Text

from bisect_tool.errors import BisectError, SetupError, UsageError
from bisect_tool.runs.drilldown.facts import NodeFacts, facts_of
from bisect_tool.runs.drilldown.outline import Entry
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.runs.drilldown.standing import UNKNOWN
from bisect_tool.search.result import Kind
from bisect_tool.text import printable
from bisect_tool.ui.console import make_console
from bisect_tool.ui.node import charts, story, tables
from bisect_tool.ui.node.words import DISTURBED, error_text, name_text, tensor_heading
from bisect_tool.ui.summary import summary

FORMAT = 1
CHART_WIDTH = 80


def show_run(session: Session, measure: bool, as_json: bool) -> None:
    if measure:
        with _progress(session):
            _measure_all(session)
    if as_json:
        _print([run_json(session)])
        return
    notes = (Text(note, "yellow") for note in run_notes(session))
    _print([*_rendered([summary(session.result), *notes]), "", *node_lines(session)])


def show_node(session: Session, entry: Entry, measure: bool, as_json: bool) -> None:
    facts = facts_of(session, entry)
    failing = facts.finding and facts.finding.words
    if measure:
        with _progress(session):
            session.measure(entry, closely=True)
    elif facts.lacks_values and not failing and session.can_measure_unasked(entry):
        with _progress(session), suppress(BisectError):  # The facts then say why it has no values.
            session.measure(entry)
    facts = facts_of(session, entry) if session.looks or session.setbacks else facts
    if as_json:
        _print([node_json(session, facts)])
    else:
        _print(_rendered(node_page(session, entry, facts, min(make_console().width, CHART_WIDTH))))


def _rendered(parts: Iterable[RenderableType]) -> list[str]:
    console = make_console()
    with console.capture() as page:
        console.print(*parts, sep="\n")
    return [line.rstrip() for line in page.get().splitlines()]


def _print(lines: list[str]) -> None:
    try:
        print("\n".join(lines), flush=True)
    except BrokenPipeError:  # As after `| head`. The usual exit code, 1, would read as a verdict.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _progress(session: Session) -> Iterator[None]:
    with make_console(stderr=True).status(Text("Measuring")) as status:
        session.bench.report_to(lambda text: status.update(Text(printable(text))))
        yield


def _measure_all(session: Session) -> None:
    """The model must be measurable. A body that is not, such as a branch that cannot run, just stays unknown."""
    if not session.has_model:
        raise UsageError("--measure needs the run's model. Name it with --model PATH.")
    firsts = {entry.scope: entry for entry in reversed(session.outline.entries) if not entry.is_constant}
    for entry in sorted(firsts.values(), key=lambda each: each.index):
        with suppress(*[SetupError] if entry.holder else []):
            session.measure(entry)


def node_lines(session: Session) -> Iterator[str]:
    """One line a node, with its name last and whole, for grep, sort and awk."""
    yield f"{'own':>7} {'total':>7} {'finding':<16} {'operator':<20} node"
    for entry in session.outline.entries:
        errors, blame = session.errors.get(entry, UNKNOWN), session.blames.get(entry)
        own, total = (error_text(each, errors.disturbed) for each in (errors.own, errors.total))
        kind = "-" if blame is None else "harmless" if blame.harmless else blame.finding.kind
        op_type = printable(entry.op_type, 60).replace(" ", "_")
        yield f"{own:>7} {total:>7} {kind:<16} {op_type:<20} {printable(entry.label)}"


def run_notes(session: Session) -> list[str]:
    notes = list(session.notes)
    if any(each.disturbed for each in session.errors.values()):
        notes.append(DISTURBED)
    if not session.result.survey and (first := session.outline.entries[:1]) and session.can_measure_unasked(*first):
        notes.append("The run did not keep every node's error. --measure computes them.")
    return notes


def node_page(session: Session, entry: Entry, facts: NodeFacts, width: int) -> Iterator[RenderableType]:
    yield Text.assemble(name_text(entry.label, "bold cyan"), "  ", (printable(entry.op_type, 60), "bold"))
    if facts.finding:
        yield Text()
        if facts.finding in session.result.findings[:1]:  # The story gives the summary of any other.
            yield Text(f"{facts.finding.kind}: {printable(facts.finding.summary)} {printable(facts.finding.meaning)}")
        if facts.finding.kind is not Kind.DRIFT:
            yield story.error_line(session, facts)
    yield from (Text(), story.why(session, entry, facts, width), Text(), tables.node_table(facts))
    for tensor in facts.tensors:
        yield from (Text(), tensor_heading(tensor), tables.values_table(tensor, width))
        if tensor.reference:
            yield from (Text(), charts.histogram(tensor, width), Text(), charts.heat_map(tensor, width))
    for note in (*facts.unavailable, *session.notes):
        yield from (Text(), Text(note, "yellow"))


def run_json(session: Session) -> str:
    nodes = [
        {
            "node": entry.label,
            "op_type": entry.op_type,
            "inside": entry.holder.label if entry.holder else None,
            "errors": session.errors.get(entry, UNKNOWN),
            "finding": blame.finding.kind if (blame := session.blames.get(entry)) and not blame.harmless else None,
        }
        for entry in session.outline.entries
    ]
    return _json({"verdict": session.result.verdict, "nodes": nodes, "unavailable": session.notes})


def node_json(session: Session, facts: NodeFacts) -> str:
    return _json({**msgspec.to_builtins(facts), "unavailable": [*facts.unavailable, *session.notes]})


def _json(fields: dict[str, Any]) -> str:
    return json.dumps({"format": FORMAT, **_strict(msgspec.to_builtins(fields))}, indent=1, allow_nan=False)


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
