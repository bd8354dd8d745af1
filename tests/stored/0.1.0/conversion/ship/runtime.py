"""Loads and calls the .mnn file. Inputs and outputs are in the order of model.json."""

from pathlib import Path
from typing import Any

import numpy as np
from MNN import expr, nn


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        file, settings = str(folder / "model.mnn"), described["settings"]
        self.manager = nn.create_runtime_manager((settings["runtime_manager"],))
        for mode, value in settings["set_hint"]:
            self.manager.set_hint(mode, value)
        if Path(f"{file}.weight").exists():
            self.manager.set_external(f"{file}.weight")
        names, kept = [each["name"] for each in described["inputs"]], set(expr.load_as_dict(file))
        self.fed = [at for at, name in enumerate(names) if name in kept]  # The converter drops unused inputs.
        outputs = [each["name"] for each in described["outputs"]]
        self.module = nn.load_module_from_file(
            file, [names[at] for at in self.fed], outputs, runtime_manager=self.manager
        )

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        results = self.module.forward([variable(inputs[at]) for at in self.fed])
        if not results:
            raise RuntimeError("MNN returned no output.")
        plain = [expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y for y in results]
        return [np.zeros(y.shape) if 0 in y.shape else np.array(y.read()).reshape(y.shape) for y in plain]


def variable(x: np.ndarray) -> Any:
    if x.dtype == np.int8:  # The binding cannot make one directly.
        return expr.cast(variable(x.astype(np.int32)), expr.int8)
    kind = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}[x.dtype.name]
    return expr.const(x.ravel(), list(x.shape), expr.NCHW, kind)
