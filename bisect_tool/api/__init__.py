"""The main job, as one function."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_tool.api.request import Progress, Request
from bisect_tool.targets.launch import launch

if TYPE_CHECKING:
    import numpy as np

    from bisect_tool.search.result import Result

__all__ = ["Progress", "bisect"]

PathLike = str | os.PathLike[str]


def bisect(
    model: PathLike,
    target: str,
    *,
    inputs: "PathLike | Mapping[str, np.ndarray] | None" = None,
    out: PathLike | None = None,
    precision: str = "fp32",
    tolerance: float | None = None,
    find_all: bool = False,
    strategy: str = "auto",
    options: Mapping[str, str] | None = None,
    python: PathLike | None = None,
    device: str | None = None,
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

    The arguments are the command's options, and `memory` is in bytes. Raises `UsageError` for a bad argument or
    file. Whatever else goes wrong is in the result. On Ctrl-C the report is written, and the interrupt goes on.
    """
    request = Request(
        model=Path(model),
        inputs=inputs if inputs is None or isinstance(inputs, Mapping) else Path(inputs),
        out=None if out is None else Path(out),
        precision=precision.lower(),
        tolerance=tolerance,
        find_all=find_all,
        strategy=strategy.lower(),
        options={key: str(value) for key, value in (options or {}).items()},
        device=device,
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
    with launch(target, None if python is None else Path(python), device) as launched:
        from bisect_tool.api.run import Run  # Loads onnx and onnxruntime while the worker loads the converter.

        return Run(request, launched).execute()
