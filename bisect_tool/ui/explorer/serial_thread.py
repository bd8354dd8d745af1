"""Work done off the screen's thread, one piece at a time."""

import queue
import threading
from collections.abc import Callable


class SerialThread:
    """A queue with one thread. Textual's workers run side by side, which a converter cannot, and hold up quitting."""

    def __init__(self, name: str) -> None:
        self._work: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[], None]) -> None:
        self._work.put(work)

    def close(self, seconds: float) -> bool:
        """Drop what waits. Whether the piece in progress ended in time."""
        self._closed = True
        self._work.put(None)
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while (work := self._work.get()) and not self._closed:
            work()
