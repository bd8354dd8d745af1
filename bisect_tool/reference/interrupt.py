"""Lets Ctrl-C through while onnxruntime computes, which Python's own signal handling does not."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
POLL_SECONDS = 0.1  # On Windows, only a wait that ends lets a signal in.
run_options: ContextVar[Any] = ContextVar("run_options", default=None)
"""The `RunOptions` through which the work of this thread can be stopped."""
_waiting: dict[Any, threading.Thread] = {}


def interruptibly(work: Callable[[], T], options: Any) -> T:
    """`work()`, on a thread that is abandoned on an interrupt. It then ends after the node that it is computing."""
    result: Future[T] = Future()

    def run() -> None:
        run_options.set(options)
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    _waiting[options] = threading.current_thread()
    try:
        threading.Thread(target=run, daemon=True).start()
        while not wait([result], POLL_SECONDS).done:
            if options.terminate:
                raise KeyboardInterrupt
        return result.result()
    finally:
        options.terminate = True
        del _waiting[options]


def interrupt_thread(thread: threading.Thread) -> None:
    """Signals reach only the main thread, which passes them on with this."""
    for options, waiter in list(_waiting.items()):
        if waiter is thread:
            options.terminate = True
