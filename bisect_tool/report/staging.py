"""A copy of a run folder that is fit to share, in parts that a bundle can take or leave."""

import json
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx
from google.protobuf.message import DecodeError

from bisect_tool.errors import UsageError
from bisect_tool.report.redact import Redactor
from bisect_tool.runs.error_folder import ERROR_FOLDER, FORMAT, INDEX
from bisect_tool.runs.folder import INPUTS, LOG, place_in
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.runs.stored import StoredArray, StoredTensor, script_of, stored_tensors
from bisect_tool.search.result import Finding, Result
from bisect_tool.text import plain_log, printable, quoted

MOST_FILE_BYTES = 256 * 2**20  # Real tensors this large never compress to an attachment.
MODELS = ("model.onnx", "model.fp16.onnx")
ARRAYS = (INPUTS, "expected.npz", "actual.npz")
LEFT_OUT = "Left out of this bundle for its size."


@dataclass(frozen=True)
class Part:
    """Files that are only of use together."""

    title: str
    files: tuple[str, ...]
    staged: bool = True
    """False if it is too large even to try."""


class Staging:
    """Copies a run's files into `folder`, without user names or absolute paths."""

    def __init__(self, source: Result, folder: Path, redact: Redactor) -> None:
        self._source, self._folder, self._redact = source, folder, redact
        self._tensors: list[StoredTensor] = []

    def reproducer(self, finding: Finding, place: str) -> Part:
        """Only the files that we wrote: the user may have left anything in that folder since."""
        names = (*MODELS, *(f"{model}.data" for model in MODELS), *ARRAYS, SCRIPT)
        paths = {name: place_in(self._source, f"{finding.reproducer}/{name}") for name in names}
        paths = {name: path for name, path in paths.items() if path.is_file()}
        if not {MODELS[0], INPUTS} <= paths.keys():
            raise UsageError(f"The run has lost files of {quoted(finding.reproducer or '')}. Run bisect-model again.")
        part = Part(f"{place}/", tuple(f"{place}/{name}" for name in paths), _may_fit(*paths.values()))
        if part.staged:
            (self._folder / place).mkdir(parents=True)
            for name, path in paths.items():
                if name == SCRIPT:
                    self._script(script_of(self._source, finding) or "", self._folder / place / name)
                else:
                    self.copy(path, f"{place}/{name}")
        return part

    def copy(self, path: Path, name: str) -> None:
        copy = {".onnx": self._model, ".npz": self._arrays}.get(Path(name).suffix, shutil.copyfile)
        try:
            copy(path, self._folder / name)
        except (DecodeError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            problem = printable(str(error), 200)
            raise UsageError(f"{quoted(str(path))} is damaged: {problem}. Run bisect-model again.") from None

    def _model(self, path: Path, copy: Path) -> None:
        model = onnx.load_model_from_string(path.read_bytes())
        self._redact.model(model)
        copy.write_bytes(model.SerializeToString())

    def _arrays(self, path: Path, copy: Path) -> None:
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
            for member in old.infolist():
                name = self._redact(member.filename.removesuffix(".npy"))
                with old.open(member) as source, new.open(f"{name}.npy", "w", force_zip64=True) as sink:
                    shutil.copyfileobj(source, sink)

    def _script(self, text: str, copy: Path) -> None:
        # The user's options are the only text of theirs in it, and the rest is code that must stay as it is.
        for value in self._source.target.options.values():
            text = text.replace(repr(value)[1:-1], repr(self._redact(value))[1:-1])
        copy.write_text(self._redact.paths(text), encoding="utf-8")

    def log(self) -> Iterator[Part]:
        if (path := place_in(self._source, LOG)).is_file():
            if _may_fit(path):
                text = path.read_text(encoding="utf-8", errors="replace")
                (self._folder / LOG).write_text(plain_log(self._redact(text)), encoding="utf-8")
            yield Part(LOG, (LOG,), _may_fit(path))

    def tensors(self) -> tuple[list[Part], list[Part]]:
        """The exact values, those at the findings first, and their text forms."""
        (self._folder / ERROR_FOLDER).mkdir()
        exact: list[tuple[bool, Part]] = []
        texts: list[Part] = []
        for number, stored in enumerate(stored_tensors(self._source), 1):
            name, stem = self._redact(stored.tensor), stored.target.npy.removesuffix(".npy")
            if (
                name != stored.tensor
                or self._redact(stem) != stem
                or printable(Path(stem).name) != stem
                or "\\" in stem
            ):
                stem = f"tensor+{number}"  # No stem that a run makes has a plus.
            target, reference = _named(stored.target, stem), _named(stored.reference, f"{stem}.reference")
            self._tensors.append(StoredTensor(name, stored.role, target, reference))
            pairs = ((stored.target, target), (stored.reference, reference))
            exact += [(stored.role != "culprit", each) for each in self._values([(a.npy, b.npy) for a, b in pairs])]
            texts += self._values([(a.text, b.text) for a, b in pairs if a.text and b.text])
        return [part for _, part in sorted(exact, key=lambda each: each[0])], texts

    def _values(self, names: Sequence[tuple[str, str]]) -> Iterator[Part]:
        paths = {f"{ERROR_FOLDER}/{new}": place_in(self._source, f"{ERROR_FOLDER}/{old}") for old, new in names}
        if paths and all(path.is_file() for path in paths.values()):
            if _may_fit(*paths.values()):
                for name, path in paths.items():
                    shutil.copyfile(path, self._folder / name)
            yield Part(" and ".join(paths), tuple(paths), _may_fit(*paths.values()))

    def index(self, present: set[str]) -> str:
        """Write the index of those files that are `present`, and return its name."""

        def has(file: str | None) -> bool:
            return f"{ERROR_FOLDER}/{file}" in present

        def side(stored: StoredArray) -> StoredArray:
            return replace(stored, text=None, note=LEFT_OUT) if stored.text and not has(stored.text) else stored

        tensors = [replace(each, target=side(each.target), reference=side(each.reference)) for each in self._tensors]
        index = {"format": FORMAT, "tensors": msgspec.to_builtins([each for each in tensors if has(each.target.npy)])}
        (self._folder / ERROR_FOLDER / INDEX).write_text(json.dumps(index, indent=1), encoding="ascii")
        return f"{ERROR_FOLDER}/{INDEX}"


def _named(side: StoredArray, stem: str) -> StoredArray:
    return replace(side, npy=f"{stem}.npy", text=side.text and f"{stem}.txt")


def _may_fit(*paths: Path) -> bool:
    return all(_unpacked_size(path) <= MOST_FILE_BYTES for path in paths)


def _unpacked_size(path: Path) -> int:
    if path.suffix == ".npz":
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:  # Copying a damaged one says so.
            return sum(member.file_size for member in archive.infolist())
    return path.stat().st_size
