"""The one place where a run spec is opened. Light to import, so that the target's worker starts early."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from bisect_tool.errors import UsageError
from bisect_tool.progress import Progress
from bisect_tool.spec import RunSpec
from bisect_tool.targets.launch import Launch, launch
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.text import quoted

if TYPE_CHECKING:
    from bisect_tool.runs.open_run import OpenRun


@contextmanager
def open_run(
    spec: RunSpec, progress: Progress | None = None, launched: Launch | None = None, converts_as_it_is: bool = False
) -> Iterator["OpenRun"]:
    """Read the model and the inputs, and start the target. A caller with many runs passes one `launch_for` to all."""
    started = monotonic()
    with nullcontext(launched) if launched else launch_for(spec) as running:
        is_plain = spec.precision in (None, "fp32") and not (spec.given or spec.probe_timeout)
        if converts_as_it_is and is_plain and spec.model.suffix.lower() == ".onnx":
            running.convert_early(spec.model, spec.options)
        from bisect_tool.runs.open_run import OpenRun  # Loads onnx and onnxruntime while the worker loads its own.

        yield OpenRun(spec, running, progress or Progress(), started)


def check_free(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        problem = "already holds files" if out.is_dir() else "is a file"
        raise UsageError(f"--out {quoted(str(out))} {problem}. Expected a new or empty folder.")


def launch_for(spec: RunSpec) -> AbstractContextManager[Launch]:
    return launch(target_name(spec), spec.python, spec.device)


def target_name(spec: RunSpec) -> str:
    """A converted file names its own target, and a twin model runs in onnxruntime."""
    target = spec.target
    if file := spec.converted:
        backends = [parse_target(target).backend] if target else BACKENDS.values()
        makers = {suffix: each.name for each in backends if each.artifact for suffix in each.artifact.suffixes}
        if not file.is_file() or file.suffix.lower() not in makers:
            problem = f"is no file of {target or 'a known target'}" if file.is_file() else "does not exist"
            expected = f"Expected one that ends in {', '.join(makers)}." if makers else "That target takes none."
            raise UsageError(f"--converted {quoted(str(file))} {problem}. {expected} For ONNX, use --against.")
        return target or makers[file.suffix.lower()]
    if not (target or spec.given):
        raise UsageError(f"Name a --target ({', '.join(BACKENDS)}), or a file to judge with --converted.")
    return target or "onnxruntime"
