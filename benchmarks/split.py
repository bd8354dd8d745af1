"""Runs bisect-model with these arguments, and ends with a line that says who was at work for how long.

Where several work at once, they share those seconds. The rest is our own: imports, planning, comparing and reports.
"""

import atexit
import json
import sys
import threading
import time
from collections import Counter
from functools import wraps

MARK = "split: "
seconds, busy, lock, last = Counter[str](), Counter[str](), threading.Lock(), [time.monotonic()]


def change(who: str, by: int) -> None:
    with lock:
        passed, last[0] = time.monotonic() - last[0], time.monotonic()
        for each, count in busy.items():
            seconds[each] += passed * count / max(busy.total(), 1)
        busy[who] += by


def timed(owner: object, name: str, who) -> None:
    function = getattr(owner, name)

    @wraps(function)
    def wrapper(*arguments, **keywords):
        change(whose := who(*arguments), 1)
        try:
            return function(*arguments, **keywords)
        finally:
            change(whose, -1)

    setattr(owner, name, wrapper)


def main() -> None:
    from bisect_tool.cli.main import main
    from bisect_tool.reference import interrupt
    from bisect_tool.targets.worker.process import WorkerProcess

    timed(WorkerProcess, "ask", lambda _, request, *__: "converter" if request["stage"] == "convert" else "runtime")
    timed(WorkerProcess, "_await_start", lambda *_: "converter")
    timed(WorkerProcess, "run_script", lambda *_: "runtime")
    timed(interrupt, "interruptibly", lambda *_: "reference")
    atexit.register(lambda: print(MARK + json.dumps(seconds), file=sys.stderr))
    main(sys.argv[1:])


if __name__ == "__main__":
    main()
