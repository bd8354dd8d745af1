"""A progress bar for work that can be counted. In a log, it is a line now and then."""

import time
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from bisect_tool.text import printable
from bisect_tool.ui.progress import LiveProgress

LOG_SECONDS = 30


class Bar(LiveProgress):
    """Shows the bar beside the spinner, and hands what has been measured to `show`."""

    def __init__(self, console: Console, show: Callable[[Any], None]) -> None:
        super().__init__(console, show)
        self._logged = time.monotonic()
        text = TextColumn("{task.description}", markup=False)
        self._bar = Progress(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), text, console=console)
        self._task = self._bar.add_task("")

    def count(self, done: int, total: int, text: str) -> None:
        self._bar.update(self._task, completed=done, total=total, description=printable(text, 50))
        if self._spinner:
            self._spinner.update(self._bar)
        elif time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            self._console.print(f"{done:,} of {total:,}", style="dim")

    def verdict(self, result: Any) -> None:
        """That of `evaluate --bisect`, which its command prints afterwards."""

    finished = LiveProgress.verdict
