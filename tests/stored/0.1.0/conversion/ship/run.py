"""Run the converted model: python run.py INPUTS.npz OUTPUTS.npz [INPUTS.npz OUTPUTS.npz ...]

It takes and gives the original model's names, layouts and types. model.json says how the converted file differs.
"""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from runtime import Runtime  # type: ignore[import-not-found]

HERE = Path(__file__).resolve().parent


class Model:
    """Load it once, and call it with a dict of arrays as often as you like."""

    def __init__(self) -> None:
        self.described = json.loads((HERE / "model.json").read_text(encoding="utf-8"))
        self.runtime = Runtime(HERE, self.described)

    def __call__(self, inputs: Any) -> dict[str, np.ndarray]:
        for each in self.described["accepts"]:
            check(each, inputs)
        results = self.runtime([as_converted(each, inputs[each["source"]]) for each in self.described["inputs"]])
        return {
            each["name"]: as_original(each, value)
            for each, value in zip(self.described["outputs"], results, strict=True)
        }


def check(accepted: dict[str, Any], inputs: Any) -> None:
    name, sizes = accepted["name"], accepted["shape"]
    if name not in inputs:
        raise ValueError(f"The input {name!r} is missing.")
    shape = np.shape(inputs[name])
    if len(shape) != len(sizes) or any(size not in (None, given) for size, given in zip(sizes, shape, strict=True)):
        raise ValueError(f"The input {name!r} has the shape {list(shape)}. This model takes {sizes}.")
    if "value" in accepted and not np.array_equal(inputs[name], accepted["value"]):
        raise ValueError(f"This model was converted for {name!r} = {accepted['value']} alone.")


def as_converted(described: dict[str, Any], value: np.ndarray) -> np.ndarray:
    value = np.moveaxis(value, 1, -1) if described["channel_last"] else value
    return np.array(value, described["dtype"], order="C")


def as_original(described: dict[str, Any], value: np.ndarray) -> np.ndarray:
    value = np.moveaxis(value, -1, 1) if described["channel_last"] else value
    if value.ndim != described["rank"] or described["fixed"]:  # Some runtimes leave out or add axes of size 1.
        sizes = [size for size in value.shape if size != 1]
        for axis in described["single_axes"]:
            sizes.insert(axis, 1)
        value = value.reshape(sizes) if len(sizes) == described["rank"] else value
    return value.astype(described["dtype"])


def main(files: list[str]) -> None:
    if not files or len(files) % 2:
        sys.exit(__doc__)
    model = Model()
    for source, destination in zip(files[::2], files[1::2], strict=True):
        try:
            outputs = model(dict(np.load(source)))
        except (OSError, ValueError) as error:
            sys.exit(f"Error: {error}")
        with zipfile.ZipFile(destination, "w") as archive:  # np.savez keeps some names for its own arguments.
            for name, value in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, value)


if __name__ == "__main__":
    main(sys.argv[1:])
