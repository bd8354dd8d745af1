"""Writing the new model, without ever replacing a file."""

import os
import tempfile
from pathlib import Path

import onnx

from bisect_tool.errors import UsageError
from bisect_tool.graph.files import save_model
from bisect_tool.text import quoted


def check_output(path: Path) -> None:
    for each in (path, path.with_name(f"{path.name}.data") if path.name else path):
        if os.path.lexists(each):
            raise UsageError(f"{quoted(str(each))} exists already. Name a new file with --output.")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{quoted(str(path.parent))} is not a folder that can be written to. Name another --output.")


def write_model(model: onnx.ModelProto, path: Path, data_folder: Path | None) -> None:
    """The model appears whole or not at all, and after its external data."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".bisect-model-") as staging:
        save_model(model, Path(staging) / path.name, data_folder)
        check_output(path)  # The search took a while.
        for file in sorted(Path(staging).iterdir(), reverse=True):
            file.rename(path.parent / file.name)
