"""Loads and calls the .mnn file. Inputs and outputs are in the order of model.json."""

from pathlib import Path
from typing import Any

import numpy as np


class Runtime:
    """The loaded model."""

    def __init__(self, folder: Path, described: dict[str, Any]) -> None:
        from MNN import expr, nn

        file, settings = str(folder / "model.mnn"), described["settings"]
        self.manager = nn.create_runtime_manager((settings["runtime_manager"],))
        for mode, value in settings["set_hint"]:
            self.manager.set_hint(mode, value)
        if Path(f"{file}.weight").exists():
            self.manager.set_external(f"{file}.weight")
        names, self.outputs = ([each["name"] for each in described[side]] for side in ("inputs", "outputs"))
        kept = set(expr.load_as_dict(file))
        self.fed = [at for at, name in enumerate(names) if name in kept]  # The converter drops unused inputs.
        fed = [names[at] for at in self.fed]
        self.load = lambda: nn.load_module_from_file(file, fed, self.outputs, runtime_manager=self.manager)
        self.module, self.reloads, self.shapes = self.load(), settings.get("reload"), list[Any]()

    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        return [array(result) for result in self.forward(inputs)]

    def forward(self, inputs: list[np.ndarray]) -> list[Any]:
        before, self.shapes = self.shapes, [each.shape for each in inputs]
        if self.reloads and before and before != self.shapes:  # Some layers crash when they get a second size.
            self.module = self.load()
        results = self.module.forward([variable(inputs[at]) for at in self.fed])
        if len(results) != len(self.outputs):
            raise RuntimeError("The runtime returned no output.")
        return results


def type_of(x: np.ndarray) -> str:
    """The type in which MNN takes it."""
    return x.dtype.name if x.dtype.name in ("int8", "uint8") else "float32" if x.dtype.kind == "f" else "int32"


def variable(x: np.ndarray) -> Any:
    from MNN import expr

    if x.dtype == np.int8:  # The binding cannot make one directly.
        return expr.cast(variable(x.astype(np.int32)), expr.int8)
    kind = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8}[type_of(x)]
    return expr.const(np.array(x.ravel(), type_of(x)), list(x.shape), expr.NCHW, kind)


def array(y: Any) -> np.ndarray:
    from MNN import expr

    y = expr.convert(y, expr.NCHW) if y.data_format == expr.NC4HW4 else y
    return np.zeros(y.shape) if 0 in y.shape else np.array(y.read()).reshape(y.shape)
