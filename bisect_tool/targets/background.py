"""Work on spare cores. It only saves time: whatever has not been done there is done when its result is needed."""

import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from typing import Any, Generic, TypeVar

from bisect_tool.reference.interrupt import POLL_SECONDS, check_limits, holding, limited_by

T = TypeVar("T")


class Abandoned(Exception):
    """Nobody needs this work any more."""


class Deferred(Generic[T]):
    """Work that is done once, by the first thread that asks. An error is not kept, so the next to ask meets it anew."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self._lock = threading.Lock()

    @property
    def is_done(self) -> bool:
        return self._work is None

    def result(self) -> T:
        if not self.is_done:
            with holding(self._lock):
                if self._work is not None:
                    self._value, self._work = self._work(), None
        return self._value


class Background:
    """The threads that work ahead of the main one."""

    def __init__(self) -> None:
        self._threads: dict[threading.Thread, Deferred[Any]] = {}
        self._cancelled: set[threading.Thread] = set()
        self._closed = False

    @property
    def running(self) -> list[Deferred[Any]]:
        return [task for task in list(self._threads.values()) if not task.is_done]

    def start(self, task: Deferred[Any]) -> None:
        def work() -> None:
            with suppress(Exception), limited_by(self._check):
                task.result()
            del self._threads[thread]
            self._cancelled.discard(thread)

        if not (task.is_done or task in self.running or self._closed):
            thread = threading.Thread(target=copy_context().run, args=[work], daemon=True)
            self._threads[thread] = task
            thread.start()

    def cancel(self, task: Deferred[Any]) -> None:
        self._cancelled.update(thread for thread, its in list(self._threads.items()) if its is task)

    def wait(self) -> None:
        for thread in list(self._threads):
            while thread.is_alive():
                thread.join(POLL_SECONDS)
                if not self._closed:
                    check_limits()

    def close(self) -> None:
        """Ends every wait of its threads, and then waits for those."""
        self._closed = True
        self.wait()

    def _check(self) -> None:
        if self._closed or threading.current_thread() in self._cancelled:
            raise Abandoned
