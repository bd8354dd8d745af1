"""What `convert` prints."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.convert.packing import TAIL
from bisect_tool.convert.result import Conversion
from bisect_tool.report.conversion import conversion_headline, error_lines
from bisect_tool.report.gpu_delegate_text import gpu_delegate_line
from bisect_tool.report.pages import HTML
from bisect_tool.report.ship_readme import before_and_after, held_out_text, limits_of, processor_line, type_limits
from bisect_tool.text import counted, printable, shape_text
from bisect_tool.ui.fix import change_rows
from bisect_tool.ui.tables import Row, badge_line, grid


def conversion_summary(result: Conversion) -> RenderableType:
    headline = badge_line(
        *(("shipped", "green") if result.ship else ("not shipped", "red")), conversion_headline(result)
    )
    changes = change_rows(each for each in result.changes if each.kind != "narrowing")
    rows = [*_limit_rows(result), *changes, *(_shipped_rows(result) if result.ship else _obstacle_rows(result))]
    cost = (
        f"  ({counted(result.stats.conversions, 'conversion')}, {result.stats.seconds:.1f} s)" if result.stats else ""
    )
    rows += [("Page", str(result.folder / HTML))] if (result.folder / HTML).is_file() else []
    return Group(Text(), headline, grid([*rows, ("Folder", f"{result.ship or result.folder}{cost}")]))


def folder_summary(results: Mapping[Path, Conversion | Exception]) -> RenderableType:
    def outcome(result: Conversion | Exception) -> str:
        return str(result) if isinstance(result, Exception) else str(result.ship or f"not shipped: {result.folder}")

    count = sum(isinstance(each, Conversion) and bool(each.ship) for each in results.values())
    badge = ("shipped", "green") if count == len(results) else ("not shipped", "red")
    rows = [("Model", f"{printable(model.name)}: {outcome(result)}") for model, result in results.items()]
    return Group(Text(), badge_line(*badge, f"{count} of {counted(len(results), 'model')} shipped"), grid(rows))


def _limit_rows(result: Conversion) -> Iterator[Row]:
    yield from (("Limit", Text(line, "yellow")) for line in (limits_of(result) if result.ship else ()))
    for reason in {each.reason for each in result.changes if each.kind == "narrowing" and result.ship}:
        yield "Because", f"{reason} --keep-dynamic forbids this."


def _shipped_rows(result: Conversion) -> Iterator[Row]:
    assert result.package
    checks = result.checks
    sizes = dict.fromkeys(" ".join(map(shape_text, list(each.shapes.values())[:2])) for each in checks)
    yield from (("Takes", line) for line in (*result.limits, *type_limits(result.package)))
    yield from (("Tie", line) for line in result.ties)
    plain = f"run.py on {len(checks)} sets of inputs, at {'; '.join(sizes)}"
    yield from [("Processor", processor_line(result))] if result.processor else []
    yield "Checked", held_out_text(result.accuracy) if result.accuracy else plain
    yield from [("Covered", "; ".join(result.covered))] if result.covered else []
    yield from (("Not covered", line) for line in result.uncovered)
    yield from [("Took", result.accuracy.step)] if result.accuracy and result.accuracy.step else []
    yield from (("Error", line) for line in error_lines(result))
    yield from before_and_after(result)
    yield from [("GPU", gpu_delegate_line(gpu))] if (gpu := result.package.gpu_delegate) else []
    yield from (("Note", note) for note in result.notes)
    yield (
        "Files",
        ", ".join((*result.package.files, *[TAIL][: len(result.cuts)], "run.py", *result.package.cpp[:1], "README.md")),
    )


def _obstacle_rows(result: Conversion) -> Iterator[Row]:
    yield "Why", result.obstacle
    for finding in result.left:
        yield from [] if finding.summary in result.obstacle else [("Left", Text(finding.summary, "bold"))]
        yield from (("Next", line) for line in finding.advice)
        if finding.reproducer:
            yield "Repro", str(result.folder / finding.reproducer)
    if result.partial:
        yield "Model", f"{result.partial} is the model as far as it was cured."
