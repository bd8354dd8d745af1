"""Ctrl-C and the other requests to stop, each as a `KeyboardInterrupt` that cannot get lost."""

import _thread
import atexit
import os
import signal
import sys
import threading
from typing import Any, NoReturn

INTERRUPTED = 130
ENDINGS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
RETRY_SECONDS = 0.05
asked_to_stop = threading.Event()


def catch_endings() -> None:
    for number in (getattr(signal, name) for name in ENDINGS if hasattr(signal, name)):
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, _interrupt)
    sys.unraisablehook = _raise_again


def exit_now(code: int) -> NoReturn:
    """A thread may still be inside the reference, and Python's usual shutdown would wait for it or crash."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    os._exit(code)


def _interrupt(*_: object) -> NoReturn:
    asked_to_stop.set()
    raise KeyboardInterrupt


def _raise_again(lost: Any) -> None:
    """Python drops an exception that is raised while a finaliser runs."""
    if lost.exc_type is not KeyboardInterrupt:
        return sys.__unraisablehook__(lost)
    number = signal.SIGINT if signal.getsignal(signal.SIGINT) is _interrupt else signal.SIGTERM
    return threading.Timer(RETRY_SECONDS, _thread.interrupt_main, [number]).start()
