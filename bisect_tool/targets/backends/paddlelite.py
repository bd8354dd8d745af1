"""x2paddle, Paddle-Lite's optimiser and its runtime."""

from __future__ import annotations

import platform
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .base import MODEL_FILE, Artifact, Backend, Runner, Task, Unfit, others, source_of

ARTIFACT = "model.nb"
OPTIONS = {"places": "what the optimiser builds for (default: this machine), such as arm or opencl,arm"}
# A kernel is recorded as operator/alias/target/precision/layout, with the numbers of the TargetType enum.
KERNEL = re.compile(rb"[a-z_0-9]+/\w+/(\d+)/\d+/\d+")
PROCESSORS = {b"2": "x86", b"4": "arm"}


def _processor(machine: str) -> str:
    return "arm" if machine.lower().startswith(("arm", "aarch")) else "x86"


def _places(options: Mapping[str, str]) -> str:
    if unknown := others(options, OPTIONS):
        raise ValueError(f"there is no option {next(iter(unknown))!r}")
    return options.get("places", _processor(platform.machine()))


def _misfit(file: Path, machine: str) -> str | None:
    """Such a file runs with no error, and gives wrong values."""
    here = _processor(machine)
    built_for = {PROCESSORS.get(target, here) for target in KERNEL.findall(file.read_bytes())} - {here}
    if not built_for:
        return None
    return (
        f"The .nb file is built for {built_for.pop()}, and would give wrong values on {machine}. "
        f"Run it on such a --device, or build it for this one: --option places={here}"
    )


def load() -> None:
    import paddlelite.lite  # noqa: F401
    import x2paddle.convert
    import x2paddle.op_mapper.onnx2paddle.onnx_op_mapper  # noqa: F401


# These three are also the text of the reproducer.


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


def predictor_of(file: str, given: bool = False) -> Any:
    from paddlelite import lite

    config = lite.MobileConfig()
    config.set_model_from_file(file)
    predictor = lite.create_paddle_predictor(config)

    def predict(inputs: Mapping[str, np.ndarray], count: int) -> list[np.ndarray]:
        fed = predictor.get_input_names()
        # Names are kept only in a file of the user's own. Ours has t0, t1 and so on, less the unused inputs.
        ours = [f"t{at}" for at in range(len(inputs))]
        names = [re.sub(r"[ .*?\\/:;-]", "_", name) for name in inputs] if given else ours
        known = {f"x2paddle_{name}": value for name, value in zip(names, inputs.values())}
        for at, (name, in_order) in enumerate(zip(fed, inputs.values())):
            predictor.get_input(at).from_numpy(np.array(known.get(name, in_order), order="C", ndmin=1))
        predictor.run()
        if len(predictor.get_output_names()) != count:
            raise RuntimeError(f"The converted model has {len(predictor.get_output_names())} outputs, not {count}.")
        return [np.array(predictor.get_output(at).numpy()) for at in range(count)]

    return predict


def convert(task: Task) -> None:
    build(MODEL_FILE, _places(task.options))


def start(task: Task) -> Runner:
    if fault := _misfit(Path(ARTIFACT), platform.machine()):
        raise Unfit(fault)
    predict, names = predictor_of(ARTIFACT, task.given), [spec.name for spec in task.outputs]
    return lambda inputs: zip(names, predict(inputs, len(names)))


def script(options: Mapping[str, str], precision: str) -> str:
    functions = source_of(make_plain, build, predictor_of)
    return f"""import re
from collections.abc import Mapping
from typing import Any


{functions}

def run(model, inputs, expected):
    build(model, {_places(options)!r})
    return predictor_of("{ARTIFACT}")(inputs, len(expected))
"""


def requirements(version: str) -> list[str]:
    # x2paddle declares few of its needs, and fails with paddlepaddle 3.
    rest = "paddlepaddle==2.6.2 x2paddle==1.6.0 onnx==1.16.2 numpy==1.26.4 onnxruntime==1.18.1 requests six setuptools"
    return [f"paddlelite=={version}", *rest.split()]


BACKEND = Backend(
    name="paddlelite",
    summary="x2paddle and Paddle-Lite",
    package="paddlelite",
    version="2.13rc0",
    python="3.10",
    requirements=requirements,
    issues="https://github.com/PaddlePaddle/Paddle-Lite/issues",
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    reported=("x2paddle", "paddlepaddle"),
    artifact=Artifact((".nb",), lambda file: {ARTIFACT: file}, _misfit),
    precisions=("fp32",),
)
