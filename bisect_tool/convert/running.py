"""Running a packed folder as its user will: with `run.py`, in a process of the target's environment."""

import errno
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bisect_tool.convert.packing import SCRIPT
from bisect_tool.convert.templates.run import FAILED
from bisect_tool.errors import NO_SPACE, SetupError, says_disk_is_full
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.runs.arrays import save_npz
from bisect_tool.search.probes.journal import Journal
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.devices.emulated_worker import EmulatedWorker
from bisect_tool.targets.worker import log_excerpt
from bisect_tool.targets.worker.process import OUTSIDE_DEATHS, OVER_THE_CAP
from bisect_tool.text import printable

ERROR_LINE = re.compile(r"^Error: '[^'\n]*in(\d+)\.npz': (.*)$", re.M)
MOST_WORDS = 400


@dataclass(frozen=True)
class Refused:
    """run.py does not take these inputs."""

    message: str


@dataclass(frozen=True)
class Failed:
    """run.py took these inputs, and then failed, crashed or hung."""

    message: str


Ran = dict[str, np.ndarray] | Refused | Failed


def run_folder(
    converter: Converter, folder: Path, samples: Sequence[Tensors], timeout: float, journal: Journal
) -> list[Ran]:
    """What run.py makes of each sample, in order and in one process. After a crash, the rest get a new one.

    `timeout` is for one sample. Raises `OutOfTime` at the journal's deadline, and `SetupError` if the process is
    killed from outside twice.
    """
    worker = converter.worker
    worker = worker.local if converter.on_host and isinstance(worker, EmulatedWorker) else worker
    scratch = TemporaryFolder(worker.scratch)
    for at, sample in enumerate(samples):
        save_npz(scratch.path / f"in{at}.npz", sample)

    def progress() -> int:
        journal.check_clock()
        return sum(1 for _ in scratch.path.glob("out*.npz"))

    results: list[Ran] = []
    was_killed = False
    while pending := range(len(results), len(samples)):
        journal.check_clock()
        for stale in scratch.path.glob("out*.npz"):
            stale.unlink()
        files = [f"{scratch.path.name}/{side}{at}.npz" for at in pending for side in ("in", "out")]
        code, said = worker.run_script(folder / SCRIPT, timeout, files, progress)
        if says_disk_is_full(said):
            raise OSError(errno.ENOSPC, NO_SPACE)
        if code in OUTSIDE_DEATHS:
            if was_killed:
                raise SetupError("run.py was ended from outside twice, perhaps for a lack of memory. Try again.")
            was_killed = True
            continue
        answers = _answers(scratch.path, pending, said)
        ending = Failed(_last_words(code, said.replace(str(folder.absolute()), "."), timeout))
        if len(answers) < len(pending):  # An ordinary exit with no answer: the model cannot be loaded at all.
            answers += [ending] * (len(pending) if code == 1 and not answers else 1)
        elif code not in (0, 1):
            answers[-1] = ending  # Its user would see the crash, though the outputs are there.
        results += answers
    return results


def _answers(scratch: Path, pending: range, said: str) -> list[Ran]:
    """Up to the first sample that has none."""
    errors = {int(at): printable(words.strip(), MOST_WORDS) for at, words in ERROR_LINE.findall(said)}
    answers: list[Ran] = []
    for at in pending:
        if at in errors:
            words = errors[at]
            answers.append(Failed(words.removeprefix(FAILED)) if words.startswith(FAILED) else Refused(words))
        elif (file := scratch / f"out{at}.npz").exists():
            with np.load(file) as archive:
                answers.append(dict(archive))
        else:
            break
    return answers


def _last_words(code: int | None, said: str, timeout: float) -> str:
    if code is None:
        return f"There was no answer in {timeout:.0f} s."
    lines = [line for line in ERROR_LINE.sub("", said).splitlines() if line.strip()]
    errors = [line.removeprefix(f"Error: {FAILED}") for line in lines if line.startswith(f"Error: {FAILED}")]
    words = printable("".join((errors or lines)[-1:]).strip(), MOST_WORDS)
    return words if code in (1, OVER_THE_CAP) and words else f"{log_excerpt.death(code)} {words}".strip()
