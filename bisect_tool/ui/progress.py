"""The search as it happens: a line for each step, above a spinner."""

import threading
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from rich.console import Console
from rich.status import Status
from rich.text import Text

from bisect_tool.progress import Progress

if TYPE_CHECKING:
    from bisect_tool.search.result import Result, Step

ANSWER_STYLES = {"good": "green", "bad": "red", "untestable": "yellow"}
# There are dozens of these. They show in the spinner, and report.json keeps them.
MINOR_PHASES = frozenset({"reduce", "cause"})
REPAIR_PHASES = ("prepare", "fix", "survey", "bisect", "prove", "ship")  # Those that `fix` and `convert` show.
FIRST_LINE_SECONDS = 0.5
LONGEST_SILENCE = 3


class LiveProgress(Progress):
    """Prints each step as it ends. While it is entered, a spinner says what is being done, or in a log a line does."""

    def __init__(
        self, console: Console, on_verdict: Callable[["Result"], None] = lambda _: None, phases: Collection[str] = ()
    ) -> None:
        """`phases` are the only ones to print, if any are given."""
        self._console, self._on_verdict, self._phases = console, on_verdict, phases
        self._status, self._began = "Reading the model, and starting the target", time.monotonic()
        self._spinner = Status(self._status, console=console) if console.is_terminal else None
        self._next_line = self._began + FIRST_LINE_SECONDS

    def __enter__(self) -> "LiveProgress":
        self._left = threading.Event()
        if self._spinner:
            self._spinner.start()
        else:
            threading.Thread(target=self._fill_silences, args=[self._left], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        if self._spinner:
            self._spinner.stop()

    def _fill_silences(self, left: threading.Event) -> None:
        while not left.wait(max(self._next_line - time.monotonic(), 0)):
            if (now := time.monotonic()) >= self._next_line:
                self._print(_line(now - self._began, "working", self._status))

    def _print(self, line: Text) -> None:
        self._next_line = time.monotonic() + LONGEST_SILENCE
        self._console.print(line, soft_wrap=True)

    def status(self, text: str) -> None:
        self._status = text
        if self._spinner:
            self._spinner.update(Text(text, no_wrap=True, overflow="ellipsis"))

    def step(self, step: "Step") -> None:
        if step.phase in self._phases if self._phases else step.phase not in MINOR_PHASES:
            self._print(step_line(step))

    def verdict(self, result: "Result") -> None:
        self.__exit__()
        self._on_verdict(result)
        self.__enter__()


def _line(seconds: float, phase: str, text: str) -> Text:
    return Text.assemble((f"{seconds:6.1f} s  {phase:<8} ", "dim"), text)


def step_line(step: "Step") -> Text:
    line = _line(step.seconds, step.phase, step.text)
    return line.append(f"  {step.answer}", ANSWER_STYLES[step.answer]) if step.answer else line
