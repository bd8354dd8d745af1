"""What `convert` prints."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.convert.result import Conversion
from bisect_tool.report.ship_readme import limits_of
from bisect_tool.text import counted, shape_text
from bisect_tool.ui.fix import change_rows
from bisect_tool.ui.tables import Row, badge_line, grid


def conversion_summary(result: Conversion) -> RenderableType:
    if result.ship:
        headline = badge_line("shipped", "green", f"{result.model} gives the same outputs on {result.target}")
    else:
        headline = badge_line("not shipped", "red", f"{result.model} could not be made right on {result.target}")
    changes = change_rows(each for each in result.changes if each.kind != "narrowing")
    rows = [*_limit_rows(result), *changes, *(_shipped_rows(result) if result.ship else _obstacle_rows(result))]
    cost = (
        f"  ({counted(result.stats.conversions, 'conversion')}, {result.stats.seconds:.1f} s)" if result.stats else ""
    )
    return Group(Text(), headline, grid([*rows, ("Folder", f"{result.ship or result.folder}{cost}")]))


def _limit_rows(result: Conversion) -> Iterator[Row]:
    yield from (("Limit", Text(line, "yellow")) for line in limits_of(result))
    for reason in {each.reason for each in result.changes if each.kind == "narrowing"}:
        yield "Because", f"{reason} --keep-dynamic forbids this."


def _shipped_rows(result: Conversion) -> Iterator[Row]:
    assert result.package
    checks = result.checks
    sizes = dict.fromkeys(" ".join(map(shape_text, each.shapes.values())) for each in checks)
    unseen = sum(each.inputs in ("unseen values", "another size") for each in checks)
    worst = max(each.error for each in checks)
    yield "Checked", f"run.py on {len(checks)} sets of inputs, {unseen} of them unseen, at {'; '.join(sizes)}"
    yield "Error", f"{worst:.2g} at most, in {result.precision}, where the limit is {result.tolerance:g}"
    yield from (("Note", note) for note in result.notes)
    yield "Files", ", ".join((*result.package.files, "run.py", "README.md"))


def _obstacle_rows(result: Conversion) -> Iterator[Row]:
    yield "Why", result.obstacle
    for finding in result.left:
        yield "Left", Text(finding.summary, "bold")
        yield from (("Next", line) for line in finding.advice)
        if finding.reproducer:
            yield "Repro", str(result.folder / finding.reproducer)
    if result.partial:
        yield "Model", f"{result.partial} is the model as far as it was cured."
