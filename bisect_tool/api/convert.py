"""`convert`: cure a model, convert it, and deliver files that are shown to be right.

Light to import, so that the target's worker starts early.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_tool.errors import UsageError
from bisect_tool.progress import Progress
from bisect_tool.runs.opening import check_free, open_run
from bisect_tool.spec import PathLike, RunSpec
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.thresholds import MOST_CAPACITY

if TYPE_CHECKING:
    from bisect_tool.convert.result import Conversion


def convert(
    model: PathLike,
    target: str,
    *,
    out: PathLike | None = None,
    keep_dynamic: bool = False,
    cut_tail: bool = False,
    capacity: int | None = None,
    allow_tie: bool = True,
    progress: Progress | None = None,
    **settings: Any,
) -> "Conversion":
    """Write `out/ship`, with converted files that give the outputs of `model` on `target`, and a script that runs them.

    The arguments are the command's options, and `settings` are keywords of `bisect`, such as `inputs` and `timeout`,
    or `data`, `labels` and `max_drop`.
    An earned tie always ships, whatever `allow_tie` is.
    If nothing is shipped, the result's `ship` is None and `obstacle` says why. Raises `UsageError` for a bad argument.
    """
    spec = RunSpec.of(model=model, target=target, **settings)
    spec = replace(spec, precision=spec.precision or "fp32")
    _check(spec)
    if capacity is not None and not 0 < capacity <= MOST_CAPACITY:
        raise UsageError(f"--capacity is {capacity:,}. Expected 1 to {MOST_CAPACITY:,}.")
    if out is not None:
        check_free(Path(out))
    with open_run(spec, progress) as run:
        from bisect_tool.api.convert_job import converted

        return converted(run, None if out is None else Path(out), keep_dynamic, cut_tail, capacity)


def _check(spec: RunSpec) -> None:
    if spec.given or spec.observed:
        raise UsageError("convert makes files of its own. To judge yours, give them to the main command.")
    if (name := parse_target(spec.target or "").backend.name) not in (
        shipped := [n for n in BACKENDS if BACKENDS[n].ship]
    ):
        raise UsageError(
            f"convert cannot pack files for {name}. Expected {', '.join(shipped)}. "
            "`bisect-model fix` writes a cured ONNX model for any target."
        )
    if (name, spec.precision) == ("onnxruntime", "fp16"):
        raise UsageError("onnxruntime only simulates fp16, so there is no file to ship. Give --precision fp32 or int8.")
