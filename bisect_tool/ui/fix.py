"""What `fix` prints."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.text import Text

from bisect_tool.repair.result import Change, FaultFix, Outcome, Repair, Timing
from bisect_tool.report import phrases
from bisect_tool.search.result import Finding, Result
from bisect_tool.text import counted, listed, printable, quoted
from bisect_tool.ui.tables import Row, badge_line, grid

MOST_ATTEMPTS = 25
PHASES = ("prepare", "fix", "survey", "bisect", "prove", "ship")  # The steps that show progress.


def settings_first(findings: Iterable[Finding]) -> RenderableType | None:
    lines = [line for finding in findings for line in _settings(finding)]
    if not lines:
        return None
    heading = Text("A setting cures this, and needs no change to the model:", "bold")
    return Group(heading, grid(("Setting", line) for line in dict.fromkeys(lines)))


def repair_summary(repair: Repair, run: Result, output: Path) -> RenderableType:
    target = phrases.target_name(run)
    if repair.model:
        but = ", but for a tie" if repair.tie else ""
        badge, headline = ("FIXED", "green"), f"{output} gives the reference's outputs on {target}{but}"
    else:
        badge, headline = ("NOT FIXED", "red"), "No model was written"
    parts: list[RenderableType] = [Text(), badge_line(*badge, headline)]
    said = {line for finding in run.findings for line in _settings(finding)}
    parts += [_panel(each, number, said) for number, each in enumerate(repair.fixes, 1)]
    rows = [*change_rows(repair.changes), *_cut_rows(repair), *_tie_rows(repair)]
    rows += _proof_rows(repair) if repair.model else _obstacle_rows(repair)
    return Group(*parts, grid(rows))


def change_rows(changes: Iterable[Change]) -> Iterator[Row]:
    for change in changes:
        yield "Setting" if change.kind == "setting" else "Changed", f"{change.text} {change.reason}".strip()


def _settings(finding: Finding) -> list[str]:
    return [cause.text for cause in finding.causes if cause.option]


def _panel(fix: FaultFix, number: int, said: set[str]) -> Panel:
    finding, colour = fix.finding, "green" if fix.cure else "red"
    rows: list[Row] = [("Setting", line) for line in _settings(finding) if line not in said]
    rows += [("Nodes", listed(map(quoted, finding.nodes)))] if finding.nodes else []
    if fix.cure:
        rows += [("Changed", line) for line in fix.cure]
        rows.append(("Cost", f"{fix.added_nodes:+} nodes, at {counted(fix.sites, 'site')}"))
    else:
        rows += [("Tried", line) for line in _attempt_lines(fix)]
    title = Text(f"{number}. {phrases.finding_title(finding)}", f"bold {colour}")
    body = Group(Text(printable(finding.summary), "bold"), grid(rows))
    return Panel(body, title=title, title_align="left", border_style=colour, padding=(0, 1))


def _attempt_lines(fix: FaultFix) -> list[str]:
    attempts = sorted(fix.attempts, key=lambda each: (", then " in each.plan, each.outcome is Outcome.DECLINED))
    lines = [f"{each.plan} ({each.outcome}: {printable(each.reason, 240)})" for each in attempts[:MOST_ATTEMPTS]]
    return lines + ([f"and {len(attempts) - len(lines)} more, in vain"] if len(attempts) > len(lines) else [])


def _cut_rows(repair: Repair) -> Iterator[Row]:
    for cut in repair.cuts:
        removed = counted(cut.removed_nodes, "node")
        yield "Cut", f"The model now ends before {listed(map(quoted, cut.before))}, with {removed} fewer."
        if cut.outputs:
            yield "Cut", f"New outputs: {listed(cut.outputs, 12)}"
        yield "Cut", f"Your application must now compute {listed(map(quoted, cut.dropped), 12)} itself."


def _tie_rows(repair: Repair) -> Iterator[Row]:
    if not repair.tie:
        return
    yield "Tie", repair.tie.summary
    yield "Tie", "No rewrite removes rounding noise, or settles which of two equal values a target takes."
    for match in repair.rows:
        moved = f"{match.moved:,} of {counted(match.rows, 'row')} along axis {match.axis} moved"
        yield (
            "Rows",
            f"{quoted(match.tensor)} agrees once rows are matched regardless of order: {moved}, "
            f"and the largest error between matched rows is {match.error:.2g}.",
        )
    if repair.unmatched:
        yield "Rows", f"Matching rows regardless of order does not make {listed(map(quoted, repair.unmatched))} agree."
    chooser = quoted(repair.tie.nodes[0])
    yield "Next", f"--cut-ties ends the model before {chooser}, so that your application does that step."


def _obstacle_rows(repair: Repair) -> Iterator[Row]:
    yield "Why", repair.obstacle
    if cured := sum(bool(each.cure) for each in repair.fixes):
        yield "Why", f"{counted(cured, 'fault')} before it had a cure, but the target still disagrees."
    if repair.fixes and repair.fixes[-1].attempts and not repair.fixes[-1].cure:
        yield "Next", "`bisect-model versions RUN` looks for a release that gets it right."


def _proof_rows(repair: Repair) -> Iterator[Row]:
    if proof := repair.proof:
        resized = f" ({proof.resized} with other sizes)" if proof.resized else ""
        yield (
            "Checked",
            f"In the reference, the rewritten model equals the old one on the run's inputs and on {proof.fresh} fresh "
            f"sets{resized}. Each rewrite of a node was also compared alone, with other signs and magnitudes.",
        )
    yield "Nodes", f"{repair.nodes[0]:,} before, {repair.nodes[1]:,} now"
    if latency := _latency(*repair.timings):
        yield "Latency", latency
    for finding in repair.harmless:
        yield "Note", f"Left as it is, since it does not affect the outputs on the run's inputs: {finding.summary}"


def _latency(before: Timing | None, after: Timing | None) -> str:
    if after is None:
        return ""
    now = f"{after.seconds * 1000:,.1f} ms"
    if before is None:
        return f"{now} for a run on the target, here. The old model did not run."
    within = abs(after.seconds - before.seconds) <= max(before.spread, after.spread)
    noise = " That is within the noise of the measurement." if within else ""
    return f"{before.seconds * 1000:,.1f} ms before, {now} now, for a run on the target, here.{noise}"
