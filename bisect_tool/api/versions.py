"""`versions`: find the releases of the converter that have a run's faults."""

import os
from pathlib import Path

from bisect_tool.errors import UsageError
from bisect_tool.progress import Progress
from bisect_tool.report.files import write_reports
from bisect_tool.runs.folder import read_run
from bisect_tool.search.result import Result
from bisect_tool.spec import PathLike
from bisect_tool.text import quoted
from bisect_tool.versions.search import ReleaseSearch


def versions(
    run: PathLike, *, target: str | None = None, device: str | None = None, progress: Progress | None = None
) -> Result:
    """Run the reproducers of the `run` folder on other releases. Each finding's `releases` has the answer.

    The run's reports are written again with it.
    """
    result = read_run(Path(run))
    if result.folder and not os.access(result.folder, os.W_OK):
        raise UsageError(f"{quoted(str(result.folder))} cannot be written to. Copy the run, and name the copy.")
    result = ReleaseSearch(result, progress or Progress(), target=target, device=device).run()
    write_reports(result)
    return result
