"""Files for a process that may not see our file system."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import onnx

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import load_graph
from bisect_tool.graph.serialised import Serialised
from bisect_tool.text import quoted


@dataclass(frozen=True)
class FileSet:
    """Files under one folder, by name, or once `packed` by content."""

    root: str
    names: tuple[str, ...]
    """Under `root`, with forward slashes."""
    contents: tuple[bytes, ...] | None = None

    @classmethod
    def of(cls, root: Path, files: Iterable[Path]) -> "FileSet":
        return cls(str(root.absolute()), tuple(file.relative_to(root).as_posix() for file in files))

    def packed(self) -> "FileSet":
        return replace(self, contents=tuple(Path(self.root, name).read_bytes() for name in self.names))

    def opened(self, spare: Path) -> Path:
        """The folder that has the files: `spare` if they had to travel."""
        if self.contents is None:
            return Path(self.root)
        for name, content in zip(self.names, self.contents, strict=True):
            if PurePath(name).anchor or ".." in PurePath(name).parts:
                raise SetupError(f"A file was sent as {quoted(name)}, which is outside its folder.")
            (spare / name).parent.mkdir(parents=True, exist_ok=True)
            (spare / name).write_bytes(content)
        return spare


def model_files(model: Path) -> list[Path]:
    """With its external weights. Of a model that cannot be read, the file alone: its reader will say why."""
    try:
        load_graph(model)
    except UsageError:
        return [model]
    return [model, *Serialised(onnx.load_model_from_string(model.read_bytes())).external_files(model.parent)]
