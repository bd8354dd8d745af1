"""Runs share the probe cache."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
from helpers import build

import bisect_tool
from bisect_tool.graph import files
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


def test_external_weights_are_known_by_their_content(monkeypatch):
    monkeypatch.setattr(files, "INLINE_BYTES", 0)
    model = build("g (float[2048] x) => (float[2048] y) { y = Mul (x, w) }", w=np.ones(2048, np.float32))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin")
    weights = Path("w.bin")
    written = weights.stat()
    assert bisect_tool.bisect("m.onnx", "onnxruntime").stats.conversions
    os.utime(weights, (1, 1))
    assert not bisect_tool.bisect("m.onnx", "onnxruntime").stats.conversions
    weights.write_bytes(np.full(2048, 2, np.float32).tobytes())
    os.utime(weights, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert bisect_tool.bisect("m.onnx", "onnxruntime").verdict == "match"
