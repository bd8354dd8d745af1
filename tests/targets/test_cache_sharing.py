"""Runs share the probe cache."""

import os
import shutil
from pathlib import Path

from bisect_tool.targets.cache import LIMIT_VARIABLE, ProbeCache, cache_folder


def test_trimming_outlasts_another_run_that_evicts_the_same_entry(monkeypatch):
    monkeypatch.setenv(LIMIT_VARIABLE, "1MB")
    cache, scan = ProbeCache(), os.scandir
    (results := Path("results").absolute()).mkdir()
    for key in ("evicted", "kept"):
        cache.store(key, {}, results)

    def evicting(path):
        if path == cache_folder() / "evicted":
            shutil.move(path, "elsewhere")
        return scan(path)

    monkeypatch.setattr(os, "scandir", evicting)
    cache.trim()
    assert (cache.has("evicted"), cache.has("kept")) == (False, True)
