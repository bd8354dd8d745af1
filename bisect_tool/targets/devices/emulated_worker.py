"""A worker that converts on this machine's own processor, and runs the result on an emulated one."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bisect_tool.targets.worker.process import Json, WorkerProcess, ask_beside_converter
from bisect_tool.thresholds import SLOWEST_EMULATION


class EmulatedWorker:
    """Both workers see the same files. A request that is `on_host` stays with the local one."""

    def __init__(self, local: WorkerProcess, emulated: WorkerProcess, cpu: str) -> None:
        self.local, self._emulated, self._cpu = local, emulated, cpu
        self.python, self.scratch, self.log = local.python, local.scratch, local.log
        self._least_seconds = 0.0

    def environment(self) -> Json:
        return {**self.local.environment(), "device": {**self._emulated.environment(), "emulated": self._cpu}}

    def wait_until_ready(self) -> None:
        self.local.wait_until_ready()

    def stop(self) -> None:
        self.local.stop()
        self._emulated.stop()

    def ask(self, request: Json, timeout: float) -> Json:
        if request["stage"] == "convert" or request.get("on_host"):
            return self.local.ask(request, timeout)
        return ask_beside_converter(self._ask_emulated, self.local, request, timeout)

    def _ask_emulated(self, request: Json, timeout: float) -> Json:
        """A run has hung only if it also took far longer than this machine's own processor needs."""
        answer = self._emulated.ask(request, timeout := max(timeout, self._least_seconds))
        if "hung" in answer:
            began = time.monotonic()
            is_right_here = "hung" not in self.local.ask(request, timeout)
            if is_right_here and (needed := SLOWEST_EMULATION * (time.monotonic() - began)) > timeout:
                self._least_seconds = needed
                return self._emulated.ask(request, needed)
        return answer

    def run_script(
        self, script: Path, seconds: float, arguments: Sequence[str] = (), progress: Callable[[], int] = int
    ) -> tuple[int | None, str]:
        return self._emulated.run_script(script, max(seconds, self._least_seconds) * 2, arguments, progress)
