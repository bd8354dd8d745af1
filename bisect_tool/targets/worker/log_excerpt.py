"""What a converter said as it failed, picked out of its chatter."""

import re
import signal

from bisect_tool.targets.backends.base import WINDOWS_CRASHES

TROUBLE = re.compile(r"error|fail|not |n't|unsupport|invalid|abort|assert|fatal|terminate|what\(\)|mismatch", re.I)
ESCAPES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
TIMES = re.compile(r"^(\[[\d: .-]+\] *|\d{4}-\d\d-\d\d [\d:.]+ *)")
OUR_TRACEBACK = re.compile(r'Traceback \(most recent call last\):\n  File "[^\n]*serve\.py".*', re.S)
FRAMES = re.compile(r"Traceback \(most recent call last\):\n(?:  .*\n)+")
MOST_LINES = 4
LINE_LIMIT = 600


def quote(answer: str, chatter: str) -> str:
    """The first lines that speak of trouble, then how the call ended."""
    lines: list[str] = []
    # The worker's own traceback only repeats `answer`.
    for line in ESCAPES.sub("", chatter).partition("Traceback (most recent call last):")[0].splitlines():
        line = TIMES.sub("", line.strip())
        if TROUBLE.search(line) and line not in lines and line not in answer and len(lines) < MOST_LINES:
            lines.append(line)
    lines += [line.strip() for line in ESCAPES.sub("", answer).splitlines() if line.strip()][: 2 * MOST_LINES]
    return "\n".join(line[:LINE_LIMIT] for line in lines)


def from_programs(chatter: str) -> str:
    """Of a traceback that another program printed, the last line is what it said."""
    return FRAMES.sub("", OUR_TRACEBACK.sub("", chatter))


def death(code: int) -> str:
    if -code in set(signal.Signals):
        return f"The process was killed by {signal.Signals(-code).name}."
    if code >= WINDOWS_CRASHES:
        return f"The process was killed by the exception 0x{code:08X}."
    return f"The process ended with exit code {code}."
