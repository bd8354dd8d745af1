"""The search as it happens: a line for each step, above a spinner."""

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


class LiveProgress(Progress):
    """Prints each step as it ends. Its spinner turns while it is entered as a context."""

    def __init__(
        self, console: Console, on_verdict: Callable[["Result"], None] = lambda _: None, phases: Collection[str] = ()
    ) -> None:
        """`phases` are the only ones to print, if any are given."""
        self._console, self._on_verdict, self._phases = console, on_verdict, phases
        self._spinner = Status("Starting", console=console) if console.is_terminal else None

    def __enter__(self) -> "LiveProgress":
        if self._spinner:
            self._spinner.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._spinner:
            self._spinner.stop()

    def status(self, text: str) -> None:
        if self._spinner:
            self._spinner.update(Text(text, no_wrap=True, overflow="ellipsis"))

    def step(self, step: "Step") -> None:
        if step.phase in self._phases if self._phases else step.phase not in MINOR_PHASES:
            self._console.print(step_line(step), soft_wrap=True)

    def verdict(self, result: "Result") -> None:
        self.__exit__()
        self._on_verdict(result)
        self.__enter__()


def step_line(step: "Step") -> Text:
    line = Text.assemble((f"{step.seconds:6.1f} s  {step.phase:<8} ", "dim"), step.text)
    return line.append(f"  {step.answer}", ANSWER_STYLES[step.answer]) if step.answer else line
