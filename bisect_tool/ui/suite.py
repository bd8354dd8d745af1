"""The screen that ends a suite."""

import shlex
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.report.pages import HTML
from bisect_tool.suite.matrix import Matrix
from bisect_tool.suite.result import Entry, Status
from bisect_tool.text import counted, listed, printable
from bisect_tool.ui.console import make_console
from bisect_tool.ui.tables import badge_line, table

MOST_ROWS = 30
MOST_DETAILS = 10
COLOURS = {"passes": "green", "fails": "red", "inconclusive": "yellow"}


def print_suite(matrix: Matrix) -> None:
    if matrix.pending:
        done, again = len(matrix.entries), printable(shlex.quote(str(matrix.folder)))
        said = f"Stopped after {done:,} of {done + matrix.pending:,}. To go on, add: --resume {again}"
        make_console(stderr=True).print(said, style="dim", soft_wrap=True)
        return
    parts: list[RenderableType] = [Text(), *_cases(matrix), *_details(matrix)]
    if matrix.gone:
        names = listed((printable(f"{each.case} on {each.target}", 80) for each in matrix.gone), most=4)
        gone = f"{counted(len(matrix.gone), 'known finding')} did not occur: {names}. --save-baseline drops them."
        parts += [Text(gone, "green"), Text()]
    make_console().print(Group(*parts, badge_line(matrix.verdict, COLOURS[matrix.verdict], matrix.headline)))
    make_console().print(f"Report    {printable(str(matrix.folder / HTML))}", soft_wrap=True)


def _cases(matrix: Matrix) -> Iterator[RenderableType]:
    targets = [printable(target, 40) for target in matrix.targets]
    rows = (
        [printable(case, 80), *(Text(matrix.label(each), matrix.tone(each)) if each else "" for each in row)]
        for case, row in list(matrix.rows.items())[:MOST_ROWS]
    )
    yield table(["case", *targets], rows)
    if len(matrix.rows) > MOST_ROWS:
        totals = ([word, *(f"{count:,}" for count in counts)] for word, counts in matrix.totals.items())
        yield Text(f"and {counted(len(matrix.rows) - MOST_ROWS, 'more case')}\n", "dim")
        yield table(["in all", *targets], totals, numeric=True)
    yield Text()


def _details(matrix: Matrix) -> Iterator[Text]:
    """What is new, and then why cases were skipped, which is the same on every target."""
    skipped: dict[str, Entry] = {each.case: each for each in matrix.entries if each.status is Status.SKIPPED}
    entries = [*matrix.new, *skipped.values()]
    for entry in entries[:MOST_DETAILS]:
        place = entry.case if entry.status is Status.SKIPPED else f"{entry.case} on {entry.target}"
        said = " ".join(printable(line, 200) for line in entry.lines[:2])
        yield Text.assemble((f"{printable(place, 120)}: ", matrix.tone(entry)), said)
    if len(entries) > MOST_DETAILS:
        yield Text(f"and {len(entries) - MOST_DETAILS:,} more in the report", "dim")
    if entries:
        yield Text()
