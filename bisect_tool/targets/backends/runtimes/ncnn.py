"""Loads and calls the .param and .bin files. The blobs in0, in1, ... and out0, ... are in the order of model.json."""

from pathlib import Path
from typing import Any, Optional

import numpy as np


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        import ncnn

        self.described, self.net = described, ncnn.Net()
        for key, value in described["settings"].items():
            setattr(self.net.opt, key, value)
        if self.net.load_param(str(folder / "model.ncnn.param")) or self.net.load_model(str(folder / "model.ncnn.bin")):
            raise RuntimeError("The runtime cannot load the converted model.")

    def __call__(self, inputs: list[np.ndarray]) -> list[Any]:
        extractor = self.net.create_extractor()
        for blob, x in zip(self.described["inputs"], inputs):
            feed(extractor, blob, x)
        return [extract(extractor, blob) for blob in self.described["outputs"]]


def feed(extractor: Any, blob: dict[str, Any], x: np.ndarray) -> None:
    import ncnn

    x = as_fed(blob, x)
    mat = ncnn.Mat(x, **batch(blob))
    extractor.input(blob["blob"], mat.clone() if x.size else mat)  # A clone of an empty Mat has no shape.


def as_fed(blob: dict[str, Any], x: np.ndarray) -> np.ndarray:
    x = np.array(x, blob["dtype"], order="C", ndmin=1)
    return np.ascontiguousarray(x.squeeze(blob["squeeze"])) if "squeeze" in blob else x


def extract(extractor: Any, blob: dict[str, Any], optional: bool = False) -> Optional[np.ndarray]:
    status, mat = extractor.extract(blob["blob"])
    if status or mat.empty():
        if optional:
            return None
        raise RuntimeError(f"The runtime cannot compute an output (status {status}).")
    y = np.array(mat.numpy(**batch(blob)))
    y = y.view(np.int32) if blob.get("file_dtype") == "int32" else y  # A Mat has no type of its own.
    return np.expand_dims(y, blob["squeeze"]) if "squeeze" in blob else y


def batch(blob: dict[str, Any]) -> dict[str, int]:
    return {"batch_index": blob["batch_index"]} if "batch_index" in blob else {}
