"""What would freeze the screen: reading a node's tensors, and anything that needs the target."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text
from textual.message import Message

from bisect_tool.errors import BisectError
from bisect_tool.graph.nested import Entry
from bisect_tool.runs.drilldown.facts import NodeFacts, facts_of
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import printable
from bisect_tool.ui.explorer.serial_thread import SerialThread
from bisect_tool.ui.node.formatting import name_text

QUIT_SECONDS = 2

Task = tuple[str, Entry]


@dataclass
class Read(Message):
    """A node's facts are ready."""

    entry: Entry
    facts: NodeFacts


@dataclass
class Status(Message):
    """A line for the status bar."""

    text: Text


@dataclass
class Finished(Message):
    """An experiment has ended, and `text` says how."""

    task: Task
    text: Text


class Background:
    """Reads facts and runs experiments on a thread each, so that a long conversion holds up no other node."""

    def __init__(self, session: Session, post: Callable[[Message], object]) -> None:
        self._session, self._post = session, post
        self._reading, self._running = SerialThread("reading"), SerialThread("running")
        self._wanted: Entry | None = None
        self._closed = False
        self.pending: set[Task] = set()
        session.target.report_to(self._progress)

    def read(self, entry: Entry) -> None:
        def work() -> None:
            try:
                if entry is self._wanted:
                    self._post(Read(entry, facts_of(self._session, entry)))
            except Exception as error:
                self._post(Status(Text.assemble(name_text(entry.label), " cannot be shown. ", _error_text(error))))

        self._wanted = entry
        self._reading.submit(work)

    def run(self, task: Task, experiment: Callable[[], Text]) -> None:
        def work() -> None:
            try:
                text = experiment()
            except Exception as error:
                text = _error_text(error)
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
        self._session.target.cancel()
        while not self._running.close(0.05) and time.monotonic() < deadline:
            self._session.target.cancel()
        self._reading.close(1)
        self._session.target.close()

    def _progress(self, text: str) -> None:
        self._post(Status(Text(f"{printable(text)}…", "italic")))


def _error_text(error: Exception) -> Text:
    if isinstance(error, BisectError | OSError):
        return Text(printable(" ".join(str(error).split()), 400), "yellow")
    if isinstance(error, MemoryError):
        return Text("Memory ran out.", "yellow")
    return Text(f"bisect-model has a bug: {printable(repr(error), 300)}", "red")
