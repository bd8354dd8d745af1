"""From what the user typed to a running target. Light to import, so that the worker starts early."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_tool.errors import UsageError
from bisect_tool.targets import environments
from bisect_tool.targets.backends.base import Int8
from bisect_tool.targets.cache import ProbeCache
from bisect_tool.targets.folders import scratch_folder
from bisect_tool.targets.process import WorkerProcess
from bisect_tool.targets.registry import TargetChoice, parse_target
from bisect_tool.text import quoted

if TYPE_CHECKING:
    from bisect_tool.graph.slicing import Tensors
    from bisect_tool.targets.calibration import Calibration
    from bisect_tool.targets.converter import Converter


class Launch:
    """Starts the worker at once if nothing needs installing. `converter` does the rest."""

    def __init__(self, choice: TargetChoice, python: Path | None, scratch: Path, cleanup: ExitStack) -> None:
        self.choice, self.python, self.scratch, self._cleanup = choice, python, scratch, cleanup
        ready = python or (environments.is_installed(choice) and environments.python_of(choice))
        self._worker = self._start(ready) if ready else None

    @property
    def is_started(self) -> bool:
        return self._worker is not None

    def converter(
        self,
        options: Mapping[str, str],
        precision: str,
        cache: bool = True,
        announce: Callable[[str], None] = lambda _: None,
        calibration: "Calibration | None" = None,
    ) -> "Converter":
        from bisect_tool.targets.converter import Converter

        probes = ProbeCache() if cache else None
        if probes:
            self._cleanup.callback(probes.trim)
        self._worker = self._worker or self._start(environments.install(self.choice, announce))
        converter = Converter(self.choice.backend, self._worker, options, precision, probes, calibration)
        version = converter.version  # Also shows that the worker starts.
        if self.python and self.choice.asked_version not in (None, version):
            raise UsageError(
                f"--target asks for {self.choice}, but --python has {self.choice.backend.package} {version}."
            )
        return converter

    def calibration(
        self, samples: "Iterable[Tensors]", method: str | None = None, keep_float: Sequence[str] = ()
    ) -> "Calibration":
        """For int8. `keep_float` has the first outputs of the nodes to leave alone."""
        from bisect_tool.targets.calibration import Calibration

        backend = self.choice.backend
        if backend.int8 is Int8.NONE:
            raise UsageError(
                f"{backend.name} has no quantiser that can be installed. Quantise it yourself: --converted."
            )
        if method and method not in backend.calibrations:
            raise UsageError(
                f"--calibration {quoted(method)} is not available on {backend.name}. "
                f"Expected {' or '.join(backend.calibrations)}."
            )
        if keep_float and backend.int8 is Int8.OWN:
            raise UsageError(f"--keep-float is not available on {backend.name}: its quantiser takes the whole model.")
        return Calibration.of(samples, method or backend.calibrations[0], self.scratch, keep_float)

    def release(self) -> None:
        """End the worker and delete the converted models, to make room for the report on a full disk."""
        if self._worker:
            self._worker.stop()
        for model in self.scratch.glob("*/model*"):
            model.unlink(missing_ok=True)

    def _start(self, python: Path) -> WorkerProcess:
        worker = WorkerProcess(python, self.choice.backend.name, self.scratch)
        self._cleanup.callback(worker.stop)
        return worker


@contextmanager
def launch(target: str, python: Path | None = None, device: str | None = None) -> Iterator[Launch]:
    """On leaving, the worker is ended and its scratch files are gone."""
    choice = parse_target(target)
    interpreter = _interpreter(python) if python else None
    with ExitStack() as cleanup:
        yield Launch(choice, interpreter, cleanup.enter_context(scratch_folder()), cleanup)


def _interpreter(given: Path) -> Path:
    inside = (given / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    found = next(filter(Path.is_file, inside), None) if given.is_dir() else shutil.which(given)
    if not found:
        raise UsageError(f"--python {quoted(str(given))} is neither a Python program nor an environment's folder.")
    return Path(found).absolute()  # Not resolved: a virtual environment's Python is a link out of it.
