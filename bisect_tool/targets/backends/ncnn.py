"""pnnx and the ncnn runtime. pnnx's Python package needs torch, so the program in its wheel is run directly."""

from __future__ import annotations

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .base import (
    CONVERTER_SAID,
    MODEL_FILE,
    WINDOWS_CRASHES,
    YES_OR_NO,
    Artifact,
    Backend,
    Died,
    Fallback,
    Inputs,
    Readings,
    Runner,
    Stock,
    Switch,
    Task,
    TensorSpec,
    choose,
    others,
    typed,
)
from .scripts import part_of

OPTIONS = {
    "optlevel": "0, 1 or 2 (default): how much pnnx optimises",
    "use_vulkan_compute": "true runs it on the GPU, through Vulkan",
    "any other": "a field of ncnn.Option, such as use_winograd_convolution=false",
}
PARAM, WEIGHTS, USAGE = "model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"
COMMAND = "command.txt"
COMPUTE_NOTHING = ("Input", "MemoryData", "Noop", "Split")
NO_BATCH_AXIS = 233
COMPLAINT = re.compile(r"^(?:todo .*|.*(?:unsupported|not supported).*)$", re.M)
MOST_COMPLAINTS = 3


def _flags(options: Mapping[str, str], precision: str) -> list[str]:
    return [f"fp16={int(precision == 'fp16')}", f"optlevel={int(options.get('optlevel', '2'))}"]


def _on_vulkan(options: Mapping[str, str]) -> bool:
    return choose({"use_vulkan_compute": "false", **options}, "use_vulkan_compute", YES_OR_NO)


def fields_for(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    half = {f"use_fp16_{part}": precision == "fp16" for part in ("packed", "storage", "arithmetic")}
    given = {key: typed(value) for key, value in others(options, OPTIONS).items()}
    return {**half, "use_bf16_storage": False, "use_vulkan_compute": _on_vulkan(options), **given}


def _program() -> str:
    spec = importlib.util.find_spec("pnnx")
    program = spec and shutil.which("pnnx", path=str(Path(spec.origin or "").parent))
    if not program:
        raise ModuleNotFoundError("No module named 'pnnx'")
    return program


def load() -> None:
    import ncnn  # noqa: F401

    _program()


def convert(task: Task) -> None:
    command = [_program(), MODEL_FILE, *_traced_inputs(task), *_flags(task.options, task.precision)]
    Path(COMMAND).write_text(shlex.join(["pnnx", *command[1:]]), encoding="utf-8")
    done = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    print(done.stderr, end="", file=sys.stderr, flush=True)
    # pnnx exits 0 with what it could not convert left in the file, and only these lines say why.
    complaints = list(dict.fromkeys(COMPLAINT.findall(done.stderr)))[:MOST_COMPLAINTS]
    task.notes.extend(CONVERTER_SAID + each.strip()[:200] for each in complaints)
    if not 0 <= done.returncode < WINDOWS_CRASHES:
        raise Died(-done.returncode)
    if not Path(USAGE).exists():
        raise RuntimeError("The converter wrote no model.")


def _traced_inputs(task: Task) -> list[str]:
    if all(value.dtype == np.float32 and value.ndim for value in task.inputs.values()):
        shapes = ",".join(f"[{','.join(map(str, value.shape))}]f32" for value in task.inputs.values())
        return [f"inputshape={shapes}"] if shapes else []
    # inputshape cannot spell a scalar, and its made-up integers can be out of range as indices.
    for position, value in enumerate(task.inputs.values()):
        np.save(f"in{position}.npy", value)
    return ["input=" + ",".join(f"in{position}.npy" for position in range(len(task.inputs)))]


def start(task: Task) -> Runner:
    import ncnn

    net = ncnn.Net()
    for key, value in fields_for(task.options, task.precision).items():
        setattr(net.opt, key, value)
    if net.load_param(PARAM) or net.load_model(WEIGHTS):
        raise RuntimeError("The runtime cannot load the converted model.")
    if _on_vulkan(task.options):
        _note_vulkan(net, task)
    elif task.precision == "fp16":
        task.notes.append(
            "pnnx stores the weights in fp16, and ncnn computes in fp16 only on CPUs that can, such as ARMv8.2. "
            "On x86 this run checks the weights' rounding alone."
        )
    # Only this generated script says which axis of a blob was taken as the batch.
    usage = Path(USAGE).read_text(encoding="utf-8") if Path(USAGE).exists() else None
    # No names survive pnnx. They do in the files of the older onnx2ncnn.
    blobs = {blob.name for blob in net.blobs()} if task.given and "in0" not in net.input_names() else set()
    fed = {name: name if name in blobs else f"in{position}" for position, name in enumerate(task.inputs)}
    read = [(spec, spec.name if spec.name in blobs else f"out{at}") for at, spec in enumerate(task.outputs)]
    read += [(spec, spec.name) for spec in task.inner if spec.name in blobs]

    def run(inputs: Inputs) -> Readings:
        extractor = net.create_extractor()
        extractor.set_light_mode(not task.inner)
        for name, value in inputs.items():
            data = np.array(value, np.float32 if value.dtype.kind == "f" else np.int32, order="C", ndmin=1)
            style, axis = batch_axis(usage, fed[name], data.shape)
            data = np.ascontiguousarray(data.squeeze(axis)) if style == "squeeze" else data
            mat = ncnn.Mat(data, batch_index=axis) if style == "batch_index" else ncnn.Mat(data)
            extractor.input(fed[name], mat.clone())
        for spec, blob in read:
            status, mat = extractor.extract(blob)
            if not (status or mat.empty()):
                yield spec.name, _array(mat, spec, *batch_axis(usage, blob, spec.shape))
            elif not spec.optional:
                raise RuntimeError(f"The runtime cannot compute an output (status {status}).")

    return run


def _note_vulkan(net: Any, task: Task) -> None:
    """With no device, and for a layer with no shader, ncnn uses the CPU and says nothing. So it does with fp16."""
    import ncnn

    layers = [layer for layer in net.layers() if layer.type not in COMPUTE_NOTHING]
    on_cpu = sum(not (net.opt.use_vulkan_compute and layer.support_vulkan) for layer in layers)
    task.fallback = Fallback("Vulkan", on_cpu, len(layers)) if on_cpu else None
    if net.opt.use_vulkan_compute:
        narrow = "float16 arithmetic" if net.opt.use_fp16_arithmetic else "float32 arithmetic"
        task.notes.append(
            f"Vulkan's device was {ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()}, with {narrow}."
        )


def _array(mat: Any, spec: TensorSpec, style: str, axis: int) -> np.ndarray:
    value = mat.numpy(batch_index=axis) if style == "batch_index" else mat.numpy()
    value = np.array(np.expand_dims(value, axis) if style == "squeeze" else value)
    if not spec.dtype.startswith("float") and value.dtype == np.float32 and _holds_integer_bits(value):
        value = value.view(np.int32)
    same_but_for_ones = [size for size in value.shape if size != 1] == [size for size in spec.shape if size != 1]
    return value.reshape(spec.shape) if same_but_for_ones else value  # ncnn has no rank above 4.


def batch_axis(usage: str | None, blob: str, shape: tuple[int, ...]) -> tuple[str, int]:
    if usage is None:
        return ("squeeze", 0) if len(shape) > 1 and shape[0] == 1 else ("", NO_BATCH_AXIS)
    found = re.search(rf"\b{re.escape(blob)}\.[^\n]*?(batch_index|squeeze)[=(](\d+)", usage)
    return (found[1], int(found[2])) if found else ("", NO_BATCH_AXIS)


def _files(param: Path) -> dict[str, Path]:
    script = param.with_name(f"{param.stem.removesuffix('.ncnn')}_ncnn.py")
    return {PARAM: param, WEIGHTS: param.with_suffix(".bin"), USAGE: script}


def _holds_integer_bits(value: np.ndarray) -> bool:
    """A Mat has no type. Read as floats, integers are denormals or NaN; real floats here would be whole numbers."""
    return not bool((value == np.round(value)).all())


def script(options: Mapping[str, str], precision: str) -> str:
    return part_of("ncnn", FLAGS=_flags(options, precision), FIELDS=fields_for(options, precision))


BACKEND = Backend(
    name="ncnn",
    summary="pnnx and ncnn",
    package="pnnx",
    version="20261020",
    python=">=3.11,<3.14",
    requirements=lambda version: [f"pnnx=={version}", f"ncnn<=1.0.{version}", "numpy<3"],
    install_flags=("--no-deps",),
    issues="https://github.com/Tencent/ncnn/issues",
    no_wheels=("Windows ARM",),
    environment={"GOMP_SPINCOUNT": "3000"},  # Its threads spin as they wait, and run 15 times slower beside other work.
    load=load,
    convert=convert,
    start=start,
    script=script,
    options=OPTIONS,
    switches=(
        Switch("use_vulkan_compute", ("false",), "runs it on the CPU", ships=False, if_given=True, converts=False),
        Switch("use_winograd_convolution", ("false",), "turns ncnn's Winograd convolutions off", converts=False),
        Switch("use_packing_layout", ("false",), "turns ncnn's packed layouts off", converts=False),
        Switch("optlevel", ("1",), "makes pnnx optimise less"),
    ),
    resizes=True,
    side_by_side=True,
    stock=Stock({}, "fp16=0 to pnnx, which stores float16 weights otherwise"),
    reported=("ncnn",),
    artifact=Artifact((".param",), _files),
)
