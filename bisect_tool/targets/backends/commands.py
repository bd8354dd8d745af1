"""Follows a recipe: fills in its commands, and writes and reads its tensor files.

This file imports nothing of ours, since its text is also the body of a recipe's reproducer.
"""

import hashlib
import math
import os
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

RENAMED = "renamed.onnx"
Shapes = Mapping[str, tuple[tuple[int, ...], str]]  # For each tensor's name, its shape and type.


class Text(Template):
    """A recipe's text, whose names may have dots."""

    braceidpattern = r"[a-z_][a-z0-9_.]*"


class Commands:
    """One model's way through a recipe. The tools see only names of our own: input0, output0, and so on."""

    def __init__(
        self, recipe: Mapping[str, Any], values: Mapping[str, str], folder: Path, inputs: Shapes, outputs: Shapes
    ) -> None:
        self.recipe, self.folder = recipe, folder
        self.names = {name: f"input{index}" for index, name in enumerate(inputs)}
        for index, name in enumerate(outputs):
            self.names.setdefault(name, f"output{index}")
        self.inputs, self.outputs = self._tensors("inputs", inputs), self._tensors("outputs", outputs)
        self.values: dict[str, Any] = {**values, "model": RENAMED}
        for side, tensors in (("inputs", self.inputs), ("outputs", self.outputs)):
            for key, rule in recipe[side]["lists"].items():
                items = [Text(text).substitute(tensor) for tensor in tensors.values() for text in rule["each"]]
                self.values[f"{side}.{key}"] = items if rule["join"] is None else rule["join"].join(items)

    def fill(self, texts: list[str]) -> list[str]:
        """A list that is not joined becomes several arguments, and an empty argument becomes none."""
        filled: list[str] = []
        for text in texts:
            several = self.values.get(text[2:-1]) if text.startswith("${") else None
            filled += several if isinstance(several, list) else [Text(text).substitute(self.values)]
        return [text for text in filled if text]

    def environment(self, step: str) -> dict[str, str]:
        return {key: Text(text).substitute(self.values) for key, text in self.recipe[step]["environment"].items()}

    def convert(self, model: str) -> None:
        self._rename(model)
        self.values["sha256"] = hashlib.sha256((self.folder / RENAMED).read_bytes()).hexdigest()
        for name, text in self.recipe["convert"]["files"].items():
            self._place(name).write_text(Text(text).substitute(self.values), encoding="utf-8")
        for command in self.recipe["convert"]["commands"]:
            self.call(self.fill(command), self.environment("convert"))
        for name in self.fill(self.recipe["convert"]["makes"]):
            if not (self.folder / name).exists():  # Many tools exit with 0 whatever happens.
                raise RuntimeError(f"The converter wrote no {name}.")

    def call(self, command: list[str], environment: Mapping[str, str]) -> None:
        subprocess.run(command, cwd=self.folder, env={**os.environ, **environment}, check=True)

    def write_inputs(self, inputs: Mapping[str, np.ndarray]) -> None:
        for tensor in self.outputs.values():
            self._place(tensor["file"]).unlink(missing_ok=True)  # Or a failed run would pass for the one before.
        encoding = self.recipe["inputs"]["encoding"]
        for name, tensor in self.inputs.items():
            value = np.moveaxis(inputs[name], 1, -1) if tensor["moved"] else inputs[name]
            value = value.astype(tensor["dtype"], order="C")
            with self._place(tensor["file"]).open("wb") as file:
                if encoding == "npy":
                    np.save(file, value)
                elif encoding == "raw":
                    value.tofile(file)
                else:
                    np.savetxt(file, value.ravel(), "%.17g" if value.dtype.kind == "f" else "%d")

    def read_outputs(self) -> Iterator[tuple[str, np.ndarray]]:
        encoding = self.recipe["outputs"]["encoding"]
        for file in dict.fromkeys(tensor["file"] for tensor in self.outputs.values()):
            if not (self.folder / file).is_file():
                raise RuntimeError(f"The runtime wrote no {file}.")
            inside = {name: tensor for name, tensor in self.outputs.items() if tensor["file"] == file}
            for (name, tensor), value in zip(inside.items(), _read(self.folder / file, encoding, [*inside.values()])):
                value = np.moveaxis(value, -1, 1) if tensor["moved"] and value.ndim > 1 else value
                flat = self.recipe["outputs"]["flatten"] and value.size == math.prod(tensor["onnx"])
                yield name, value.reshape(tensor["onnx"]) if flat else value

    def _tensors(self, side: str, shapes: Shapes) -> dict[str, dict[str, Any]]:
        rules, tensors = self.recipe[side], {}
        for index, (name, (shape, dtype)) in enumerate(shapes.items()):
            stored = (math.prod(shape),) if rules.get("flatten") else shape
            moved = len(stored) in rules["channel_last"]
            stored = (stored[0], *stored[2:], stored[1]) if moved else stored
            tensor = {
                "name": f"flat{index}" if rules.get("flatten") else self.names[name],
                "index": index,
                "shape": rules["shape_separator"].join(map(str, stored or (1,))),
                "dtype": rules["types"].get(dtype, dtype),
                "layout": "NONE" if len(stored) != 4 else "NHWC" if moved else "NCHW",
            }
            file = Text(rules["file"]).substitute(tensor)
            tensors[name] = {**tensor, "file": file, "onnx": shape, "stored": stored, "moved": moved}
        return tensors

    def _place(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def _rename(self, source: str) -> None:
        import onnx

        model = onnx.load(source)
        _rename(model.graph, self.names)
        if self.recipe["outputs"]["flatten"]:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1], np.int64), "flat_shape"))
            for output, tensor in zip(model.graph.output, self.outputs.values()):
                flat, element = tensor["name"], output.type.tensor_type.elem_type
                model.graph.node.append(onnx.helper.make_node("Reshape", [output.name, "flat_shape"], [flat]))
                output.CopyFrom(onnx.helper.make_tensor_value_info(flat, element, tensor["stored"]))
        onnx.save(model, str(self.folder / RENAMED))


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    def renamed(name: str) -> str:
        ours = name.startswith(("input", "output", "flat"))  # An inner tensor must not take one of the new names.
        return names.get(name, name + "_" if ours else name)

    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        value.name = renamed(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(renamed, node.input)], [*map(renamed, node.output)]
        for attribute in node.attribute:
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                _rename(body, names)


def _read(file: Path, encoding: str, tensors: list[dict[str, Any]]) -> list[np.ndarray]:
    """The tensors that lie one after another in a file."""
    if encoding == "npy":
        with file.open("rb") as records:
            return [np.load(records) for _ in tensors]
    raw = encoding == "raw"
    data = np.fromfile(file, np.uint8) if raw else np.array(file.read_text(encoding="utf-8-sig").split())
    sizes = [math.prod(each["stored"]) * (np.dtype(each["dtype"]).itemsize if raw else 1) for each in tensors]
    if data.size != sum(sizes):
        raise RuntimeError(
            f"{file.name} has {data.size} {'bytes' if raw else 'numbers'} instead of {sum(sizes)}: "
            "the runtime gives another shape, or another type than the recipe says."
        )
    parts = zip(np.split(data, np.cumsum(sizes)[:-1]), tensors)
    return [(part.view(each["dtype"]) if raw else part.astype(float)).reshape(each["stored"]) for part, each in parts]
