"""A real converter and runtime behind the search's `Target` contract."""

import errno
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.graph.files import external_files, save_model
from bisect_tool.targets import words
from bisect_tool.targets.backends.base import MODEL_FILE, Backend
from bisect_tool.targets.cache import ProbeCache
from bisect_tool.targets.contract import Failure, How, Job, Outcome
from bisect_tool.targets.process import OUTSIDE_DEATHS, WORKER, Json, WorkerProcess
from bisect_tool.targets.tensors import RESULTS, FileTensors, TemporaryFolder

KEPT_ARTIFACTS = 3
CHATTER_BYTES = 2**16
LOW_DISK_BYTES = 2**20
TUNING_VARIABLES = ("DNNL_", "MNN_", "NCNN_", "OMP_", "ONEDNN_", "ONNX2TF_", "ORT_", "OV_", "TF_", "XNN")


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
        self._ahead: tuple[str, Json] | None = None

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

    def convert_ahead(self, job: Job) -> None:
        request, key = self._request(job)
        if not (self.cache and self.cache.has(_hash(self._identity, key))):
            self._ahead = key, self._convert(job, request, key)

    def run(self, job: Job) -> Outcome:
        request, artifact_key = self._request(job)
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
            if self._ahead and self._ahead[0] == artifact_key:  # Next time, its result may well be in the cache.
                marker = TemporaryFolder(self.worker.scratch)
                self.cache.store(_hash(self._identity, artifact_key), {}, marker.path)
        return _outcome(answer, results)

    def _request(self, job: Job) -> tuple[Json, str]:
        """What to ask the worker, and a key for the converted model."""
        request: Json = {
            "outputs": [vars(spec) for spec in job.outputs],
            "inner": [vars(spec) for spec in job.inner],
            "options": dict(self.options if job.options is None else job.options),
            "precision": job.precision or self.precision,
            "warmups": job.warmups,
        }
        return request, _hash(
            job.model.SerializeToString(),
            [(str(file), file.stat().st_mtime_ns) for file in external_files(job.model, job.data_folder)],
            [(name, value.shape, value.dtype.name) for name, value in job.feeds.items()],
            request["options"],
            request["precision"],
        )

    @cached_property
    def _identity(self) -> str:
        """All that can change a result, beside the job: packages, our own code, the machine."""
        sources = [WORKER, WORKER.with_name("float16.py"), *sorted((WORKER.parent / "backends").glob("*.py"))]
        machine = (platform.node(), platform.machine(), os.cpu_count(), _cpu_features())
        tuning = sorted(item for item in os.environ.items() if item[0].startswith(TUNING_VARIABLES))
        environment = (self.backend.name, str(self.worker.python), self.worker.environment())
        return _hash(*environment, machine, tuning, *(source.read_bytes() for source in sources))

    def _execute(self, job: Job, request: Json, key: str, results: Path) -> Json:
        converted: Json = {}
        if self._ahead and self._ahead[0] == key:
            converted, self._ahead = self._ahead[1], (key, {})
        if "words" not in converted and key not in self._artifacts:
            converted = self._convert(job, request, key)
        if "words" in converted:
            return converted
        folder, notes = self._artifacts[key] = self._artifacts.pop(key)
        answer = self._ask({**request, "stage": "run", "results": str(results / RESULTS)}, job, folder.path)
        conversions = converted.get("conversions", 0) + answer.get("conversions", 0)
        return {**answer, "conversions": conversions, "notes": notes + answer.get("notes", [])}

    def _convert(self, job: Job, request: Json, key: str) -> Json:
        while len(self._artifacts) >= KEPT_ARTIFACTS:
            del self._artifacts[next(iter(self._artifacts))]
        folder = TemporaryFolder(self.worker.scratch)
        save_model(self.prepared(job.model, request["precision"]), folder.path / MODEL_FILE, job.data_folder)
        answer = self._ask({**request, "stage": "convert"}, job, folder.path)
        if "words" not in answer:
            self._artifacts[key] = folder, answer["notes"]
        return {**answer, "conversions": 1}

    def _ask(self, request: Json, job: Job, folder: Path) -> Json:
        inputs = {name: str(folder / f"feed-{position}.npy") for position, name in enumerate(job.feeds)}
        for name, file in inputs.items():
            np.save(file, job.feeds[name])
        request = {**request, "inputs": inputs, "folder": str(folder)}
        self.worker.wait_until_ready()
        with self.worker.log.open("a+b") as log:
            log.write(f"--- {request['stage']}: {len(request['outputs'])} output(s)\n".encode())
            log.flush()
            start = log.tell()
            answer = self.worker.ask(request, job.timeout)
            log.seek(start)
            chatter = log.read(CHATTER_BYTES).decode(errors="replace")
        if "hung" in answer:
            ending = f"There was no answer in {job.timeout:.0f} s."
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
        FileTensors(results, {name: places[nth] for name, places in answer["places"].items() if len(places) > nth})
        for nth in (0, 1)
    )
    return Outcome(first, None, second, notes, conversions, cached)
