"""Numbers, colours and sentences that the views of a node share."""

import math

from rich.text import Text

from bisect_tool.compare.difference import UNBOUNDED
from bisect_tool.runs.drilldown.live_target import Probed, Saved
from bisect_tool.runs.drilldown.measurements import Measurement
from bisect_tool.runs.drilldown.node_errors import FindingSite
from bisect_tool.runs.drilldown.tensors import TensorFacts
from bisect_tool.search.result import NOBODYS_FAULT, Answer
from bisect_tool.text import NAME_LIMIT, counted, printable

DISTURBED = "Reading inner tensors changed the outputs, so what is marked ~ may be off."


def error_text(error: float | None, disturbed: bool = False) -> str:
    """Seven characters at most."""
    if error is None or not error >= 0:
        return "-"
    text = "inf" if error >= UNBOUNDED else "0" if error == 0 else f"{max(error, 1e-99):.{1 if disturbed else 2}g}"
    return f"~{text}" if disturbed else text


def error_style(error: float | None, limit: float) -> str:
    if error is None or not error > limit:
        return "dim" if error is None or error < limit / 100 else ""
    return "bold red" if error > 10 * limit else "yellow"


def number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def name_text(name: str, style: str = "cyan") -> Text:
    return Text(printable(name, NAME_LIMIT), style, overflow="fold")


def tail(name: str, width: int) -> Text:
    """A name's end tells more than its start."""
    text = printable(name[-4 * width - 1 :])
    while Text(text).cell_len > width and len(text) > 1:
        text = "…" + text[max(2, len(text) - width + 1) :]
    return Text(text)


def site_colour(site: FindingSite) -> str:
    return "yellow" if site.harmless or site.finding.kind in NOBODYS_FAULT else "red"


def tensor_heading(facts: TensorFacts) -> Text:
    heading = Text.assemble((f"{facts.role} ", "dim"), name_text(facts.difference.tensor), overflow="fold")
    heading.append(f"\n{'~ ' if facts.disturbed else ''}{printable(facts.source)}", "dim")
    if facts.disturbed:
        heading.append("\nReading inner tensors changed the outputs, so these values may be off.", "yellow")
    return heading


def probe_text(probed: Probed) -> Text:
    probe = probed.probe
    if failure := probe.failure:
        return Text(f"Alone, {failure}: {printable(' '.join(failure.words.split()), 200)}", "red")
    if probe.answer() is Answer.UNTESTABLE:
        return Text("Alone, it gave no output to compare.", "yellow")
    if probed.fair_choice:
        return Text("Alone, it breaks a tie another way, which is as right.", "yellow")
    if probe.answer() is Answer.GOOD:
        return Text(f"Right alone, on right inputs: error {error_text(probe.error)}.", "green")
    worst = max(probe.differences(), key=lambda each: (each.differs, each.error))
    return Text(f"Wrong alone, on right inputs: {worst}.", "red")


def saved_text(saved: Saved, site: FindingSite | None) -> Text:
    what = "it" if saved.nodes == 1 else f"the finding's {counted(saved.nodes, 'node')}"
    place = f"Saved {what} in {printable(str(saved.folder))}"
    if saved.has_script:
        return Text(f"{place}. Its reproduce.py shows it.", "green")
    why = "a fresh process did not show the fault" if saved.shows_fault else "it is right alone"
    better = site.finding.reproducer if site else None
    see = f" The finding's own reproducer is {printable(better, 60)}." if better else ""
    return Text(f"{place}, without a script: {why}.{see}", "yellow")


def measured_text(found: Measurement) -> Text:
    if not found.faithful:
        return Text(DISTURBED, "yellow")
    return Text(
        f"Measured {printable(found.converted.where)}. Reading inner tensors did not change the outputs.", "green"
    )
