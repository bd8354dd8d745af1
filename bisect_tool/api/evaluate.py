"""`evaluate`: accuracy, agreement and latency over a data set."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bisect_tool.api.bisect import diagnose
from bisect_tool.evaluate.result import Evaluation
from bisect_tool.evaluate.run import CALIBRATION, SAMPLES, Evaluator
from bisect_tool.executors.local import executor_for
from bisect_tool.executors.portable import checked_target, spec_without
from bisect_tool.progress import Progress
from bisect_tool.report.evaluation import write_evaluation
from bisect_tool.runs.folder import new_folder
from bisect_tool.spec import PathLike


def evaluate(
    model: PathLike,
    target: str | None = None,
    *,
    data: PathLike,
    labels: PathLike | None = None,
    read_as: str | None = None,
    top_k: int | None = None,
    min_score: float = 0.25,
    warmup: int = 3,
    repeats: int = 20,
    bisect: bool = False,
    out: PathLike | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Evaluation:
    """Run the reference and the target over `data`, compare them, and write a folder with the reports.

    The arguments are the command's options. `settings` are keywords of `bisect_tool.bisect`, and mean the same.
    """
    progress = progress or Progress()
    spec = spec_without(("inputs", "ranges", "dumps", "observed"), model=model, target=target, **settings)
    name = checked_target(spec, not cluster, progress)
    spec = replace(spec, target=target and name)
    evaluator = Evaluator(
        spec, Path(data), Path(labels) if labels else None, read_as and read_as.lower(), top_k, min_score
    )
    with executor_for(jobs, cluster, progress) as executor:
        folder = new_folder(Path(out) if out else None, f"{spec.model.stem}-evaluate", SAMPLES)
        try:
            evaluator.run(executor, folder, warmup, repeats, progress)
        finally:
            result = replace(evaluator.result(), folder=folder)
            if result.samples or result.complete:
                write_evaluation(result, evaluator, folder)
                progress.finished(result)
            else:  # Nothing was measured, so the next try may have the same folder.
                shutil.rmtree(folder / CALIBRATION, ignore_errors=True)
                (folder / SAMPLES).unlink()
                with suppress(OSError):
                    folder.rmdir()
    if not (bisect and (result.worst or result.failure)):
        return result
    worst = evaluator.spec_for(result.worst[0].index if result.worst else evaluator.first)
    return replace(result, bisected=diagnose(worst, folder / "worst", progress))
