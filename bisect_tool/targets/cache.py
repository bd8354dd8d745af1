"""Results of earlier probes, found by a hash of all that went into them."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from bisect_tool.errors import UsageError
from bisect_tool.targets.folders import cache_home, size_of
from bisect_tool.text import parse_size

DEFAULT_LIMIT = "2GB"
LIMIT_VARIABLE = "BISECT_MODEL_CACHE_LIMIT"
RECORD = "record.json"


def cache_folder() -> Path:
    return cache_home() / "probes"


def cache_limit() -> int:
    try:
        return parse_size(os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT)
    except ValueError as error:
        raise UsageError(f"{LIMIT_VARIABLE}: {error}") from None


def clear_cache() -> int:
    size = size_of(cache_folder())
    shutil.rmtree(cache_folder(), ignore_errors=True)
    return size


class ProbeCache:
    """Entries appear by one rename and are used through hard links, so runs can share them and evict at any time.

    The cache only saves time: when it cannot be read or written, the probe simply runs.
    """

    def __init__(self) -> None:
        self._folder, self._limit = cache_folder(), cache_limit()
        self._added = 0

    def has(self, key: str) -> bool:
        return (self._folder / key).exists()

    def has_room_for(self, size: int) -> bool:
        return size < self._limit / 2

    def fetch(self, key: str, results: Path) -> dict[str, Any] | None:
        entry = self._folder / key
        try:
            record = json.loads((entry / RECORD).read_text(encoding="utf-8"))
            for file, size in record["sizes"].items():
                os.link(entry / file, results / file)
                if (results / file).stat().st_size != size:
                    raise ValueError("cut short")
            os.utime(entry)
            return record["answer"]
        except (OSError, ValueError, KeyError):
            shutil.rmtree(entry, ignore_errors=True)
            for file in results.iterdir():
                file.unlink()
            return None

    def store(self, key: str, answer: dict[str, Any], results: Path) -> None:
        sizes = {file.name: file.stat().st_size for file in results.iterdir()}
        if not self.has_room_for(sum(sizes.values())):
            return
        with suppress(OSError), tempfile.TemporaryDirectory(dir=results.parent) as staging:
            entry = Path(staging) / key
            entry.mkdir()
            for file in sizes:
                os.link(results / file, entry / file)
            (entry / RECORD).write_text(json.dumps({"answer": answer, "sizes": sizes}), encoding="utf-8")
            size = size_of(entry)
            (entry / f"{size}.bytes").touch()  # So that trimming need not look at every file.
            self._folder.mkdir(exist_ok=True)
            entry.rename(self._folder / key)
            self._added += size
        if self._added > self._limit / 4:
            self.trim()

    def trim(self) -> None:
        """Drop the entries used longest ago, until the rest fit."""
        if not self._added:
            return
        self._added = 0
        entries = []
        for entry in self._folder.glob("*"):
            with suppress(OSError, ValueError):  # Another run may evict it at any moment.
                entries += [(entry.stat().st_mtime, int(marker.stem), entry) for marker in entry.glob("*.bytes")]
        room = self._limit
        for _, size, entry in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                shutil.rmtree(entry, ignore_errors=True)
