"""Keys for the cache: hashes of all that can change a probe's result."""

import hashlib
import json
import os
import platform
from functools import lru_cache
from pathlib import Path

import numpy as np

from bisect_tool.graph.files import file_hash
from bisect_tool.targets.worker.process import BACKENDS_FOLDER, WORKER

TUNING_VARIABLES = ("DNNL_", "MNN_", "NCNN_", "OMP_", "ONEDNN_", "ONNX2TF_", "ORT_", "OV_", "TF_", "VK_", "XNN")


def hash_of(*parts: object) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            data: bytes | memoryview = np.ascontiguousarray(part).reshape(-1).view(np.uint8).data
        else:
            data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(f"{len(data)}:".encode())
        digest.update(data)
    return digest.hexdigest()


def weights_hash(file: Path) -> str:
    """Of its content, which is read once in a process unless the file changes."""
    status = file.stat()  # Its time of modification can be put back, and its ctime cannot.
    return _hashed(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=4096)
def _hashed(file: Path, *status: int) -> str:
    return file_hash(file)


def identity_of(*environment: object) -> str:
    """All that counts beside the job: the target's `environment`, our own code in it, and the machine."""
    sources = [WORKER, *sorted(BACKENDS_FOLDER.rglob("*.py"))]
    machine = (platform.node(), platform.machine(), os.cpu_count(), _cpu_features())
    tuning = sorted(item for item in os.environ.items() if item[0].startswith(TUNING_VARIABLES))
    return hash_of(*environment, machine, tuning, *(source.read_bytes() for source in sources))


def _cpu_features() -> list[str]:
    from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found,unused-ignore]

    return sorted(name for name, present in __cpu_features__.items() if present)
