"""The main job, as one function."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bisect_tool.api.request import PathLike, Progress, Request
from bisect_tool.errors import UsageError
from bisect_tool.targets.launch import launch
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.text import quoted

if TYPE_CHECKING:
    import numpy as np

    from bisect_tool.search.result import Result

__all__ = ["Progress", "bisect"]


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
) -> "Result":
    """Compare `model` on `target` with the reference, find why they differ, and write a run folder.

    The arguments are the command's options. `image` has `fit`, `mean`, `scale` and `bgr`, and `memory` is in bytes.
    Raises `UsageError` for a bad argument or file. Whatever else goes wrong is in the result. On Ctrl-C the report is
    written, and the interrupt goes on.
    """
    settings = {key: str(value) for key, value in (options or {}).items()}
    request = Request(
        model=Path(model),
        inputs=[inputs] if isinstance(inputs, str | os.PathLike) else inputs,
        out=_path(out),
        precision=precision and precision.lower(),
        tolerance=tolerance,
        metric=metric and metric.lower(),
        find_all=find_all,
        strategy=strategy.lower(),
        # With no target, the other model runs as the first does.
        options={"level": "none", **settings} if against and not target else settings,
        device=device,
        converted=_path(converted),
        against=_path(against),
        dumps=_path(dumps),
        observed=[observed] if isinstance(observed, str | os.PathLike) else observed,
        calibration=calibration and calibration.lower(),
        calibrate_on=_path(calibrate_on),
        keep_float=keep_float,
        image=image or {},
        shapes=shapes or {},
        ranges=ranges or {},
        seed=seed,
        timeout=timeout,
        probe_timeout=probe_timeout,
        memory=memory,
        cache=cache,
        progress=progress or Progress(),
        started=time.monotonic(),
    )
    with launch(_target_for(request, target), _path(python), device) as launched:
        from bisect_tool.api.run import Run  # Loads onnx and onnxruntime while the worker loads the converter.

        return Run(request, launched).execute()


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else Path(given)


def _target_for(request: Request, target: str | None) -> str:
    if request.dumps and target:
        raise UsageError("--dumps runs nothing, so it takes no --target.")
    if file := request.converted:
        backends = [parse_target(target).backend] if target else BACKENDS.values()
        makers = {suffix: each.name for each in backends if each.artifact for suffix in each.artifact.suffixes}
        if not file.is_file() or file.suffix.lower() not in makers:
            problem = f"is no file of {target or 'a known target'}" if file.is_file() else "does not exist"
            expected = f"Expected one that ends in {', '.join(makers)}." if makers else "That target takes none."
            raise UsageError(f"--converted {quoted(str(file))} {problem}. {expected} For ONNX, use --against.")
        return target or makers[file.suffix.lower()]
    if not (target or request.given):
        raise UsageError(f"Name a --target ({', '.join(BACKENDS)}), or a file to judge with --converted.")
    return target or "onnxruntime"
