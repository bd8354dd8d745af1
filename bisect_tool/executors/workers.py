"""What a process keeps between tasks, such as a running target: starting one takes longer than most tasks."""

import atexit
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
SESSION = uuid.uuid4().hex  # Tells our running targets from other users' on a cluster's worker.
MOST_USES = 200  # A converter that works in its worker's own process may leak.

_lock = threading.Lock()
_idle: dict[tuple[str, str], list[tuple[Any, ExitStack, int]]] = {}


@contextmanager
def cached_worker(session: str, name: str, build: Callable[[ExitStack], T]) -> Iterator[T]:
    """An idle one of this name, or else a new one. No two threads hold the same one."""
    with _lock:
        waiting = _idle.setdefault((session, name), [])
        found = waiting.pop() if waiting else None
    with found[1] if found else ExitStack() as cleanup:
        value, uses = (found[0], found[2] + 1) if found else (build(cleanup), 1)
        yield value
        with _lock:
            if uses < MOST_USES and (session, name) in _idle:  # Otherwise its session has ended meanwhile.
                waiting.append((value, cleanup.pop_all(), uses))


@atexit.register
def close_workers(session: str | None = None) -> None:
    """A cluster's worker may be serving other sessions too."""
    with _lock:
        closing = [each for key in list(_idle) if session in (None, key[0]) for each in _idle.pop(key)]
    for _, cleanup, _ in closing:
        cleanup.close()
