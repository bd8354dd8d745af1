"""The grids, tables and badges that the terminal's screens are made of. Text in them is never read as markup."""

from collections.abc import Iterable, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from bisect_tool.text import printable

Row = tuple[str, RenderableType]


def grid(rows: Iterable[Row], gap: int = 2, label_width: int = 10) -> Table:
    """Dim labels beside their contents. A label that repeats the one above it is left out."""
    table = Table.grid(padding=(0, gap))
    table.add_column(style="dim", no_wrap=True, min_width=label_width, max_width=max(label_width, 32))
    table.add_column(overflow="fold")
    above = None
    for label, content in rows:
        table.add_row(Text("" if label == above else printable(label, 60)), _cell(content))
        above = label
    return table


def compact_grid(rows: Iterable[Row]) -> Table:
    return grid(rows, gap=1, label_width=0)


def table(headings: Sequence[str], rows: Iterable[Sequence[RenderableType]], numeric: bool = False) -> Table:
    """`numeric` aligns every column but the first to the right."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for place, heading in enumerate(headings):
        made.add_column(_cell(heading), justify="right" if numeric and place else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(_cell, row))
    return made


def badge_line(word: str, colour: str, headline: str) -> Text:
    return Text.assemble((f" {word.upper()} ", f"bold reverse {colour}"), " ", (printable(headline), "bold"))


def _cell(content: RenderableType) -> RenderableType:
    return Text(printable(content), overflow="fold") if isinstance(content, str) else content
