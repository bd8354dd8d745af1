"""One request to whichever of a target's workers is free, and what went wrong in its own words."""

import errno
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from bisect_tool.errors import NO_SPACE, SetupError, says_disk_is_full
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.worker import log_excerpt
from bisect_tool.targets.worker.pool import WorkerPool
from bisect_tool.targets.worker.process import LOG, Json
from bisect_tool.targets.worker.serve import append
from bisect_tool.text import printable

if TYPE_CHECKING:
    from bisect_tool.graph.slicing import Tensors

CHATTER_BYTES = 2**16
LOW_DISK_BYTES = 2**20


def ask(
    backend: Backend, pool: WorkerPool, request: Json, samples: "Sequence[Tensors]", folder: Path, timeout: float
) -> Json:
    """The answer has the `stage` and the `words` of a failure. Raises if that is the set-up's, and not the model's."""
    with pool.borrow(request.get("load", ""), request.get("goes_on", False)) as worker:
        feeds = f"feeds{worker.log.name.removeprefix(LOG)}"  # Another worker may be running the same folder.
        with (folder / feeds).open("wb") as file:
            inputs = [{name: append(file, value) for name, value in sample.items()} for sample in samples]
        request = {**request, "feeds": feeds, "inputs": inputs, "folder": str(folder)}
        worker.wait_until_ready()
        with worker.log.open("a+b") as log:
            log.write(f"--- {request['stage']}: {len(request['outputs'])} output(s)\n".encode())
            log.flush()
            start = log.tell()
            answer = worker.ask(request, timeout)
            log.seek(start)
            chatter = log.read(CHATTER_BYTES).decode(errors="replace")
    chatter = log_excerpt.from_programs(chatter) if backend.recipe else chatter
    if "unfit" in answer:
        raise SetupError(printable(" ".join(log_excerpt.quote(answer["unfit"], chatter).splitlines()), 800))
    if "hung" in answer:
        ending = f"There was no answer in {timeout:.0f} s."
    elif "died" in answer:
        ending = answer.get("why") or log_excerpt.death(answer["died"])
    elif "refused" in answer:
        ending = answer["refused"]
    else:
        return answer
    if says_disk_is_full(ending + chatter) or shutil.disk_usage(log.name).free < LOW_DISK_BYTES:
        raise OSError(errno.ENOSPC, NO_SPACE)  # No fault of the model's.
    said = log_excerpt.quote(ending, chatter).replace(request["folder"] + os.sep, "")
    return {**answer, "stage": request["stage"], "words": said.replace(str(pool.first.scratch), ".")}
