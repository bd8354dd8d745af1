"""The paddlelite target's part of a reproducer, whose functions its worker runs too."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..runtimes.paddlelite import Runtime

PLACES = "x86"


def make_plain(graph: Any, names: dict[str, str]) -> None:
    """x2paddle writes the model's names and strings into Python source, which it then runs."""

    def plain(name: str) -> str:
        return name and names.setdefault(name, f"t{len(names)}")

    weights = {tensor.name for tensor in graph.initializer}
    inputs = sorted(graph.input, key=lambda value: value.name in weights)  # Old exporters list the weights too.
    for value in (*inputs, *graph.output, *graph.value_info, *graph.initializer):
        value.name = plain(value.name)
        for dim in value.type.tensor_type.shape.dim if hasattr(value, "type") else ():
            if dim.dim_param:
                dim.dim_param = plain(f"dim {dim.dim_param}")
    for node in graph.node:
        node.name, node.input[:], node.output[:] = "", [*map(plain, node.input)], [*map(plain, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("t"):
                attribute.t.name = ""
            texts = b"".join([attribute.s, *attribute.strings, *attribute.t.string_data])
            if not re.fullmatch(rb"[\w ,>-]*", texts.replace(b"...", b"") + attribute.name.encode()):
                raise ValueError(f"An attribute of a {node.op_type} node has text that x2paddle would run as code.")
            for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                make_plain(body, names)
    if any(tensor.string_data for tensor in graph.initializer):
        raise ValueError("An initializer has text that x2paddle would run as code.")


def build(source: str, places: str) -> None:
    import onnx
    from paddlelite import lite
    from x2paddle.convert import onnx2paddle

    model = onnx.load(source)
    make_plain(model.graph, {})
    onnx.save(model, "plain.onnx")
    onnx2paddle("plain.onnx", str(Path("paddle").absolute()), disable_feedback=True)
    made = Path("paddle/inference_model")
    if not (made / "model.pdmodel").exists():
        raise RuntimeError("x2paddle wrote no model.")
    optimiser = lite.Opt()
    if (made / "model.pdiparams").exists():
        optimiser.set_model_file(str(made / "model.pdmodel"))
        optimiser.set_param_file(str(made / "model.pdiparams"))
    else:  # With no weights, it aborts unless the model is in the older layout.
        shutil.copy(made / "model.pdmodel", made / "__model__")
        optimiser.set_model_dir(str(made))
    optimiser.set_valid_places(places)
    optimiser.set_model_type("naive_buffer")
    optimiser.set_optimize_out("model")
    optimiser.run()
    shutil.rmtree("paddle")
    Path("plain.onnx").unlink()


def described(inputs: Iterable[str], outputs: Iterable[str], given: bool = False) -> dict[str, Any]:
    """Names are kept only in a file of the user's own. Ours has t0, t1 and so on."""
    names = {name: re.sub(r"[ .*?\\/:;-]", "_", name) if given else f"t{at}" for at, name in enumerate(inputs)}
    return {
        "inputs": [{"name": name, "file_name": f"x2paddle_{plain}"} for name, plain in names.items()],
        "outputs": [{"name": name} for name in outputs],
    }


def run(model, inputs, expected):
    build(model, PLACES)
    return Runtime(Path(), described(inputs, expected))(list(inputs.values()))
