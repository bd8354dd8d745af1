"""A model as bytes. A large one takes seconds to serialise and to hash, so each is done once."""

import hashlib
from functools import cached_property
from pathlib import Path

import onnx

from bisect_tool.graph.protos import external_locations


class Serialised:
    """Of a `model` that is not changed afterwards."""

    def __init__(self, model: onnx.ModelProto, data: bytes | None = None, sha256: str | None = None) -> None:
        self.model, self._data, self._sha256 = model, data, sha256
        self.read_from = ""
        """The hash of the user's file, if a converter may as well be given that."""

    @property
    def data(self) -> bytes:
        self._data = self._data or self.model.SerializeToString()
        return self._data

    @property
    def sha256(self) -> str:
        self._sha256 = self._sha256 or hashlib.sha256(self.data).hexdigest()
        return self._sha256

    @cached_property
    def external(self) -> frozenset[str]:
        """The locations of the weights that are not in `data`."""
        return external_locations(self.model)

    def external_files(self, data_folder: Path | None) -> list[Path]:
        return [(data_folder or Path()) / location for location in sorted(self.external)]
