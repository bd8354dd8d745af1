"""The screen that ends an evaluation."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.evaluate.result import Evaluation
from bisect_tool.report.evaluation import conclusions, headline, tables
from bisect_tool.report.pages import HTML
from bisect_tool.text import counted, listed, printable, quoted
from bisect_tool.ui.console import make_console
from bisect_tool.ui.tables import table


def print_evaluation(result: Evaluation) -> None:
    parts: list[RenderableType] = [Text(), Text(headline(result), "bold"), *map(Text, conclusions(result)), Text()]
    for headings, rows in tables(result):
        parts += [table(headings, rows, numeric=True), Text()]
    if result.unreadable:
        names = listed((quoted(each.name) for each in result.unreadable), most=5)
        text = f"{counted(len(result.unreadable), 'sample')} left out: {names}. {result.unreadable[0].why}"
        parts.append(Text(printable(text), "yellow"))
    parts += [Text(f"Note: {printable(note)}") for note in result.notes]
    if result.worst:
        parts.append(Text(f"They disagree most on {quoted(result.worst[0].name)}."))
    make_console().print(Group(*parts))
    make_console().print(f"Report    {printable(str(Path(result.folder or '', HTML)))}", soft_wrap=True)
