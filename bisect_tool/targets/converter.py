"""A real converter and runtime behind the search's `Target` contract."""

import errno
import hashlib
import json
import os
import platform
import shutil
import signal
import time
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.graph.files import external_files, save_model
from bisect_tool.targets import words
from bisect_tool.targets.backends.base import MODEL_FILE, Backend
from bisect_tool.targets.cache import ProbeCache
from bisect_tool.targets.contract import Failure, How, Job, Outcome
from bisect_tool.targets.process import WORKER, Json, WorkerProcess
from bisect_tool.targets.tensors import FileTensors, TemporaryFolder

KEPT_ARTIFACTS = 3
CHATTER_BYTES = 2**16
LOW_DISK_BYTES = 2**20
# Nobody's bug: the user or the system ended the process.
OUTSIDE_DEATHS = {-signal.SIGTERM, -signal.SIGINT, -getattr(signal, "SIGKILL", 9)}


class Converter:
    def __init__(
        self,
        backend: Backend,
        worker: WorkerProcess,
        options: Mapping[str, str],
        precision: str,
        cache: ProbeCache | None = None,
    ) -> None:
        self.backend, self.worker, self.cache = backend, worker, cache
        self.options, self.precision = dict(options), precision
        self.switches, self.reads_inner = backend.switches, backend.reads_inner
        self._artifacts: dict[str, tuple[TemporaryFolder, list[str]]] = {}

    @cached_property
    def packages(self) -> dict[str, str]:
        """The versions that a report should name, the converter's first."""
        present = self.worker.environment()["packages"]
        wanted = (self.backend.package, *self.backend.reported, "numpy")
        return {name: present[key] for name in wanted if (key := name.lower().replace("-", "_")) in present}

    @property
    def version(self) -> str:
        return self.packages.get(self.backend.package, "unknown")

    def prepared(self, model: onnx.ModelProto, precision: str) -> onnx.ModelProto:
        """The model as the converter gets it."""
        if precision == "fp16" and self.backend.simulates_fp16:
            from bisect_tool.targets.float16 import rounded

            return rounded(model)
        return model

    def run(self, job: Job) -> Outcome:
        request: Json = {
            "outputs": [asdict(spec) for spec in job.outputs],
            "inner": [asdict(spec) for spec in job.inner],
            "options": dict(self.options if job.options is None else job.options),
            "precision": job.precision or self.precision,
            "warmups": job.warmups,
        }
        artifact_key = _hash(
            job.model.SerializeToString(),
            [(str(file), file.stat().st_mtime_ns) for file in external_files(job.model, job.data_folder)],
            [(name, value.shape, value.dtype.name) for name, value in job.feeds.items()],
            sorted(request["options"].items()),
            request["precision"],
        )
        results = TemporaryFolder(self.worker.scratch)
        key = _hash(self._identity, artifact_key, request, *job.feeds.values()) if self.cache else ""
        answer = self.cache.fetch(key, results.path) if self.cache else None
        if answer is not None:
            return _outcome({**answer, "conversions": 0}, results, cached=True)
        answer = self._execute(job, request, artifact_key, results.path)
        if answer.get("died") in OUTSIDE_DEATHS:
            conversions = answer["conversions"]
            answer = self._execute(job, request, artifact_key, results.path)
            answer["conversions"] += conversions
        # A crash, a hang or a lack of memory may not happen again.
        if self.cache and not answer.keys() & {"died", "hung"} and not _ran_out(answer.get("words", "")):
            self.cache.store(key, answer, results.path)
        return _outcome(answer, results)

    @cached_property
    def _identity(self) -> str:
        """All that can change a result, beside the job: packages, our own code, the machine."""
        sources = [WORKER, WORKER.with_name("float16.py"), *sorted((WORKER.parent / "backends").glob("*.py"))]
        machine = (platform.node(), platform.machine(), os.cpu_count(), _cpu_features())
        tuning = sorted(item for item in os.environ.items() if item[0].startswith(TUNING_VARIABLES))
        environment = (self.backend.name, str(self.worker.python), self.worker.environment())
        return _hash(*environment, machine, tuning, *(source.read_bytes() for source in sources))

    def _execute(self, job: Job, request: Json, artifact_key: str, results: Path) -> Json:
        inputs = TemporaryFolder(self.worker.scratch)
        files = {name: str(inputs.path / f"{position}.npy") for position, name in enumerate(job.feeds)}
        for name, file in files.items():
            np.save(file, job.feeds[name])
        folder, notes = self._artifacts.pop(artifact_key, (None, []))
        conversions = 0
        request = {**request, "inputs": files, "results": str(results)}
        if folder is None:
            folder = TemporaryFolder(self.worker.scratch)
            save_model(self.prepared(job.model, request["precision"]), folder.path / MODEL_FILE, job.data_folder)
        self.worker.wait_until_ready()
        deadline = time.monotonic() + job.timeout
        if not (folder.path / "converted").exists():
            answer = self._ask({**request, "stage": "convert", "folder": str(folder.path)}, deadline, job.timeout)
            conversions, notes = 1, answer.get("notes", [])
            if "words" in answer:
                return {**answer, "conversions": conversions}
            (folder.path / "converted").touch()
        self._artifacts[artifact_key] = folder, notes
        while len(self._artifacts) > KEPT_ARTIFACTS:
            del self._artifacts[next(iter(self._artifacts))]
        answer = self._ask({**request, "stage": "run", "folder": str(folder.path)}, deadline, job.timeout)
        conversions += answer.get("conversions", 0)
        return {**answer, "conversions": conversions, "notes": notes + answer.get("notes", [])}

    def _ask(self, request: Json, deadline: float, timeout: float) -> Json:
        with self.worker.log.open("a+b") as log:
            log.write(f"--- {request['stage']}: {len(request['outputs'])} output(s)\n".encode())
            log.flush()
            start = log.tell()
            answer = self.worker.ask(request, deadline - time.monotonic())
            log.seek(start)
            chatter = log.read(CHATTER_BYTES).decode(errors="replace")
        if "hung" in answer:
            ending = f"There was no answer in {timeout:.0f} s."
        elif "died" in answer:
            ending = words.death(answer["died"])
        elif "refused" in answer:
            ending = answer["refused"]
        else:
            return answer
        if os.strerror(errno.ENOSPC) in ending + chatter or shutil.disk_usage(log.name).free < LOW_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))  # No fault of the model's.
        said = words.quote(ending, chatter).replace(request["folder"] + os.sep, "")
        return {**answer, "stage": request["stage"], "words": said.replace(str(self.worker.scratch), ".")}


TUNING_VARIABLES = ("DNNL_", "MNN_", "NCNN_", "OMP_", "ONEDNN_", "ONNX2TF_", "ORT_", "OV_", "TF_", "XNN")


def _cpu_features() -> list[str]:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

    return sorted(name for name, present in __cpu_features__.items() if present)


def _ran_out(said: str) -> bool:
    return any(sign in said for sign in ("MemoryError", "bad_alloc", "allocate memory", "OSError"))


def _hash(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            data: bytes | memoryview = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(f"{len(data)}:".encode())
        digest.update(data)
    return digest.hexdigest()


def _outcome(answer: Json, results: TemporaryFolder, cached: bool = False) -> Outcome:
    notes, conversions = tuple(dict.fromkeys(answer.get("notes", ()))), answer["conversions"]
    if "words" in answer:
        how = How.HUNG if "hung" in answer else How.CRASHED if "died" in answer else How.REFUSED
        return Outcome({}, Failure(how, answer["stage"], answer["words"]), {}, notes, conversions, cached)
    first, second = (
        FileTensors(results, {name: files[nth] for name, files in answer["files"].items() if len(files) > nth})
        for nth in (0, 1)
    )
    return Outcome(first, None, second, notes, conversions, cached)
