"""`bisect-model suite PATH... --target NAME`: many cases on many targets."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bisect_tool.cli.common import make_app
from bisect_tool.cli.options import Cluster, Device, Jobs, Out, Precision, Python, Settings
from bisect_tool.cli.values import parse_options
from bisect_tool.errors import UsageError
from bisect_tool.text import counted, printable, quoted

EXIT_CODES = {"passes": 0, "fails": 1, "inconclusive": 3}

app = make_app()


@app.command(
    epilog="Exit codes: 0 nothing new, 1 a new finding, 2 bad arguments, 3 inconclusive.", no_args_is_help=True
)
def suite(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Models, ONNX test folders, MLU-OPS cases, or their folders."),
    ],
    target: Annotated[list[str], Option("--target", "-t", metavar="NAME[==VERSION]", help="Repeat it for several.")],
    filters: Annotated[
        list[str] | None, Option("--filter", metavar="TEXT", help="Only cases whose name has this, or fits this glob.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="Known findings, which do not fail the suite.")
    ] = None,
    save_baseline: Annotated[Path | None, Option(metavar="FILE", help="Record these findings as known.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    out: Out = None,
    resume: Annotated[Path | None, Option(metavar="DIR", help="Go on in the folder of a stopped suite.")] = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    precision: Precision = "fp32",
    tolerance: Annotated[float | None, Option(metavar="X", help="Error allowed, relative to scale.")] = None,
    option: Settings = None,
    python: Python = None,
    device: Device = None,
    timeout: Annotated[float | None, Option(metavar="S", help="Stop each failure's search after this long.")] = None,
) -> None:
    """Run many cases on many targets, and bisect each failure.

    \b
    Example: bisect-model suite models/ --target tflite --target mnn --baseline known.json --junit junit.xml
    """
    from bisect_tool.evaluate.setting import Setting, named_target
    from bisect_tool.executors.local import executor_for
    from bisect_tool.runs.folder import new_folder
    from bisect_tool.suite.baseline import read_baseline, write_baseline
    from bisect_tool.suite.cases import find_cases
    from bisect_tool.suite.ledger import RESULTS, open_ledger
    from bisect_tool.suite.matrix import Matrix
    from bisect_tool.suite.reports import check_junit, write_junit, write_page
    from bisect_tool.suite.run import run_suite
    from bisect_tool.ui.bar import Bar
    from bisect_tool.ui.console import make_console
    from bisect_tool.ui.suite import suite_summary

    if out and resume and out != resume:
        raise UsageError(f"--resume goes on in {quoted(str(resume))}, so it cannot go with another --out.")
    if timeout is not None and not 0 < timeout < float("inf"):
        raise UsageError(f"--timeout is {timeout:g}. Expected a number above 0.")
    setting = Setting(precision.lower(), tolerance, parse_options(option or ()), python, device)
    known = read_baseline(baseline) if baseline else None
    earlier = read_baseline(save_baseline) if save_baseline and save_baseline.exists() else ()
    if junit:
        check_junit(junit)
    cases, entries = find_cases(paths, filters or ()), []
    screen, errors = make_console(), make_console(stderr=True)
    targets = list(dict.fromkeys(named_target(each, setting, not cluster, errors.print) for each in target))
    total = len(cases) * len(targets)
    with Bar(errors, total) as bar, executor_for(jobs, cluster, bar.announce) as executor:
        folder = resume or new_folder(out, "suite", RESULTS)
        with open_ledger(folder) as ledger:
            try:
                for entry in run_suite(cases, targets, setting, timeout, ledger, executor):
                    entries.append(entry)
                    bar.advance(1, entry.case)
            finally:
                matrix = Matrix(entries, targets, known, total - len(entries))
                if entries:
                    page = write_page(matrix, folder)
                if entries and matrix.pending:
                    again = f"--resume {shlex.quote(str(folder))}"
                    bar.announce(f"Stopped after {len(entries):,} of {total:,}. To go on, add: {again}")
    screen.print(suite_summary(matrix))
    screen.print(f"Report    {printable(str(page))}", soft_wrap=True)
    if junit:
        write_junit(matrix, folder, junit)
    if save_baseline:
        count = write_baseline(save_baseline, entries, earlier)
        screen.print(f"Baseline  {printable(str(save_baseline))} has {counted(count, 'known finding')}", soft_wrap=True)
    raise typer.Exit(0 if save_baseline else EXIT_CODES[matrix.verdict])
