"""`bisect`: the main job."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_tool.progress import Progress
from bisect_tool.runs.opening import check_free, open_run
from bisect_tool.spec import PathLike, RunSpec

if TYPE_CHECKING:
    import numpy as np

    from bisect_tool.search.result import Result
    from bisect_tool.targets.launch import Launch


def bisect(
    model: PathLike,
    target: str | None = None,
    *,
    inputs: "PathLike | Sequence[PathLike] | Mapping[str, np.ndarray] | None" = None,
    out: PathLike | None = None,
    precision: str | None = None,
    tolerance: float | None = None,
    metric: str | None = None,
    find_all: bool = False,
    strategy: str = "auto",
    options: Mapping[str, str] | None = None,
    python: PathLike | None = None,
    device: str | None = None,
    converted: PathLike | None = None,
    against: PathLike | None = None,
    dumps: PathLike | None = None,
    observed: PathLike | Sequence[PathLike] = (),
    calibration: str | None = None,
    calibrate_on: PathLike | None = None,
    keep_float: Sequence[str] = (),
    image: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    seed: int = 0,
    timeout: float | None = None,
    probe_timeout: float | None = None,
    memory: int | None = None,
    cache: bool = True,
    progress: Progress | None = None,
    feed: Mapping[str, str] | None = None,
    steps: int | None = None,
) -> "Result":
    """Compare `model` on `target` with the reference, find why they differ, and write a run folder.

    The arguments are the command's options. `image` has `fit`, `mean`, `scale` and `bgr`, and `memory` is in bytes.
    Raises `UsageError` for a bad argument or file. Whatever else goes wrong is in the result. On Ctrl-C the report is
    written, and the interrupt goes on.
    """
    keywords = {key: value for key, value in locals().items() if key not in ("out", "progress")}
    return diagnose(RunSpec.of(**keywords), out, progress)


def diagnose(
    spec: RunSpec,
    out: PathLike | None = None,
    progress: Progress | None = None,
    launched: "Launch | None" = None,
    is_beyond_cures: bool = False,
) -> "Result":
    """`bisect`, for a caller that has a spec. If the cures have been tried already, its reports do not advise them."""
    if out is not None:
        check_free(Path(out))  # Before a model is read or exported, which can take minutes.
    with open_run(spec, progress, launched, converts_as_it_is=not launched) as run:
        from bisect_tool.api.main_job import MainJob

        return MainJob(run, out, progress or Progress(), is_beyond_cures).execute()
