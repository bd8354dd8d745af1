"""The screen that ends an evaluation."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bisect_tool.evaluate.result import Evaluation
from bisect_tool.report.evaluation import conclusions, headline, tables
from bisect_tool.text import counted, listed, printable, quoted


def evaluation_summary(result: Evaluation) -> RenderableType:
    parts: list[RenderableType] = [Text(), Text(headline(result), "bold"), *map(Text, conclusions(result)), Text()]
    for headings, rows in tables(result):
        table = Table(box=None, pad_edge=False, header_style="dim")
        for place, heading in enumerate(headings):
            table.add_column(heading, justify="right" if place else "left")
        for row in rows:
            table.add_row(*row)
        parts += [table, Text()]
    if result.unreadable:
        names = listed((quoted(each.name) for each in result.unreadable), most=5)
        text = f"{counted(len(result.unreadable), 'sample')} left out: {names}. {result.unreadable[0].why}"
        parts.append(Text(printable(text), "yellow"))
    parts += [Text(f"Note: {printable(note)}") for note in result.notes]
    if result.worst:
        parts.append(Text(f"They disagree most on {quoted(result.worst[0].name)}."))
    return Group(*parts)
