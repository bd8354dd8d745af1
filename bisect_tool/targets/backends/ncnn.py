"""pnnx and the ncnn runtime. pnnx's Python package needs torch, so the program in its wheel is run directly."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import ncnn_quantiser, quantising
from .base import (
    CONVERTER_SAID,
    MODEL_FILE,
    WEIGHTS_ALONE,
    WINDOWS_CRASHES,
    YES_OR_NO,
    Artifact,
    Backend,
    Died,
    Fallback,
    Inputs,
    Int8,
    Readings,
    Runner,
    Shapes,
    Shipping,
    Stock,
    Switch,
    Task,
    TensorSpec,
    choose,
    has_float16,
    never_run,
    others,
    typed,
)
from .runtimes.ncnn import Runtime, extract, feed
from .scripts import FOLDER, part_of
from .scripts.ncnn_float32 import keep_in_float32
from .scripts.ncnn_int8 import FLOAT_FILES

OPTIONS = {
    "optlevel": "0, 1 or 2 (default): how much pnnx optimises",
    "two_sizes": "true gives pnnx a second size, as inputshape2, so that free dims stay free",
    "use_vulkan_compute": "true runs it on the GPU, through Vulkan",
    "float32_layers": "in fp16, the types or names of the layers that stay in float32, with commas between them",
    "any other": "a field of ncnn.Option, such as use_winograd_convolution=false",
}
PARAM, WEIGHTS, USAGE = "model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"
UNUSED_FILES = ("pnnxbin", "pnnxonnx")  # Flags for two further copies of the weights.
KEEPER = "ncnn_float32.py"
# Those that can hold or pass on a square or a sum, and then those with weights, which cost most in float32.
LAYERS = """BinaryOp Reduction UnaryOp Split Reshape Permute Eltwise CumulativeSum Pooling Softmax LayerNorm RMSNorm
InstanceNorm GroupNorm MemoryData MatMul MultiHeadAttention SDPA InnerProduct Gemm Convolution1D Deconvolution"""
COMPUTE_NOTHING = ("Input", "MemoryData", "Noop", "Split")
NO_BATCH_AXIS = 233
COMPLAINT = re.compile(r"^(?:todo .*|.*(?:unsupported|not supported).*)$", re.M)
MOST_COMPLAINTS = 3
HALF = ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic")
ON_A_PHONE = (
    "**On a phone, ncnn's defaults differ from these.** It then stores and computes in float16, which was not run, and "
    "which can overflow or lose several per cent. Set these fields of `net.opt` before `load_param`."
)
IN_FLOAT16 = (
    "Set these fields of `net.opt` before `load_param`. The float16 ones are ncnn's defaults on a phone. Any other "
    "that is off here is on by default, and the outputs were too far off with it."
)
NO_WINOGRAD_43 = "Keep `use_winograd43_convolution` off: in int8 it needs weights of 6 bits, and these have 8."
Blob = dict[str, Any]


def _flags(options: Mapping[str, str], precision: str) -> list[str]:
    return [f"fp16={int(precision == 'fp16')}", f"optlevel={int(options.get('optlevel', '2'))}"]


def _on_vulkan(options: Mapping[str, str]) -> bool:
    return choose({"use_vulkan_compute": "false", **options}, "use_vulkan_compute", YES_OR_NO)


def fields_for(options: Mapping[str, str], precision: str) -> dict[str, Any]:
    own = dict.fromkeys(HALF, precision == "fp16") | (
        {"use_winograd43_convolution": False} if precision == "int8" else {}
    )
    given = {key: typed(value) for key, value in others(options, OPTIONS).items()}
    return {**own, "use_bf16_storage": False, "use_vulkan_compute": _on_vulkan(options), **given}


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
    for file, value in _traced_inputs(task).items():
        np.save(file, value)
    command = [_program(), *_arguments(task), *(f"{each}={os.devnull}" for each in UNUSED_FILES)]
    done = subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", errors="replace")
    print(done.stderr, end="", file=sys.stderr, flush=True)
    # pnnx exits 0 with what it could not convert left in the file, and only these lines say why.
    complaints = list(dict.fromkeys(COMPLAINT.findall(done.stderr)))[:MOST_COMPLAINTS]
    task.notes.extend(CONVERTER_SAID + each.strip()[:200] for each in complaints)
    if not 0 <= done.returncode < WINDOWS_CRASHES:
        raise Died(-done.returncode)
    if not Path(USAGE).exists():
        raise RuntimeError("The converter wrote no model.")
    if task.precision == "int8":
        ncnn_quantiser.quantise(task, (PARAM, WEIGHTS), _blobs(task)[0])
    if layers := task.options.get("float32_layers"):
        keep_in_float32(PARAM, layers)
        shutil.copyfile(FOLDER / KEEPER, KEEPER)


def _traces(task: Task) -> dict[str, dict[str, np.ndarray]]:
    """By the ending of pnnx's flags and of our files."""
    return dict(zip(("", "2"), task.traced or [task.inputs]))


def _traced_inputs(task: Task) -> dict[str, np.ndarray]:
    """By file, unless inputshape will do. It cannot spell a scalar, and its made-up integers can be bad indices."""
    if all(value.dtype == np.float32 and value.ndim for value in task.inputs.values()):
        return {}
    return {_file(nth, at): x for nth, inputs in _traces(task).items() for at, x in enumerate(inputs.values())}


def _file(nth: str, position: int) -> str:
    return f"in{position}{nth and '-'}{nth}.npy"


def _arguments(task: Task) -> list[str]:
    flags = []
    for nth, inputs in _traces(task).items() if task.inputs else ():
        files = ",".join(_file(nth, at) for at in range(len(inputs)))
        shapes = ",".join(f"[{','.join(map(str, value.shape))}]f32" for value in inputs.values())
        flags.append(f"input{nth}={files}" if _traced_inputs(task) else f"inputshape{nth}={shapes}")
    return [MODEL_FILE, *flags, *_flags(task.options, task.precision)]


def _blobs(task: Task, names: Collection[str] = ()) -> tuple[list[Blob], list[Blob]]:
    """The inputs and the tensors to read. No `names` survive pnnx. They do in the files of the older onnx2ncnn."""
    # Only this generated script says which axis of a blob was taken as the batch.
    usage = Path(USAGE).read_text(encoding="utf-8") if Path(USAGE).exists() else None

    def blob(name: str, otherwise: str, shape: tuple[int, ...]) -> Blob:
        own = name if name in names else otherwise
        return {"name": name, "blob": own, **_batch_axis(usage, own, shape)}

    inputs = [
        {**blob(name, f"in{at}", value.shape), "dtype": "float32" if value.dtype.kind == "f" else "int32"}
        for at, (name, value) in enumerate(task.inputs.items())
    ]
    read = [*task.outputs, *(spec for spec in task.inner if spec.name in names)]
    return inputs, [blob(spec.name, f"out{at}", spec.shape) for at, spec in enumerate(read)]


def start(task: Task) -> Runner:
    is_theirs = task.given and task.precision == "int8"  # ncnn2int8 makes weights that suit every kernel.
    try:
        net = Runtime(Path(), {"settings": fields_for(task.options, "fp32" if is_theirs else task.precision)}).net
    except RuntimeError:
        lacking = set() if task.given else _behind_unknown_layers()
        task.suspects = [spec.name for at, spec in enumerate(task.outputs) if f"out{at}" in lacking]
        raise
    if _on_vulkan(task.options):
        _note_vulkan(net, task)
    elif task.precision == "fp16" and net.opt.use_fp16_storage and not has_float16():
        task.notes.append(
            "pnnx stores the weights in fp16, and ncnn computes in fp16 only on CPUs that can, such as ARMv8.2. "
            "On this one, the run checks the weights' rounding alone."
        )
    has_names = task.given and "in0" not in net.input_names()
    fed, read = _blobs(task, {blob.name for blob in net.blobs()} if has_names else ())
    specs = {spec.name: spec for spec in (*task.inner, *task.outputs)}

    def run(inputs: Inputs) -> Readings:
        extractor = net.create_extractor()
        extractor.set_light_mode(not task.inner)
        for blob in fed:
            feed(extractor, blob, inputs[blob["name"]])
        for blob in read:
            spec = specs[blob["name"]]
            if (value := extract(extractor, blob, spec.optional)) is not None:
                yield spec.name, _as_in_onnx(value, spec)

    return run


def _behind_unknown_layers() -> set[str]:
    """The blobs that need a layer which pnnx could not convert, and so left in the file under its own name."""
    import ncnn

    blobs: set[str] = set()
    for line in Path(PARAM).read_text(encoding="utf-8", errors="replace").splitlines():
        if layer := re.match(r"(\S+)\s+\S+\s+(\d+)\s+(\d+)(.*)", line, re.ASCII):
            names, inputs = layer[4].split(), int(layer[2])
            if ncnn.layer_to_index(layer[1]) < 0 or blobs.intersection(names[:inputs]):
                blobs.update(names[inputs : inputs + int(layer[3])])
    return blobs


def ship(task: Task) -> Shipping:
    settings, (inputs, outputs) = fields_for(task.options, task.precision), _blobs(task)
    if not (_on_vulkan(task.options) or has_float16()) and (half := [key for key in HALF if settings[key]]):
        raise never_run(half[0])
    values = Runtime(Path(), {"settings": settings, "inputs": inputs, "outputs": outputs})([*task.inputs.values()])
    for blob, spec, value in zip(outputs, task.outputs, values):
        is_float = spec.dtype.startswith("float") or (value.any() and not _holds_integer_bits(value))
        blob |= {"file_dtype": "float32" if is_float else "int32", "file_shape": value.shape}
    on_a_phone = IN_FLOAT16 if settings["use_fp16_storage"] else ON_A_PHONE
    commands, private = [["pnnx", *_arguments(task)]], [*_traced_inputs(task)]
    shipping = Shipping(settings, inputs, outputs, [PARAM, WEIGHTS], commands, private, [on_a_phone])
    if layers := task.options.get("float32_layers"):
        commands.append(["python", KEEPER, PARAM, layers])
        shipping.scripts.append(KEEPER)
    if task.precision == "int8":
        commands += [*(["mv", *pair] for pair in zip((PARAM, WEIGHTS), FLOAT_FILES)), ["python", quantising.SCRIPT]]
        private += quantising.PRIVATE
        shipping.scripts.append(quantising.SCRIPT)
        has_3_by_3 = re.search(r"^Convolution .* 1=3\b", Path(PARAM).read_text(encoding="utf-8"), re.M)
        shipping.advice.extend([NO_WINOGRAD_43] if has_3_by_3 and task.calibration_method != WEIGHTS_ALONE else [])
    return shipping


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


def _as_in_onnx(value: np.ndarray, spec: TensorSpec) -> np.ndarray:
    if not spec.dtype.startswith("float") and value.dtype == np.float32 and _holds_integer_bits(value):
        value = value.view(np.int32)
    same_but_for_ones = [size for size in value.shape if size != 1] == [size for size in spec.shape if size != 1]
    return value.reshape(spec.shape) if same_but_for_ones else value  # ncnn has no rank above 4.


def _batch_axis(usage: str | None, blob: str, shape: tuple[int, ...]) -> dict[str, int]:
    if usage is None:
        return {"squeeze": 0} if len(shape) > 1 and shape[0] == 1 else {}
    found = re.search(rf"\b{re.escape(blob)}\.[^\n]*?(batch_index|squeeze)[=(](\d+)", usage)
    return {found[1]: int(found[2])} if found else {}


def _files(param: Path) -> dict[str, Path]:
    script = param.with_name(f"{param.stem.removesuffix('.ncnn')}_ncnn.py")
    return {PARAM: param, WEIGHTS: param.with_suffix(".bin"), USAGE: script}


def _holds_integer_bits(value: np.ndarray) -> bool:
    """A Mat has no type. Read as floats, integers are denormals or NaN; real floats here would be whole numbers."""
    return not bool((value == np.round(value)).all())


def script(options: Mapping[str, str], precision: str) -> str:
    two_sizes = choose({"two_sizes": "false", **options}, "two_sizes", YES_OR_NO)
    return part_of("ncnn", TWO_SIZES=two_sizes, FLAGS=_flags(options, precision), FIELDS=fields_for(options, precision))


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
    ship=ship,
    runtime=("ncnn",),
    in_float16=lambda options: fields_for(options, "fp16")["use_fp16_storage"] and not _on_vulkan(options),
    float32_arithmetic=dict.fromkeys(HALF, "false"),
    int8=Int8.OWN_SELECTIVE,
    calibrations=("minmax", "mse", WEIGHTS_ALONE),
    keeps_names=False,
    options=OPTIONS,
    switches=(
        Switch("use_vulkan_compute", ("false",), "runs it on the CPU", ships=False, if_given=True, converts=False),
        Switch(
            "use_winograd63_convolution",
            ("false",),
            "turns off the largest Winograd tiles, which lose most in float16",
            converts=False,
            for_operators="Conv",
            for_float16=True,
        ),
        Switch("float32_layers", tuple(LAYERS.split()), "keeps layers of those types in float32", for_float16=True),
        Switch(
            "use_winograd_convolution",
            ("false",),
            "turns ncnn's Winograd convolutions off",
            converts=False,
            for_operators="Conv",
        ),
        Switch("use_packing_layout", ("false",), "turns ncnn's packed layouts off", converts=False),
        Switch("two_sizes", ("true",), "gives pnnx a second size, as inputshape2, so that free dims stay free"),
        Switch("optlevel", ("1",), "makes pnnx optimise less"),
    ),
    resizes=True,
    shapes=Shapes.NO_TENSORS,
    two_sizes="two_sizes",
    side_by_side=True,
    stock=Stock(
        {}, f"fp16=0 to pnnx, which stores float16 weights otherwise, and on a phone turn off {', '.join(HALF)}"
    ),
    reported=("ncnn",),
    artifact=Artifact((".param",), _files),
)
