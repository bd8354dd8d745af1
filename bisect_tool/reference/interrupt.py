"""Waits that Ctrl-C and --timeout can end. Python's own signal handling cannot while onnxruntime computes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.1  # On Windows, only a wait that ends lets a signal in.
_limits: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("limits", default=())


@contextmanager
def limited_by(check: Callable[[], None]) -> Iterator[None]:
    """In this context, a wait ends with whatever `check` raises."""
    token = _limits.set((*_limits.get(), check))
    try:
        yield
    finally:
        _limits.reset(token)


def check_limits() -> None:
    for check in _limits.get():
        check()


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    while not lock.acquire(timeout=POLL_SECONDS):
        check_limits()
    try:
        yield
    finally:
        lock.release()


def interruptibly(work: Callable[[], T], run_options: Any) -> T:
    """`work()`, on a thread that is abandoned when the wait ends. It then stops after the node that it is computing."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
        while not wait([result], POLL_SECONDS).done:
            check_limits()
        return result.result()
    finally:
        run_options.terminate = True
