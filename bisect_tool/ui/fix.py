"""What `fix` prints."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.fix.result import Repair, Timing
from bisect_tool.repair.result import Change, Outcome
from bisect_tool.report import phrases
from bisect_tool.search.result import Finding, Result
from bisect_tool.text import counted, listed, printable, quoted
from bisect_tool.ui.tables import Row, badge_line, grid

MOST_ATTEMPTS = 25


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
    rows = [*change_rows(repair.changes), *_cut_rows(repair), *_tie_rows(repair)]
    rows += _proof_rows(repair) if repair.model else _obstacle_rows(repair)
    return Group(Text(), badge_line(*badge, headline), grid(rows))


def change_rows(changes: Iterable[Change]) -> Iterator[Row]:
    for change in changes:
        yield "Setting" if change.kind == "setting" else "Changed", f"{change.text} {change.reason}".strip()


def _settings(finding: Finding) -> list[str]:
    return [cause.text for cause in finding.causes if cause.option]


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
    attempts = sorted(
        dict.fromkeys(repair.attempts), key=lambda x: (", then " in x.plan, x.outcome is Outcome.DECLINED)
    )
    for each in attempts[:MOST_ATTEMPTS]:
        yield "Tried", f"{each.plan} ({each.outcome}: {printable(each.reason, 240)})"
    if attempts[MOST_ATTEMPTS:]:
        yield "Tried", f"and {len(attempts) - MOST_ATTEMPTS} more, in vain"
    if attempts:
        yield "Next", "`bisect-model versions RUN` looks for a release that gets it right."


def _proof_rows(repair: Repair) -> Iterator[Row]:
    yield from (("Limit", f"It equals the old model within these values. {line}") for line in repair.limits)
    if repair.compared_on:
        inputs = counted(repair.compared_on, "set")
        yield "Checked", f"In the reference, it gives the old model's outputs on {inputs} of inputs."
    yield "Nodes", f"{repair.nodes[0]:,} before, {repair.nodes[1]:,} now"
    if latency := _latency(*repair.timings):
        yield "Latency", latency
    for line in repair.latent:
        yield "Note", f"Left as it is, since nothing cures it and the run's inputs do not show it. {line}"


def _latency(before: Timing | None, after: Timing | None) -> str:
    if after is None:
        return ""
    now = f"{after.seconds * 1000:,.1f} ms"
    if before is None:
        return f"{now} for a run on the target, here. The old model did not run."
    within = abs(after.seconds - before.seconds) <= max(before.spread, after.spread)
    noise = " That is within the noise of the measurement." if within else ""
    return f"{before.seconds * 1000:,.1f} ms before, {now} now, for a run on the target, here.{noise}"
