"""Qualcomm's HTP back end for the Hexagon DSP, through onnxruntime's QNN provider. On x86 it runs on the CPU."""

from __future__ import annotations

import platform
from collections.abc import Mapping

from .base import MODEL_FILE, Backend, Int8, Runner, Task
from .scripts import part_of
from .scripts.qnn import session_of

OPTIONS = {
    "soc_model, htp_arch": "the chip to build for (on x86, by default 57 and 75: the Snapdragon 8 Gen 3)",
    "any other": "an option of the QNN provider, such as htp_graph_finalization_optimization_mode=3",
}
EMULATED = {"soc_model": "57", "htp_arch": "75"}  # The default chip has no floating point.


def _is_emulated() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


def _settings(options: Mapping[str, str]) -> dict[str, str]:
    # Options can come from a stranger's report, and some of the provider's load libraries or write files.
    if paths := [key for key, value in options.items() if key == "backend_path" or "/" in value or "\\" in value]:
        raise ValueError(f"the option {paths[0]!r} is a path, which this target does not pass on")
    # Otherwise the first Q and the last DQ are left to the CPU.
    return {**(EMULATED if _is_emulated() else {}), "offload_graph_io_quantization": "0", **options}


def load() -> None:
    import onnxruntime  # noqa: F401
    import onnxruntime_qnn  # noqa: F401


def convert(task: Task) -> None:
    """Nothing is written: the graph is compiled as the session is made."""


def start(task: Task) -> Runner:
    session = session_of(MODEL_FILE, _settings(task.options))
    if _is_emulated():
        task.notes.append("This is Qualcomm's HTP back end on an x86 CPU. It has not been compared with a real DSP.")
    names = [spec.name for spec in task.outputs]
    return lambda inputs: zip(names, session.run(names, inputs))


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("qnn", SETTINGS=_settings(options))


BACKEND = Backend(
    name="qnn",
    summary="Qualcomm's HTP back end for the Hexagon DSP",
    package="onnxruntime-qnn",
    version="2.7.0",
    python=">=3.12,<3.14",
    requirements=lambda version: [f"onnxruntime-qnn=={version}", "onnxruntime==1.32.0"],
    issues="https://github.com/onnxruntime/onnxruntime-qnn/issues",
    no_wheels=("macOS x86-64", "macOS ARM"),
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    reported=("onnxruntime",),
    int8=Int8.QDQ,
    precisions=("fp16", "int8"),  # The HTP computes a float32 model in float16.
    converts_on_device=True,
)
