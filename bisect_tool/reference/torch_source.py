"""A TorchScript or torch.export file, exported to ONNX and run in an environment of its own."""

import json
import os
import subprocess
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import TemporaryFolder, save_tensors
from bisect_tool.text import printable, quoted

SCRIPT = Path(__file__).with_name("torch_script.py")
RUNS_CODE = "Loading a torch file runs the code in it. Give only files that you trust."
VERSION = "2.13.0"


class TorchSource:
    """A torch file, which a process of its own exports to ONNX and runs."""

    def __init__(self, file: Path, example: Path | None, shapes: Mapping[str, Sequence[int]], scratch: Path) -> None:
        """TorchScript keeps no shapes. They come from `example`, an .npz or .npy, or else from `shapes`."""
        self.file, self.version = file, ""
        self._folder = TemporaryFolder(scratch)
        self._settings = {
            "kind": _kind_of(file),
            "file": str(file.absolute()),
            "example": example and str(example.absolute()),
            "shapes": {name: list(shape) for name, shape in shapes.items()},
        }

    def export(self, python: Path) -> Path:
        """`python` has torch, and runs the model later too."""
        self._python = python
        model = self._folder.path / "export" / f"{self.file.stem}.onnx"
        model.parent.mkdir()
        self.version = self._ask("export", "export it to ONNX", onnx=str(model))["version"]
        return model

    def run(self, samples: Sequence[Tensors]) -> list[list[np.ndarray]]:
        files = [save_tensors(sample, self._folder.path / f"feed-{number}") for number, sample in enumerate(samples)]
        results = self._ask("run", "run it on these inputs", samples=files)["results"]
        return [list(dict(np.load(self._folder.path / each)).values()) for each in results]

    def _ask(self, step: str, purpose: str, **more: object) -> dict[str, Any]:
        file = self._folder.path / "request.json"
        file.write_text(json.dumps({**self._settings, "step": step, **more}), encoding="utf-8")
        done = subprocess.run(
            [self._python, SCRIPT, file],
            cwd=self._folder.path,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", "NO_COLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        answer = {"refused": done.stderr[-500:] or "It crashed."} if done.returncode else json.loads(file.read_bytes())
        if name := answer.get("needs_shape"):
            raise UsageError(
                f"TorchScript keeps no shape for the input {quoted(name)}. "
                "Add --shape 1,3,224,224, or give an .npy or .npz with --input."
            )
        if "refused" in answer:
            raise SetupError(
                f"The first step fails, before any target: torch {VERSION} cannot load "
                f"{quoted(self.file.name)} or {purpose}. It said: {printable(' '.join(answer['refused'].split()), 600)}"
            )
        return answer


def _kind_of(file: Path) -> str:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (OSError, zipfile.BadZipFile):
        members = set()
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "torch.export"
    if "constants.pkl" in members:
        return "TorchScript"
    problem = "is a checkpoint, or no torch file" if file.is_file() else "does not exist"
    raise UsageError(f"{quoted(str(file))} {problem}. Expected a file from torch.jit.save or torch.export.save.")
