"""The worker as seen from outside: start it, ask it, and end it when it hangs."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

import psutil

from bisect_tool.errors import SetupError
from bisect_tool.reference.interrupt import POLL_SECONDS, check_limits, holding
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.worker.memory import MemoryCap
from bisect_tool.text import printable

Json = dict[str, Any]
WORKER = Path(__file__).with_name("serve.py")
BACKENDS_FOLDER = WORKER.parents[1] / "backends"
LOG = "target.log"
START_SECONDS = 300
# Nobody's bug: the user or the system ended the process.
OUTSIDE_DEATHS = {-signal.SIGTERM, -signal.SIGINT, -getattr(signal, "SIGKILL", 9)}
OVER_THE_CAP = 137  # Stands for the exit code of a process that we ended for its memory.
# For Popen, so that Ctrl-C is ours to handle.
OWN_GROUP: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
QUIET = {
    "ORT_DISABLE_TELEMETRY": "1",
    "TQDM_DISABLE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "NO_COLOR": "1",
}


class Worker(Protocol):
    """Whatever converts and runs on request: a local process, or one on a device."""

    python: Path
    scratch: Path
    log: Path

    def environment(self) -> Json: ...

    def wait_until_ready(self) -> None: ...

    def ask(self, request: Json, timeout: float) -> Json: ...

    def stop(self) -> None: ...

    def run_script(
        self, script: Path, seconds: float, arguments: Sequence[str] = (), progress: Callable[[], int] = int
    ) -> tuple[int | None, str]:
        """A stand-alone script's exit code, or None if it hung, and what it printed.

        `arguments` are files in the scratch folder, which it reads or writes.
        """


def lacks_a_package(answer: Json) -> bool:
    return answer.get("refused", "").startswith(("ModuleNotFoundError", "ImportError"))


def ask_beside_converter(
    ask: Callable[[Json, float], Json], local: Worker | None, request: Json, timeout: float
) -> Json:
    """Of a worker that has only the runtime. A run that converts too, as for a layout, does that in `local` first."""
    if lacks_a_package(answer := ask(request, timeout)) and local:
        conversions = local.ask(request, timeout).get("conversions", 0)
        return {**ask(request, timeout), "conversions": conversions}
    return answer


class WorkerProcess:
    """Started at once, so that its imports overlap with ours, and again whenever it has died."""

    def __init__(
        self,
        python: Path,
        name: str,
        scratch: Path,
        source: str | None = None,
        variables: Mapping[str, str] = QUIET,
        log: str = LOG,
    ) -> None:
        """`source` is the file of a target that is not built in."""
        self.python, self.name, self.scratch, self._source = python, name, scratch, source
        self.log, self._own_variables = scratch / log, variables
        self._process: subprocess.Popen[str] | None = None
        self._environment: Json | None = None
        self._ready = self._killed_at_start = False
        self._starting = threading.Lock()
        self._kept: tuple[str, int | None] = "", None
        """The name of the load that it keeps, and the process that has it."""
        self._start()

    def environment(self) -> Json:
        """Its Python's version and its packages'. Known before the slow imports are done."""
        while self._environment is None:
            with holding(self._starting):
                if self._environment is None:
                    self._await_start()
        return self._environment

    def wait_until_ready(self) -> None:
        if self._process and self._ready and self._process.poll() is not None:
            self.stop()
        while not (self._process and self._ready):
            with holding(self._starting):
                if not (self._process and self._ready):
                    self._await_start()

    def ask(self, request: Json, timeout: float) -> Json:
        """The worker's answer, or `died` with its exit code, or `hung`."""
        cap = MemoryCap(Path(request["folder"]).iterdir(), None if self._goes_on(request) else self._kept[1])
        self.wait_until_ready()
        assert self._process and self._process.stdin
        with suppress(OSError):  # Its death shows as the end of its answers.
            self._process.stdin.write(json.dumps(request) + "\n")
            self._process.stdin.flush()
        try:
            answer = self._receive(timeout, cap)
        except BaseException:
            self.stop()  # Its answer would be taken for the next request's.
            raise
        if "kept" in answer:
            self._kept = request["load"], answer.pop("kept")
        if self._process is None:
            self._start()  # Now, so that it loads while we think, and is there to clean up if we are killed.
        return answer

    def _goes_on(self, request: Json) -> bool:
        return request.get("goes_on", False) and request["load"] == self._kept[0]

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        _kill_with_children(process)
        process.wait()
        with suppress(OSError):
            assert process.stdin
            process.stdin.close()

    def run_script(
        self, script: Path, seconds: float, arguments: Sequence[str] = (), progress: Callable[[], int] = int
    ) -> tuple[int | None, str]:
        """It runs in the scratch folder. The `seconds` start again whenever its `progress` grows."""
        with subprocess.Popen(
            [self.python, script.absolute(), *arguments],
            cwd=self.scratch,
            env=self._variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            **OWN_GROUP,
        ) as process:
            cap, deadline, done = MemoryCap(script.parent.iterdir()), time.monotonic() + seconds, 0
            try:
                while (said := _output_of(process)) is None:
                    if (now := progress()) > done:
                        deadline, done = time.monotonic() + seconds, now
                    check_limits()
                    if (is_late := time.monotonic() > deadline) or cap.is_exceeded_by(process.pid):
                        _kill_with_children(process)
                        said = _output_of(process) or ""
                        return (None, said) if is_late else (OVER_THE_CAP, f"{said}\n{cap.excess_text}".lstrip())
            finally:
                _kill_with_children(process)
        with self.log.open("a", encoding="utf-8") as log:
            log.write(f"--- {script.name}\n{said}")
        return process.returncode, said

    def _variables(self) -> dict[str, str]:
        """An environment's programs come first, as if it were activated. Ours would only hide the user's."""
        first = [] if self.python == Path(sys.executable) else [str(self.python.parent)]
        path = os.pathsep.join([*first, *map(os.path.abspath, os.get_exec_path())])
        places = {"TMPDIR": str(self.scratch), "PATH": path, "BISECT_MODEL_CACHE": str(cache_home())}
        return {**os.environ, **QUIET, **self._own_variables, **places}

    def _start(self) -> None:
        self._answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._ready = False
        self.scratch.mkdir(exist_ok=True)
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    [self.python, WORKER, self._source or self.name, self.scratch],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    cwd=self.scratch,
                    env=self._variables(),
                    encoding="utf-8",
                    errors="replace",
                    **OWN_GROUP,
                )
        except OSError as error:
            raise SetupError(f"The {self.name} worker cannot start with {self.python}: {error.strerror}.") from None
        threading.Thread(target=_forward, args=(self._process.stdout, self._answers), daemon=True).start()

    def _await_start(self) -> None:
        """Take one of the two messages that a starting worker sends."""
        if self._process is None:
            self._start()
        message = self._receive(START_SECONDS)
        if message.get("died") in OUTSIDE_DEATHS and not self._killed_at_start:
            self._killed_at_start = True
            self._start()
            return
        if message.keys() & {"broken", "died", "hung"}:
            self.stop()
            said = message.get("broken") or self.log.read_text(encoding="utf-8", errors="replace")[-400:].strip()
            raise SetupError(
                f"The {self.name} worker cannot start with {self.python}: {printable(said or 'it ended', 400)}\n"
                f"For an environment of ours, run: bisect-model targets remove {self.name}. "
                "For your own, install the target's packages there: `bisect-model targets` lists them."
            )
        self._ready = "ready" in message
        self._environment = self._environment or message

    def _receive(self, timeout: float, cap: MemoryCap | None = None) -> Json:
        assert self._process
        deadline = time.monotonic() + timeout
        while True:
            with suppress(queue.Empty):
                line = self._answers.get(timeout=min(max(deadline - time.monotonic(), 0), POLL_SECONDS))
                break
            if cap and cap.is_exceeded_by(self._process.pid):
                self.stop()
                return {"died": OVER_THE_CAP, "why": cap.excess_text}
            if time.monotonic() >= deadline:
                self.stop()
                return {"hung": timeout}
            check_limits()
        if line is None:
            code = self._process.wait()
            self.stop()
            return {"died": code}
        return json.loads(line)


def _output_of(process: "subprocess.Popen[str]") -> str | None:
    """None while it still runs."""
    with suppress(subprocess.TimeoutExpired):
        return process.communicate(timeout=POLL_SECONDS)[0]
    return None


def _kill_with_children(process: "subprocess.Popen[str]") -> None:
    with suppress(OSError, psutil.Error):
        if sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:  # There, an environment's python.exe only launches the real one.
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    with suppress(OSError):
        process.kill()


def _forward(lines: IO[str], answers: "queue.SimpleQueue[str | None]") -> None:
    with lines:
        for line in lines:
            if line.startswith('{"'):  # A user's Python may greet us before the worker takes over the stream.
                answers.put(line)
    answers.put(None)
