"""`suite`: many cases on many targets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bisect_tool.api.bisect import diagnose
from bisect_tool.errors import UsageError
from bisect_tool.executors.local import executor_for
from bisect_tool.executors.portable import spec_without
from bisect_tool.progress import Progress
from bisect_tool.report.files import write_reports
from bisect_tool.report.suite import check_junit, write_junit, write_page
from bisect_tool.runs.folder import new_folder
from bisect_tool.spec import PathLike
from bisect_tool.suite.baseline import read_baseline, write_baseline
from bisect_tool.suite.cases import find_cases
from bisect_tool.suite.matrix import Matrix
from bisect_tool.suite.results_file import RESULTS, open_results
from bisect_tool.suite.run import run_suite, targets_of
from bisect_tool.text import quoted

OF_ONE_MODEL = ("inputs", "image", "shapes", "ranges", "against", "dumps", "observed", "calibrate_on", "keep_float")


def suite(
    paths: PathLike | Sequence[PathLike],
    targets: str | Sequence[str] = (),
    *,
    filters: Sequence[str] = (),
    baseline: PathLike | None = None,
    save_baseline: PathLike | None = None,
    junit: PathLike | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Matrix:
    """Run each case under `paths` on each target, bisect each failure, and write a folder with the reports.

    The arguments are the command's options. `settings` are keywords of `bisect_tool.bisect`, and mean the same, but
    `converted` may be a folder.
    """
    if out and resume and Path(out) != Path(resume):
        raise UsageError(f"--resume goes on in {quoted(str(resume))}, so it cannot go with another --out.")
    progress, entries = progress or Progress(), []
    spec = spec_without(OF_ONE_MODEL, model="", **settings)
    known = read_baseline(Path(baseline)) if baseline else None
    earlier = read_baseline(Path(save_baseline)) if save_baseline and Path(save_baseline).exists() else ()
    if junit:
        check_junit(Path(junit))
    cases = find_cases([Path(paths)] if isinstance(paths, str | Path) else [*map(Path, paths)], filters)  # type: ignore[arg-type]
    names = targets_of(spec, [targets] if isinstance(targets, str) else targets, not cluster, progress)
    total = len(cases) * len(names)
    with executor_for(jobs, cluster, progress) as executor:
        folder = Path(resume) if resume else new_folder(Path(out) if out else None, "suite", RESULTS)
        with open_results(folder, write_reports) as results:
            try:
                for entry in run_suite(cases, names, spec, results, executor, diagnose):
                    entries.append(entry)
                    progress.count(len(entries), total, entry.case)
            finally:
                matrix = Matrix(entries, names, known, total - len(entries), folder)
                if entries:
                    write_page(matrix, folder)
                    progress.finished(matrix)
    if junit:
        write_junit(matrix, folder, Path(junit))
    if save_baseline:
        write_baseline(Path(save_baseline), entries, earlier)
    return matrix
