"""Exports and runs a TorchScript or torch.export file, in torch's environment: `python torch_script.py REQUEST.json`.

The answer goes into the request's file. Only the standard library, numpy and torch are imported.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]


class NeedsShape(Exception):
    """TorchScript has no example for the input of this name."""

    pass


def load(request: Json) -> tuple[Any, dict[str, Any]]:
    """Something to export, and an example for each of its tensor inputs."""
    import torch

    if request["kind"] == "torch.export":
        with Path(request["file"]).open("rb") as file:  # Given a path, it insists on the suffix .pt2.
            program = torch.export.load(file)
        leaves = torch.utils._pytree.tree_leaves(program.example_inputs)
        names = [name for name in program.graph_signature.user_inputs if isinstance(name, str)]
        return program, dict(zip(names, filter(torch.is_tensor, leaves), strict=True))
    module = torch.jit.load(request["file"], map_location="cpu").eval()
    names = [each.name for each in module.forward.schema.arguments[1:] if not each.has_default_value()]
    given = np.load(request["example"], allow_pickle=False) if request["example"] else {}
    examples = {}
    for name in names:
        if isinstance(given, np.ndarray) or name in given:
            examples[name] = torch.from_numpy(np.array(given if isinstance(given, np.ndarray) else given[name]))
        elif shape := request["shapes"].get(name, request["shapes"].get("")):
            examples[name] = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        else:
            raise NeedsShape(name)
    return module, examples


def export(request: Json) -> Json:
    import torch

    model, examples = load(request)
    if request["kind"] == "torch.export":
        torch.onnx.export(model, dynamo=True, verbose=False, input_names=list(examples)).save(request["onnx"])
    else:
        arguments = tuple(examples.values())
        torch.onnx.export(model, arguments, request["onnx"], dynamo=False, opset_version=17, input_names=list(examples))
    return {"version": torch.__version__}


def run(request: Json) -> Json:
    import torch
    from torch.utils import _pytree as pytree

    model, examples = load(request)
    results = []
    for number, files in enumerate(request["samples"]):
        # The export leaves out an input that nothing reads.
        feeds = iter([torch.from_numpy(np.load(files[name])) if name in files else x for name, x in examples.items()])
        with torch.no_grad():
            if request["kind"] == "torch.export":
                args, keywords = pytree.tree_map_only(torch.Tensor, lambda _: next(feeds), model.example_inputs)  # noqa: B023
                outputs = model.module()(*args, **keywords)
            else:
                outputs = model(*feeds)
        results.append(f"outputs-{number}.npz")
        np.savez(results[-1], *(each.numpy() for each in pytree.tree_leaves(outputs) if torch.is_tensor(each)))
    return {"results": results}


def main() -> None:
    del sys.path[0]  # This folder's modules would hide those of the same names.
    file = Path(sys.argv[1])
    request = json.loads(file.read_bytes())
    try:
        answer = {"export": export, "run": run}[request["step"]](request)
    except NeedsShape as missing:
        answer = {"needs_shape": str(missing)}
    except Exception as error:
        answer = {"refused": f"{type(error).__name__}: {error.__cause__ or error}"}
    file.write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    main()
