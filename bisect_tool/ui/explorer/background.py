"""What would freeze the screen: reading a node's tensors, and anything that needs the target."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text
from textual.message import Message

from bisect_tool.errors import BisectError
from bisect_tool.runs.drilldown.facts import NodeFacts, facts_of
from bisect_tool.runs.drilldown.outline import Entry
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import printable
from bisect_tool.ui.explorer.lane import Lane

QUIT_SECONDS = 2

Task = tuple[str, Entry]


@dataclass
class Read(Message):
    entry: Entry
    facts: NodeFacts


@dataclass
class Progressed(Message):
    text: str


@dataclass
class Finished(Message):
    task: Task
    text: Text


@dataclass
class Unreadable(Message):
    entry: Entry
    text: Text


class Background:
    """Two lanes, so that a long conversion does not keep the other nodes from being shown."""

    def __init__(self, session: Session, post: Callable[[Message], object]) -> None:
        self._session, self._post = session, post
        self._reading, self._running = Lane("reading"), Lane("running")
        self._wanted: Entry | None = None
        self._closed = False
        self.pending: set[Task] = set()
        session.bench.report_to(self._progress)

    def read(self, entry: Entry) -> None:
        def work() -> None:
            try:
                if entry is self._wanted:
                    self._post(Read(entry, facts_of(self._session, entry)))
            except Exception as error:
                self._post(Unreadable(entry, _trouble(error)))

        self._wanted = entry
        self._reading.submit(work)

    def run(self, task: Task, experiment: Callable[[], Text]) -> None:
        def work() -> None:
            try:
                text = experiment()
            except Exception as error:
                text = _trouble(error)
            self._post(Finished(task, text))

        if task not in self.pending:
            self.pending.add(task)
            self._running.submit(work)

    def close(self) -> None:
        """The target is stopped again and again, since the experiment may be just about to start it."""
        if self._closed:
            return
        self._closed = True
        deadline = time.monotonic() + QUIT_SECONDS
        self._session.bench.cancel()
        while not self._running.close(0.05) and time.monotonic() < deadline:
            self._session.bench.cancel()
        self._reading.close(1)
        self._session.bench.close()

    def _progress(self, text: str) -> None:
        self._post(Progressed(text))


def _trouble(error: Exception) -> Text:
    if isinstance(error, BisectError | OSError):
        return Text(printable(" ".join(str(error).split()), 400), "yellow")
    if isinstance(error, MemoryError):
        return Text("Memory ran out.", "yellow")
    return Text(f"bisect-model has a bug: {printable(repr(error), 300)}", "red")
