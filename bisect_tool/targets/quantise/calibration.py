"""The samples that an int8 model is calibrated on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from bisect_tool.graph.protos import declared_shape
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import TemporaryFolder, save_tensors
from bisect_tool.inputs.specs import InputSpec
from bisect_tool.targets.backends.base import WEIGHTS_ALONE
from bisect_tool.targets.keys import hash_of
from bisect_tool.thresholds import MOST_CALIBRATION_SAMPLES


class QuantiserRefusal(Exception):
    """The quantiser refuses this model."""


@dataclass(frozen=True)
class Calibration:
    """The samples and settings for quantising, kept as files for the worker."""

    files: list[dict[str, str]]
    """For each sample, an .npy file for each input."""
    shapes: list[dict[str, tuple[int, ...]]]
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
        files, shapes, digests = [], [], []
        for number, sample in enumerate(islice(samples, MOST_CALIBRATION_SAMPLES)):
            files.append(save_tensors(sample, folder.path / str(number)))
            shapes.append({name: value.shape for name, value in sample.items()})
            digests.append(hash_of(shapes[-1], *sample.values()))
        return cls(files, shapes, hash_of(digests), method, tuple(keep_float), folder)

    @property
    def is_of_weights_alone(self) -> bool:
        return self.method == WEIGHTS_ALONE

    def fits(self, model: onnx.ModelProto, feeds: Tensors) -> bool:
        """A slice has other inputs than the whole model, or has fixed dims in which the samples differ."""
        if self.files[0].keys() != feeds.keys():
            return False
        declared = (value for value in model.graph.input if value.name in feeds)
        specs = [InputSpec(value.name, feeds[value.name].dtype, declared_shape(value)) for value in declared]
        return all(spec.accepts_shape(shapes[spec.name]) for spec in specs for shapes in self.shapes)

    def samples(self) -> Iterator[dict[str, np.ndarray]]:
        return ({name: np.load(file) for name, file in files.items()} for files in self.files)
