"""From what the user typed to a running target. Light to import, so that the worker starts early."""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.targets import environments
from bisect_tool.targets.backends.base import Int8, Unfit
from bisect_tool.targets.cache import ProbeCache
from bisect_tool.targets.devices.address import ARM_CPUS, Address, parse_address
from bisect_tool.targets.early import EarlyConversion
from bisect_tool.targets.folders import scratch_folder
from bisect_tool.targets.packages import runtime_requirements
from bisect_tool.targets.registry import BACKENDS, TargetChoice, parse_target
from bisect_tool.targets.worker.pool import WorkerPool
from bisect_tool.targets.worker.process import LOG, Worker, WorkerProcess
from bisect_tool.targets.worker.serve import RUNS_ONLY
from bisect_tool.text import quoted

if TYPE_CHECKING:
    from bisect_tool.graph.slicing import Tensors
    from bisect_tool.targets.converter import Converter
    from bisect_tool.targets.devices.device import Device
    from bisect_tool.targets.quantise.calibration import Calibration


class Launch:
    """Starts the worker at once if nothing needs installing. `converter` does the rest."""

    def __init__(
        self,
        choice: TargetChoice,
        python: Path | None,
        scratch: Path,
        cleanup: ExitStack,
        address: Address | None = None,
    ) -> None:
        self.choice, self.python, self.scratch, self._cleanup = choice, python, scratch, cleanup
        self.address, self._all_there = address, bool(address and choice.backend.converts_on_device)
        self._is_remote = bool(address and not address.is_emulated)
        ready = python or (environments.is_installed(choice) and environments.python_of(choice))
        self._local = self._start(ready) if ready and not self._all_there else None
        self._pool: WorkerPool | None = None
        self._early: EarlyConversion | None = None

    @property
    def is_started(self) -> bool:
        return self._local is not None

    @cached_property
    def device(self) -> "Device | None":
        """Connects on first use."""
        if not (self.address and self._is_remote):
            return None
        from bisect_tool.targets.devices.device import Device

        device = Device(self.address, self.scratch / LOG)
        self._cleanup.callback(device.close)
        return device

    def converter(
        self,
        options: Mapping[str, str],
        precision: str,
        cache: bool = True,
        announce: Callable[[str], None] = lambda _: None,
        calibration: "Calibration | None" = None,
    ) -> "Converter":
        from bisect_tool.targets.converter import Converter

        backend = self.choice.backend
        if precision not in backend.precisions:
            offered = " or ".join(backend.precisions)
            raise UsageError(f"{backend.name} cannot compute in {precision}. Give --precision {offered}.")
        if backend.recipe:
            from bisect_tool.targets.recipes import checked_options

            options = checked_options(backend, options)
        probes = ProbeCache() if cache and backend.cached and not self._is_remote else None
        if probes:
            self._cleanup.callback(probes.trim)
        converter = Converter(backend, self.pool(announce), options, precision, probes, calibration, self._early)
        version = converter.version  # Also shows that the worker starts.
        if (self.python or self._all_there) and self.choice.asked_version not in (None, version):
            owner = "the device" if self._all_there else "--python"
            raise UsageError(f"--target asks for {self.choice}, but {owner} has {backend.package} {version}.")
        return converter

    def convert_early(self, model: Path, options: Mapping[str, str]) -> None:
        """A hint that this ONNX file is about to be converted as it is, in float32."""
        backend = self.choice.backend
        with suppress(OSError):
            is_readable = model.is_file() and 0 < model.stat().st_size < 2**31
            if is_readable and backend.converts_without_inputs and self.is_started and not self.address:
                self._early = EarlyConversion(backend, self.pool(lambda _: None), model, options)

    def pool(self, announce: Callable[[str], None]) -> WorkerPool:
        """Installs whatever its first worker needs."""
        self._pool = self._pool or self._pooled(self._finish_starting(announce))
        return self._pool

    def calibration(
        self,
        samples: "Iterable[Tensors]",
        options: Mapping[str, str],
        method: str | None = None,
        keep_float: Sequence[str] = (),
    ) -> "Calibration":
        """For int8. `keep_float` has the first outputs of the nodes to leave alone."""
        from bisect_tool.targets.quantise.calibration import Calibration

        backend = self.choice.backend
        if backend.int8 is Int8.NONE:
            raise UsageError(
                f"{backend.name} has no quantiser that can be installed. Quantise it yourself: --converted."
            )
        methods = backend.calibrations_for(options)
        if method and method not in methods:
            raise UsageError(
                f"--calibration {quoted(method)} is not available on {backend.name}. Expected {' or '.join(methods)}."
            )
        if keep_float and not backend.keeps_float(options, method):
            other = f" Add --option quantiser={backend.other_quantiser.name}." if backend.other_quantiser else ""
            raise UsageError(
                f"--keep-float is not available on {backend.name}: its quantiser takes the whole model.{other}"
            )
        if options.get("weight_bits", "8") not in ("7", "8"):
            raise UsageError(f"--option weight_bits is {quoted(options['weight_bits'])}. Expected 8 or 7.")
        return Calibration.of(samples, method or methods[0], self.scratch, keep_float)

    def beside(self, target: str) -> "Launch":
        """Another target, which ends with this one."""
        return self._cleanup.enter_context(launch(target))

    def worker(self, announce: Callable[[str], None]) -> WorkerProcess:
        """The one on this machine, installed if need be."""
        self._local = self._local or self._start(environments.install(self.choice, announce))
        return self._local

    def release(self) -> None:
        """End the worker and delete the converted models, to make room for the report on a full disk."""
        if self._pool:
            self._pool.close()
        if worker := self._pool.first if self._pool else self._local:
            worker.stop()
        for model in self.scratch.glob("*/model*"):
            model.unlink(missing_ok=True)

    def _pooled(self, first: Worker) -> WorkerPool:
        backend = self.choice.backend

        def spare(number: int) -> WorkerProcess:
            log = f"{LOG}.{number}"
            return WorkerProcess(first.python, backend.name, self.scratch, backend.source, backend.environment, log)

        pool = WorkerPool(
            first, spare if backend.side_by_side and not self.address else None, backend.converts_in_worker
        )
        self._cleanup.callback(pool.close)
        return pool

    def _finish_starting(self, announce: Callable[[str], None]) -> Worker:
        backend, device = self.choice.backend, self.device  # Its faults show before a long install.
        if not device:
            try:
                backend.preflight()
            except Unfit as fault:
                raise SetupError(str(fault)) from None
            return self._emulated(self.address, announce) if self.address else self.worker(announce)
        from bisect_tool.targets.devices.remote_worker import RemoteWorker

        if not self._all_there:
            self.worker(announce)
        python = self._local.python if self._local else Path(sys.executable)
        return RemoteWorker(backend, device, self._local, python, self.scratch / LOG)

    def _emulated(self, address: Address, announce: Callable[[str], None]) -> Worker:
        from bisect_tool.targets.devices.emulated_worker import EmulatedWorker
        from bisect_tool.targets.devices.emulator import emulated_python

        backend, local, cpu = self.choice.backend, self.worker(announce), address.host or next(iter(ARM_CPUS))
        if address.python == Address.python:
            python = emulated_python(cpu, runtime_requirements(backend, local.environment()), announce)
        else:
            python = _interpreter(Path(address.python).expanduser().absolute())
        variables = {**backend.environment, RUNS_ONLY: "1", "QEMU_CPU": cpu}
        emulated = WorkerProcess(python, backend.name, self.scratch, backend.source, variables)
        self._cleanup.callback(emulated.stop)
        return EmulatedWorker(local, emulated, cpu)

    def _start(self, python: Path) -> WorkerProcess:
        backend, source = self.choice.backend, self.choice.backend.source
        if backend.recipe:
            source = str(self.scratch / "recipe.json")
            Path(source).write_text(json.dumps(backend.recipe), encoding="utf-8")
        worker = WorkerProcess(python, backend.name, self.scratch, source, backend.environment)
        self._cleanup.callback(worker.stop)
        return worker


@contextmanager
def launch(target: str, python: Path | None = None, device: str | None = None) -> Iterator[Launch]:
    """On leaving, the worker is ended and its scratch files are gone."""
    choice = parse_target(target)
    address = None if device is None else parse_address(device)
    if address and address.is_emulated and not choice.backend.runtime:
        emulated = ", ".join(name for name, each in BACKENDS.items() if each.runtime)
        raise UsageError(f"--device arm has no runtime for {choice.backend.name}. It runs {emulated}.")
    interpreter = _interpreter(python) if python else None
    with ExitStack() as cleanup:
        yield Launch(choice, interpreter, cleanup.enter_context(scratch_folder()), cleanup, address)


def _interpreter(given: Path) -> Path:
    inside = (given / name for name in ("bin/python", "Scripts/python.exe", "python.exe"))
    found = next(filter(Path.is_file, inside), None) if given.is_dir() else shutil.which(given)
    if not found:
        raise UsageError(f"--python {quoted(str(given))} is neither a Python program nor an environment's folder.")
    return Path(found).absolute()  # Not resolved: a virtual environment's Python is a link out of it.
