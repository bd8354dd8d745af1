"""The entry point: picks the command, and turns errors into messages and exit codes."""

import gc
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import typer

from bisect_tool.cli.signals import INTERRUPTED, asked_to_stop, catch_endings, exit_now
from bisect_tool.cli.streams import prepare_streams
from bisect_tool.errors import NO_SPACE, OUT_OF_MEMORY, SHORT_WRITE, BisectError, UsageError, is_out_of_memory
from bisect_tool.targets.worker.serve import reuse_freed_memory
from bisect_tool.text import printable

# Each is a file in this folder with an `app`. Only the one that is asked for is imported.
SUBCOMMANDS = ("convert", "explore", "show", "bundle", "fix", "versions", "evaluate", "suite", "targets", "cache")
OBJECTS_A_COLLECTION = 50_000  # At the usual 700, it collects again and again what imports keep anyway.
BAD_USAGE = 2
INCONCLUSIVE = 3


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    given = list(sys.argv[1:] if arguments is None else arguments)
    name = given.pop(0) if given and given[0] in SUBCOMMANDS else None
    gc.set_threshold(OBJECTS_A_COLLECTION)
    reuse_freed_memory()
    prepare_streams()
    catch_endings()
    try:
        app: typer.Typer = import_module(f"bisect_tool.cli.{name or 'diagnose'}").app
        app(given, prog_name=f"bisect-model {name}" if name else "bisect-model")
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else INTERRUPTED
        # An interrupt comes out of an extension's import as an ImportError.
        if asked_to_stop.is_set() or isinstance(error, KeyboardInterrupt):
            exit_now(code if isinstance(code, int) else INTERRUPTED)
        if not isinstance(error, Exception):
            raise
        if isinstance(error, BisectError):
            _fail(str(error), BAD_USAGE if isinstance(error, UsageError) else INCONCLUSIVE)
        # Python's own exit code, 1, would read as a verdict.
        said = str(error) if isinstance(error, OSError) else f"bisect-model has a bug: {error!r}"
        said = f"{NO_SPACE}." if SHORT_WRITE.fullmatch(said) else said
        _fail(OUT_OF_MEMORY if is_out_of_memory(error) else said, INCONCLUSIVE)
    finally:
        gc.freeze()  # Python would search all objects for cycles on its way out, which takes a tenth of a second.
    sys.exit(0)


def _fail(message: str, code: int) -> NoReturn:
    print("Error:", "\n".join(printable(line, 2000) for line in message.splitlines()), file=sys.stderr)
    sys.exit(code)
