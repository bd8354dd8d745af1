"""Where environments, cached probes and scratch files live."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
import psutil


def cache_home() -> Path:
    return Path(
        os.environ.get("BISECT_MODEL_CACHE") or platformdirs.user_cache_dir("bisect-model", appauthor=False)
    ).absolute()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On the cache's disk, so that results move into the cache for free, and because /tmp is often memory."""
    parent = cache_home() / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(parent)
    folder = Path(tempfile.mkdtemp(prefix=f"{_owner(os.getpid())}-", dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _owner(pid: int) -> str:
    # A cache on a shared disk holds other machines' folders too, and their processes cannot be seen from here.
    return f"{_machine()}-{pid}"


def _machine() -> str:
    return "".join(filter(str.isalnum, platform.node()))


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{_machine()}-*-*"):
        with suppress(ValueError):
            if not psutil.pid_exists(int(folder.name.split("-")[1])):
                shutil.rmtree(folder, ignore_errors=True)


def link_or_copy(source: Path, destination: Path) -> None:
    """For a scratch file that nothing writes to again."""
    destination.unlink(missing_ok=True)
    try:
        destination.hardlink_to(source)
    except OSError:  # They are on two disks, or on one without links.
        shutil.copyfile(source, destination)


def size_of(folder: Path) -> int:
    total = 0
    for file in folder.rglob("*"):
        with suppress(OSError):  # Another run may be removing it.
            total += file.lstat().st_size
    return total
