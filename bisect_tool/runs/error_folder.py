"""`.error/`: the values of the tensors that differ, as text in the manner of MNN's tools, and exactly."""

import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ERROR_FOLDER = ".error"
INDEX = "index.json"
FORMAT = 1
MOST_TEXT_ELEMENTS = 250_000
WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.I)


@dataclass(frozen=True)
class Dump:
    """One tensor to keep, on both sides."""

    tensor: str
    role: str
    """`output` or `culprit`."""
    reference: np.ndarray
    target: np.ndarray


def write_error_folder(run: Path, dumps: Iterable[Dump]) -> None:
    folder = run / ERROR_FOLDER
    folder.mkdir(exist_ok=True)
    taken: set[str] = set()
    index = []
    for dump in dumps:
        stem = _free_stem(dump.tensor, taken)
        entry: dict[str, object] = {"tensor": dump.tensor, "role": dump.role}
        for side, base, value in (("target", stem, dump.target), ("reference", f"{stem}.reference", dump.reference)):
            np.save(folder / f"{base}.npy", value)
            has_text = value.size <= MOST_TEXT_ELEMENTS
            if has_text:
                (folder / f"{base}.txt").write_text(_as_text(value), encoding="ascii")
            entry[side] = {
                "shape": value.shape,
                "dtype": value.dtype.name,
                "npy": f"{base}.npy",
                "text": f"{base}.txt" if has_text else None,
                **({} if has_text else {"note": f"No text form: it has more than {MOST_TEXT_ELEMENTS:,} values."}),
            }
        index.append(entry)
    (folder / INDEX).write_text(json.dumps({"format": FORMAT, "tensors": index}, indent=1), encoding="ascii")


def _free_stem(tensor: str, taken: set[str]) -> str:
    """Safe on every system, also where file names ignore letter case."""
    safe = re.sub(r"\.\.+|[^A-Za-z0-9_.-]+", "_", tensor)[-80:].strip("._-") or "tensor"
    safe = f"_{safe}" if WINDOWS_DEVICES.match(safe) else safe
    for number in itertools.count(1):
        stem = safe if number == 1 else f"{safe}-{number}"
        if taken.isdisjoint(uses := {stem.lower(), f"{stem.lower()}.reference"}):
            taken |= uses
            break
    return stem


def _as_text(value: np.ndarray) -> str:
    form = "%d\n" if value.dtype.kind != "f" else "%.17g\n" if value.dtype == np.float64 else "%.9g\n"
    return form * value.size % tuple(value.ravel().tolist())
