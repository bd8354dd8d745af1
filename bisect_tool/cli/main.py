"""The entry point: picks the command, and turns errors into messages and exit codes."""

import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import typer

from bisect_tool.errors import BisectError, UsageError
from bisect_tool.text import printable

# Each is a file in this folder with an `app`. Only the one that is asked for is imported.
SUBCOMMANDS = ("explore", "show", "bundle", "fix", "versions", "evaluate", "suite", "targets", "cache")
BAD_USAGE = 2
INCONCLUSIVE = 3
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    given = list(sys.argv[1:] if arguments is None else arguments)
    name = given.pop(0) if given and given[0] in SUBCOMMANDS else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A node's name may not fit the terminal's encoding.
    for ending in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, ending) and signal.getsignal(getattr(signal, ending)) is signal.SIG_DFL:
            signal.signal(getattr(signal, ending), signal.default_int_handler)
    try:
        app: typer.Typer = import_module(f"bisect_tool.cli.{name or 'diagnose'}").app
        app(given, prog_name=f"bisect-model {name}" if name else "bisect-model")
    except BisectError as error:
        _fail(str(error), BAD_USAGE if isinstance(error, UsageError) else INCONCLUSIVE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        _fail(str(error), INCONCLUSIVE)
    except Exception as error:  # Python's own exit code, 1, would read as a verdict.
        _fail(f"bisect-model has a bug: {error!r}", INCONCLUSIVE)
    sys.exit(0)


def _fail(message: str, code: int) -> NoReturn:
    print("Error:", "\n".join(printable(line, 2000) for line in message.splitlines()), file=sys.stderr)
    sys.exit(code)
