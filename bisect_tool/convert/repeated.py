"""A command that has shipped before gets the same files from the cache, if nothing that decides them has changed."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import onnx

import bisect_tool
from bisect_tool.convert.result import Conversion, read_conversion
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.reference.runtime import REFERENCE
from bisect_tool.repair.task import Options
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.targets.keys import hash_of, weights_hash

NO_PART = ("model", "inputs", "timeout", "memory")  # Their contents count, or they cannot change what ships.
NOTE = "The same command made and checked these files before, so they are from the cache. --no-cache makes them anew."


def command_key(run: OpenRun, options: Options) -> str:
    """Empty for a run that reads more than the model and its samples."""
    spec, graph = run.spec, run.graph
    if not (run.converter and run.converter.cache) or spec.data or spec.calibrate_on or run.source.derived:
        return ""
    own = sorted(file for file in Path(bisect_tool.__file__).parent.rglob("*.*") if file.suffix != ".pyc")
    samples = (
        hash_of(*(x for name, value in each.load().items() for x in (name, value.shape, value))) for each in run.samples
    )
    key = hash_of(
        [repr(getattr(spec, each.name)) for each in fields(spec) if each.name not in NO_PART],
        [repr(options), spec.model.name, run.source.generated, repr(run.source.preprocessing)],
        [graph.serialised.sha256, *map(weights_hash, graph.serialised.external_files(graph.data_folder))],
        [REFERENCE, onnx.__version__, np.__version__, *samples],
        *(file.read_bytes() for file in own if file.is_file()),
    )
    return run.converter.key_of(key)


def store_result(run: OpenRun, key: str, result: Conversion) -> None:
    """As copies, since the user may edit their own."""
    assert run.converter and run.converter.cache
    files = [file for file in result.folder.rglob("*") if file.is_file()]
    with suppress(OSError):
        if run.converter.cache.has_room_for(sum(file.stat().st_size for file in files)):
            copies = TemporaryFolder(run.launched.scratch)
            for at, file in enumerate(files):
                shutil.copyfile(file, copies.path / str(at))
            names = [file.relative_to(result.folder).as_posix() for file in files]
            run.converter.cache.store(key, {"files": names}, copies.path)


def fetch_result(run: OpenRun, key: str, new_folder: Callable[[], Path]) -> Conversion | None:
    """Its files appear in the new folder only once all are there."""
    assert run.converter and run.converter.cache
    linked = TemporaryFolder(run.launched.scratch)
    if not (entry := run.converter.cache.has(key) and run.converter.cache.fetch(key, linked.path)):
        return None
    unfinished = TemporaryFolder(folder := new_folder())
    for at, name in enumerate(entry["files"]):
        (unfinished.path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(linked.path / str(at), unfinished.path / name)
    for part in list(unfinished.path.iterdir()):
        part.replace(folder / part.name)
    return replace(result := read_conversion(folder), notes=(*result.notes, NOTE))
