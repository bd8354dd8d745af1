"""`fix`: rewrite a run's model so that the target agrees."""

from dataclasses import replace
from pathlib import Path

import onnx

from bisect_tool.errors import UsageError
from bisect_tool.fix.fixing import fixed
from bisect_tool.fix.output import check_output, write_model
from bisect_tool.fix.result import Repair
from bisect_tool.progress import Progress
from bisect_tool.repair.task import Options, Task
from bisect_tool.report.wording import finding_of
from bisect_tool.runs.folder import read_run
from bisect_tool.runs.opening import open_run
from bisect_tool.runs.reopen import converting_spec_of
from bisect_tool.runs.stored import checked_model_path
from bisect_tool.spec import PathLike


def fix(
    run: PathLike,
    output: PathLike,
    *,
    cut_ties: bool = False,
    model: PathLike | None = None,
    target: str | None = None,
    python: PathLike | None = None,
    device: str | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Repair:
    """Write to `output` a model equal to that of the `run` folder, which the run's target gets right.

    The arguments are the command's options. If nothing works, the result's `model` is None and `obstacle` says why.
    """
    result = read_run(Path(run))
    if not result.findings:
        raise UsageError(f"This run has no finding, so there is nothing to fix. Its verdict is: {result.verdict}.")
    check_output(Path(output))
    path = checked_model_path(result, None if model is None else Path(model))
    with open_run(
        converting_spec_of(result, model=path, target=target, python=python, device=device, timeout=timeout), progress
    ) as opened:
        repair = fixed(Task.of(opened, Options(cuts_ties=cut_ties), finding_of))
        if repair.model:
            write_model(repair.model, Path(output), opened.graph.data_folder)
    # The scratch file is gone now.
    return replace(repair, model=onnx.load(output)) if repair.model and opened.graph.mapped else repair
