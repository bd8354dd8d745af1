"""A progress bar for work that can be counted. In a log, it is a line now and then."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from bisect_tool.text import printable

LOG_SECONDS = 30


class Bar:
    """Shows how many of `total` items are done, while it is entered as a context."""

    def __init__(self, console: Console, total: int) -> None:
        self._console, self._logged = console, time.monotonic()
        columns = (
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
        )
        self._bar = Progress(*columns, console=console, transient=True)
        self._task = self._bar.add_task("Starting", total=total)

    def __enter__(self) -> "Bar":
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def announce(self, text: str) -> None:
        self._console.print(printable(text), style="dim")

    def advance(self, count: int, text: str) -> None:
        self._bar.update(self._task, advance=count, description=printable(text, 50))
        if not self._console.is_terminal and time.monotonic() - self._logged > LOG_SECONDS:
            self._logged, task = time.monotonic(), self._bar.tasks[0]
            self.announce(f"{task.completed:,.0f} of {task.total:,.0f}")
