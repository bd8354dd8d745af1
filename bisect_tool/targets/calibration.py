"""The samples that an int8 model is calibrated on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.targets.keys import hash_of
from bisect_tool.targets.tensors import TemporaryFolder, save_tensors

MOST_SAMPLES = 100


class NotQuantised(Exception):
    """The quantiser refuses this model."""


@dataclass(frozen=True)
class Calibration:
    files: list[dict[str, str]]
    """For each sample, an .npy file for each input."""
    digest: str
    method: str
    keep_float: tuple[str, ...]
    """The first outputs of the nodes to leave in float. A node itself may have no name."""
    folder: TemporaryFolder

    @classmethod
    def of(
        cls, samples: Iterable[Tensors], method: str, scratch: Path, keep_float: Sequence[str] = ()
    ) -> "Calibration":
        folder = TemporaryFolder(scratch)
        files, digests = [], []
        for number, sample in enumerate(islice(samples, MOST_SAMPLES)):
            files.append(save_tensors(sample, folder.path / str(number)))
            digests.append(hash_of([each.shape for each in sample.values()], *sample.values()))
        return cls(files, hash_of(digests), method, tuple(keep_float), folder)

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.files[0])

    def samples(self) -> Iterator[dict[str, np.ndarray]]:
        return ({name: np.load(file) for name, file in files.items()} for files in self.files)
