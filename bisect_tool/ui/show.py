"""A run's nodes, or one of them, as text or JSON for a pipe."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from rich.console import RenderableType
from rich.text import Text

from bisect_tool.convert.result import read_conversion, reading
from bisect_tool.errors import BisectError, SetupError, UsageError
from bisect_tool.graph.nested import Entry
from bisect_tool.runs.drilldown.facts import NodeFacts, facts_of
from bisect_tool.runs.drilldown.node_errors import UNKNOWN
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.search.result import Kind
from bisect_tool.text import printable
from bisect_tool.ui.console import make_console
from bisect_tool.ui.convert import conversion_summary
from bisect_tool.ui.node import charts, explanation, tables
from bisect_tool.ui.node.formatting import DISTURBED, error_text, name_text, tensor_heading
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


def show_conversion(folder: Path, as_json: bool) -> None:
    result = read_conversion(folder)
    if as_json:
        _print([_json(msgspec.to_builtins(result, enc_hook=str))])
        return
    with reading(folder):
        _print(_rendered([conversion_summary(result)]))


def show_node(session: Session, entry: Entry, measure: bool, as_json: bool) -> None:
    facts = facts_of(session, entry)
    failing = facts.finding and facts.finding.words
    if measure:
        with _progress(session):
            session.measure(entry, closely=True)
    elif facts.lacks_values and not failing and session.can_measure_unasked(entry):
        with _progress(session), suppress(BisectError):  # The facts then say why it has no values.
            session.measure(entry)
    facts = facts_of(session, entry) if session.measured or session.failures else facts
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
        session.target.report_to(lambda text: status.update(Text(printable(text))))
        yield


def _measure_all(session: Session) -> None:
    """The model must be measurable. A body that is not, such as a branch that cannot run, just stays unknown."""
    if not session.has_model:
        raise UsageError("--measure needs the run's model. Name it with --model PATH.")
    for entry in {each.scope: each for each in session.graph.entries if not each.is_constant}.values():
        with suppress(*[SetupError] if entry.holder else []):
            session.measure(entry)


def node_lines(session: Session) -> Iterator[str]:
    """One line a node, with its name last and whole, for grep, sort and awk."""
    yield f"{'own':>7} {'total':>7} {'finding':<16} {'operator':<20} node"
    for entry in session.graph.entries:
        errors, site = session.errors.get(entry, UNKNOWN), session.sites.get(entry)
        own, total = (error_text(each, errors.disturbed) for each in (errors.own, errors.total))
        kind = "-" if site is None else "harmless" if site.harmless else site.finding.kind
        op_type = printable(entry.op_type, 60).replace(" ", "_")
        yield f"{own:>7} {total:>7} {kind:<16} {op_type:<20} {printable(entry.label)}"


def run_notes(session: Session) -> list[str]:
    notes = list(session.notes)
    if any(each.disturbed for each in session.errors.values()):
        notes.append(DISTURBED)
    if not session.result.survey and (first := session.graph.entries[:1]) and session.can_measure_unasked(*first):
        notes.append("The run did not keep every node's error. --measure computes them.")
    return notes


def node_page(session: Session, entry: Entry, facts: NodeFacts, width: int) -> Iterator[RenderableType]:
    yield Text.assemble(name_text(entry.label, "bold cyan"), "  ", (printable(entry.op_type, 60), "bold"))
    if facts.finding:
        yield Text()
        if facts.finding in session.result.findings[:1]:  # The explanation gives the summary of any other.
            yield Text(printable(f"{facts.finding.summary} {facts.finding.meaning}"))
        if facts.finding.kind is not Kind.DRIFT:
            yield explanation.error_line(session, facts)
    yield from (Text(), explanation.why(session, entry, facts, width), Text(), tables.node_table(facts))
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
            "finding": site.finding.kind if (site := session.sites.get(entry)) and not site.harmless else None,
        }
        for entry in session.graph.entries
    ]
    return _json({"verdict": session.result.verdict, "nodes": nodes, "unavailable": session.notes})


def node_json(session: Session, facts: NodeFacts) -> str:
    fields = {"duels" if name == "choices" else name: value for name, value in msgspec.to_builtins(facts).items()}
    return _json({**fields, "unavailable": [*facts.unavailable, *session.notes]})


def _json(fields: dict[str, Any]) -> str:
    strict = json.loads(json.dumps(msgspec.to_builtins(fields)), parse_constant=lambda _: None)  # NaN becomes null.
    return json.dumps({"format": FORMAT, **strict}, indent=1)
