"""The ncnn target's part of a reproducer."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import ncnn
import numpy as np

FLAGS = []
FIELDS = {}
CONVERTED_AT = []
TWO_SIZES = False


def run(model, inputs, expected):
    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    shutil.copy(model, "m.onnx")
    shapes = ",".join(f"{shape}".replace(" ", "") for shape in CONVERTED_AT)
    sizes = [f"inputshape={shapes}"] if shapes and not TWO_SIZES else []  # With none, pnnx makes up two.
    subprocess.run([pnnx, "m.onnx", *sizes, *FLAGS], check=True)
    net = ncnn.Net()
    for key, value in FIELDS.items():
        setattr(net.opt, key, value)
    assert not (net.load_param("m.ncnn.param") or net.load_model("m.ncnn.bin")), "ncnn cannot load the model"
    batches = re.findall(r"(\w+)\.numpy\(.*?batch_index=(\d+)", Path("m_ncnn.py").read_text())
    axes = {blob: {"batch_index": int(axis)} for blob, axis in batches}
    extractor, outputs = net.create_extractor(), []
    for i, x in enumerate(inputs.values()):
        x = np.array(x, "float32" if x.dtype.kind == "f" else "int32", ndmin=1)
        extractor.input(f"in{i}", ncnn.Mat(x, **axes.get(f"in{i}", {})).clone())
    for i, want in enumerate(expected.values()):
        status, mat = extractor.extract(f"out{i}")
        assert not status, "ncnn cannot compute an output"
        y = np.array(mat.numpy(**axes.get(f"out{i}", {})))
        outputs.append(y.reshape(want.shape) if y.squeeze().shape == want.squeeze().shape else y)
    return outputs
