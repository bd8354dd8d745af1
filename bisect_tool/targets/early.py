"""The conversion of the user's file, begun before onnx and onnxruntime are imported and the model is read."""

import hashlib
import mmap
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from bisect_tool.errors import SetupError
from bisect_tool.targets.backends.base import MODEL_FILE, Backend
from bisect_tool.targets.background import Deferred
from bisect_tool.targets.worker.asking import ask
from bisect_tool.targets.worker.pool import WorkerPool
from bisect_tool.targets.worker.process import Json
from bisect_tool.thresholds import LEAST_TIMEOUT, WEIGHTS_A_SECOND

NAMES_OTHER_FILES = b"location"  # As external data does, which no converter may read before we have checked it.


class EarlyConversion:
    """In float32, for a back end that `converts_without_inputs`. If anything is amiss, it is simply not used."""

    def __init__(self, backend: Backend, pool: WorkerPool, model: Path, options: Mapping[str, str]) -> None:
        self._backend, self._pool, self._model = backend, pool, model
        self._settings = {"options": dict(options), "precision": "fp32", "given": False}
        self._folder = Path(tempfile.mkdtemp(dir=pool.first.scratch))
        self._is_copied, self._answer = Deferred(self._copy), Deferred(self._convert)
        self._unused = threading.Lock()
        pool.background.start(self._answer)

    def moved_to(self, folder: Path, sha256: str, settings: Json) -> Json | None:
        """The converter's answer, once, if it was given the file with this hash and these settings."""
        if not (sha256 and self._settings.items() <= settings.items() and self._unused.acquire(blocking=False)):
            return None
        with suppress(OSError, SetupError):
            is_same = self._is_copied.result() and sha256 == self._hash()
            if is_same and "hung" not in (answer := self._answer.result()):
                for file in list(self._folder.iterdir()):
                    file.replace(folder / file.name)
                return answer
        return None

    def cancel(self) -> None:
        if self._unused.acquire(blocking=False):
            self._pool.background.cancel(self._answer)

    def _copy(self) -> bool:
        copy = shutil.copyfile(self._model, self._folder / MODEL_FILE)
        with copy.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(NAMES_OTHER_FILES) < 0

    def _hash(self) -> str:
        """Of the copy, since the user's file may have changed between the two readings."""
        with (self._folder / MODEL_FILE).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _convert(self) -> Json:
        request = {"stage": "convert", "outputs": [], "inner": [], "settings": self._settings}
        timeout = LEAST_TIMEOUT + self._model.stat().st_size / 4 / WEIGHTS_A_SECOND
        return ask(self._backend, self._pool, request, [{}], self._folder, timeout) if self._is_copied.result() else {}
