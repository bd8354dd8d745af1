"""Converts and runs models for one target, in that target's environment: `python serve.py TARGET SCRATCH`.

Requests come as JSON lines on standard input, and answers leave on the original standard output. Whatever the
converter prints goes to standard error. Only the standard library, numpy and the target's packages are imported.
TARGET is a name, a plug-in's .py file or a recipe as .json. On a device, one request's file stands for SCRATCH.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import math
import os
import platform
import shutil
import signal
import sys
import threading
import time
import traceback
import types
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, BinaryIO

Json = dict[str, Any]
HERE = Path(__file__).resolve().parent
PACKAGE = "bisect_backends"
MAPPED_BYTES = 2**20
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # In <malloc.h>.
LARGEST_KEPT = 2**28  # Bytes. Larger blocks go back to the system at once, where another process may need them.
ANSWER = "answer.json"
RUNS_ONLY = "BISECT_MODEL_RUNS_ONLY"  # Set where the runtime is installed without its converter.
INNERMOST_FRAMES = 3  # Further out, a converter's functions are the same for every operator.


def main() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != HERE]
    if Path(sys.argv[2]).is_file():
        serve_once(json.loads(Path(sys.argv[2]).read_text(encoding="utf-8")))
    channel = os.fdopen(os.dup(1), "w", encoding="utf-8", buffering=1)
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    scratch = Path(sys.argv[2])
    threading.Thread(target=leave_when_orphaned, args=(parent_check(requests), scratch), daemon=True).start()

    def send(message: Json) -> None:
        flush_output()
        try:
            channel.write(json.dumps(message) + "\n")
        except BrokenPipeError:
            leave(scratch)

    try:
        backend = find_backend(sys.argv[1])
        send(describe_environment())
        with suppress(*[ImportError] * (RUNS_ONLY in os.environ)):
            backend.load()
    except Exception as error:
        traceback.print_exc()
        send({"broken": words_of(error)})
        return
    send({"ready": True})
    children = Children(backend)
    for line in requests:
        request = json.loads(line)
        os.lseek(2, 0, os.SEEK_END)  # On Windows, the log is not handed down in append mode.
        in_worker = request["stage"] == "convert" and backend.converts_in_worker
        # Windows has no fork, and the libraries of macOS do not survive one.
        can_fork = sys.platform == "linux" and not os.environ.get("BISECT_MODEL_NO_FORK")
        send(children.serve(request) if can_fork and not in_worker else serve(backend, request))
    leave(scratch)


def find_backend(target: str) -> Any:
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [str(HERE.parent / "backends")]
    if target.endswith(".json"):
        recipe = json.loads(Path(target).read_text(encoding="utf-8"))
        return importlib.import_module(f"{PACKAGE}.recipe").backend_of(recipe)
    if target.endswith(".py"):  # It imports `base` by a public name, though we may not be installed here.
        base = importlib.import_module(f"{PACKAGE}.base")
        sys.modules["bisect_tool.plugin"] = sys.modules["bisect_tool.targets.backends.base"] = base
        if not importlib.util.find_spec("bisect_tool"):
            sys.modules["bisect_tool"] = types.SimpleNamespace(plugin=base)  # type: ignore[assignment]
        spec: Any = importlib.util.spec_from_file_location("bisect_plugin", target)
        plugin = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        return plugin.BACKEND
    return importlib.import_module(f"{PACKAGE}.{target}").BACKEND


def serve_once(request: Json) -> None:
    began = time.perf_counter()
    try:
        backend = find_backend(sys.argv[1])
        backend.preflight()
        with suppress(ImportError):  # The runtime will do. If that is missing too, the first run says so.
            backend.load()
    except Exception as error:
        answer: Json = {"unfit": words_of(error)}
    else:
        described = {**describe_environment(), "seconds": 2 * (time.perf_counter() - began)}
        answer = described if request["stage"] == "describe" else serve(backend, request)
    Path(ANSWER).write_text(json.dumps(answer), encoding="utf-8")
    flush_output()
    os._exit(0)  # Some runtimes crash as they are unloaded.


def describe_environment() -> Json:
    # A distribution's folder is named after it and its version, and is far quicker to read than its metadata.
    folders = (found.stem for entry in sys.path for found in Path(entry).glob("*.dist-info"))
    packages = dict(reversed([name.lower().partition("-")[::2] for name in folders]))
    float16 = sys.modules[f"{PACKAGE}.base"].has_float16()
    return {
        "python": platform.python_version(),
        "packages": packages,
        "machine": platform.machine(),
        "float16": float16,
    }


def parent_check(requests: IO[str]) -> Callable[[], bool]:
    """A function that tells whether whoever asks is still there."""
    if sys.platform != "win32":
        parent = os.getppid()
        return lambda: os.getppid() == parent
    import _winapi
    import msvcrt

    def is_open() -> bool:  # On Windows an orphan keeps its parent's id.
        with suppress(OSError):
            return bool(_winapi.PeekNamedPipe(msvcrt.get_osfhandle(requests.fileno())))
        return False

    return is_open


def leave_when_orphaned(has_parent: Callable[[], bool], scratch: Path) -> None:
    while has_parent():
        time.sleep(0.2)
    leave(scratch)


def leave(scratch: Path) -> None:
    """Whoever asked is gone, without having ended us."""
    shutil.rmtree(scratch, ignore_errors=True)
    if os.name == "posix" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def reuse_freed_memory() -> None:
    """glibc asks the system for fresh pages for each large block, and the first touch of those is slow."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, LARGEST_KEPT)
        mallopt(M_TRIM_THRESHOLD, 2 * LARGEST_KEPT)
        mallopt(M_ARENA_MAX, 1)  # A thread's own arena holds no block over 64 MB.


@dataclass
class Loaded:
    """A converted model in its runtime."""

    task: Any
    runner: Any = None


class Child:
    """A fork of the worker. Its later requests are for the model that it loaded for the first."""

    def __init__(self, backend: Any, request: Json) -> None:
        (their_requests, requests), (answers, their_answers) = os.pipe(), os.pipe()
        self.load, self.pid = request.get("load"), os.fork()
        for unused in (their_requests, their_answers) if self.pid else (requests, answers):
            os.close(unused)
        if not self.pid:
            try:
                self._serve(backend, request, os.fdopen(their_requests, "rb"), os.fdopen(their_answers, "wb"))
            finally:
                os._exit(0)
        self.requests, self.answers = os.fdopen(requests, "wb"), os.fdopen(answers, "rb")

    @staticmethod
    def _serve(backend: Any, request: Json, requests: BinaryIO, answers: BinaryIO) -> None:
        with suppress(OSError):  # If a garbage shape takes all memory, the system should end this and no other.
            Path("/proc/self/oom_score_adj").write_text("1000")
        loaded = Loaded(task_of(sys.modules[f"{PACKAGE}.base"], request))
        if request["stage"] == "convert" and loaded.task.is_large:
            reuse_freed_memory()
        while request:
            answer = serve(backend, request, loaded)
            flush_output()
            write_line(answers, answer)
            request = read_line(requests)

    def end(self) -> None:
        """Nobody waits while its memory is freed."""
        os.kill(self.pid, signal.SIGKILL)
        self.answers.close()
        with suppress(BrokenPipeError):
            self.requests.close()


class Children:
    """A faulty kernel can corrupt memory without dying. In a forked child it cannot spoil later probes.

    The child of a run that names its `load` stays, for a request with the same name that `goes_on` with it.
    """

    def __init__(self, backend: Any) -> None:
        self._backend, self._ended = backend, list[int]()
        self._kept: Child | None = None

    def serve(self, request: Json) -> Json:
        self._ended = [pid for pid in self._ended if not os.waitpid(pid, os.WNOHANG)[0]]
        if (kept := self._kept) and request.get("load"):
            if request["load"] == kept.load and request["goes_on"]:
                with suppress(BrokenPipeError):
                    write_line(kept.requests, request)
                    if "places" in (answer := read_line(kept.answers)):
                        return {**answer, "kept": kept.pid}
            self._kept = None  # A failure counts only on a fresh load.
            self._end(kept)
        child = Child(self._backend, request)
        answer = read_line(child.answers)
        if child.load and "places" in answer:
            self._kept = child
            return {**answer, "kept": child.pid}
        if not answer:
            with child.requests, child.answers:
                return {"died": os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])}
        self._end(child)
        return answer

    def _end(self, child: Child) -> None:
        child.end()
        self._ended.append(child.pid)


def write_line(pipe: BinaryIO, message: Json) -> None:
    pipe.write(json.dumps(message).encode() + b"\n")
    pipe.flush()


def read_line(pipe: BinaryIO) -> Json:
    """Empty if the writer has gone."""
    line = pipe.readline()
    return json.loads(line) if line.endswith(b"\n") else {}


def task_of(base: Any, request: Json) -> Any:
    outputs, inner = (
        [base.TensorSpec(**{**spec, "shape": tuple(spec["shape"])}) for spec in request[key]]
        for key in ("outputs", "inner")
    )
    return base.Task(
        Path(request["folder"]).absolute(),
        read_sample(request, request["inputs"][0]),
        outputs,
        inner,
        calibration=[read_all(files) for files in request.get("calibration", ())],
        traced=[read_all(files) for files in request.get("traced", ())],
        **request["settings"],
    )


def serve(backend: Any, request: Json, loaded: Loaded | None = None) -> Json:
    base = sys.modules[f"{PACKAGE}.base"]
    loaded = loaded or Loaded(task_of(base, request))
    task = loaded.task
    task.extra_conversions = 0
    answer: Json = {}
    home = Path.cwd()
    os.chdir(task.folder)
    try:
        if request["stage"] == "convert":
            backend.convert(task)
        elif request["stage"] == "ship":
            answer["shipping"] = vars(backend.ship(task))
        else:
            answer = run(backend.start, loaded, request)
    except base.Died as death:
        answer["died"] = -death.args[0]
    except base.Unfit as fault:
        answer["unfit"] = str(fault)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        answer |= {"refused": words_of(error), "suspects": task.suspects}
        answer["raised_in"] = [frame.name for frame in traceback.extract_tb(error.__traceback__, -INNERMOST_FRAMES)]
    finally:
        os.chdir(home)
    placement = {"fallback": task.fallback, "computed_in": task.computed_in}
    return {**answer, "notes": task.notes, "conversions": task.extra_conversions, **placement}


def run(start: Callable[[Any], Any], loaded: Loaded, request: Json) -> Json:
    task, is_warm = loaded.task, loaded.runner is not None
    for _ in range(request["warmups"]):
        exhaust(start(task)(task.inputs))
    began = time.perf_counter()
    runner = loaded.runner = loaded.runner or start(task)
    seconds = [time.perf_counter() - began]
    samples = (read_sample(request, places) for places in request["inputs"])
    timed = next(samples) if request.get("timed_runs") else None
    for _ in range(request.get("timed_runs", 0)):
        began = time.perf_counter()
        exhaust(runner(timed))
        seconds.append(time.perf_counter() - began)
        if (is_warm or len(seconds) > 2) and sum(seconds[1:]) > (request.get("timed_seconds") or math.inf):
            break
    if seconds[1:]:
        return {"places": [{}], "seconds": seconds}
    specs = {spec.name: spec for spec in (*task.inner, *task.outputs)}
    with Path(request["results"]).open("wb") as file:
        return {"places": [write(runner(inputs), specs, file) for inputs in samples], "seconds": seconds}


def exhaust(readings: Iterable[Any]) -> None:
    deque(readings, maxlen=0)


def write(readings: Iterable[Any], specs: Json, file: BinaryIO) -> dict[str, list[Any]]:
    """Write the tensors one after another, and return where each lies."""
    import numpy as np

    places: dict[str, list[Any]] = {}
    for name, reading in readings:
        places.setdefault(name, []).append(append(file, conformed(np.asarray(reading), specs[name])))
    return places


def append(file: BinaryIO, value: Any) -> tuple[int, str, tuple[int, ...]]:
    """The tensor's place in the file: its offset, type and shape."""
    if value.dtype.hasobject:
        raise ValueError("A tensor holds something other than numbers.")
    file.write(bytes(-file.tell() % 64))
    file.write(value.ravel().view("u1"))
    return file.tell() - value.nbytes, value.dtype.str, value.shape


def read_sample(request: Json, places: Json) -> Json:
    import numpy as np

    sample = {name: np.empty(shape, dtype) for name, (_, dtype, shape) in places.items()}
    with Path(request["folder"], request["feeds"]).open("rb") as file:
        for name, (offset, _, _) in places.items():
            file.seek(offset)
            file.readinto(sample[name].reshape(-1).view("u1").data)
    return sample


def conformed(value: Any, spec: Any) -> Any:
    """Runtimes have no scalars, and narrower integers than ONNX. Neither is a fault while the values are right."""
    import numpy as np

    if spec.shape == () and value.size == 1:
        value = value.reshape(())
    if spec.optional and value.squeeze().shape == tuple(size for size in spec.shape if size != 1):
        value = value.reshape(spec.shape)  # Inside a model, a converter may pad a shape with ones as it likes.
    if value.dtype != spec.dtype:
        with np.errstate(all="ignore"):
            cast = value.astype(spec.dtype)
        value = cast if cast.dtype.kind == "f" or np.array_equal(cast, value) else value
    return np.asarray(value, order="C")


def read_all(files: dict[str, str]) -> Json:
    return {name: read(Path(file)) for name, file in files.items()}


def read(file: Path) -> Any:
    import numpy as np

    return np.asarray(np.load(file, mmap_mode="c" if file.stat().st_size > MAPPED_BYTES else None))


def words_of(error: BaseException) -> str:
    cause = f" ({words_of(error.__cause__)})" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{cause}"


def flush_output() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    if os.name == "posix":  # Converters print from C too.
        ctypes.CDLL(None).fflush(None)


if __name__ == "__main__":
    main()
