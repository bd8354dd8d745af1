"""Loads and calls the .param and .bin files. The blobs in0, in1, ... and out0, ... are in the order of model.json."""

from pathlib import Path
from typing import Any

import ncnn
import numpy as np


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        self.described, self.net = described, ncnn.Net()
        for key, value in described["settings"].items():
            setattr(self.net.opt, key, value)
        if self.net.load_param(str(folder / "model.ncnn.param")) or self.net.load_model(str(folder / "model.ncnn.bin")):
            raise RuntimeError("ncnn cannot load the model.")

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        extractor, outputs = self.net.create_extractor(), []
        for each, x in zip(self.described["inputs"], inputs, strict=True):
            x = np.ascontiguousarray(x.squeeze(each["squeeze"]) if "squeeze" in each else x)
            extractor.input(each["blob"], ncnn.Mat(x, **batch(each)).clone())
        for each in self.described["outputs"]:
            status, mat = extractor.extract(each["blob"])
            if status:
                raise RuntimeError(f"ncnn cannot compute {each['name']!r} (status {status}).")
            y = np.array(mat.numpy(**batch(each)))
            y = y.view(np.int32) if each["file_dtype"] == "int32" else y  # A Mat has no type of its own.
            outputs.append(np.expand_dims(y, each["squeeze"]) if "squeeze" in each else y)
        return outputs


def batch(described: dict[str, Any]) -> dict[str, int]:
    return {"batch_index": described["batch_index"]} if "batch_index" in described else {}
