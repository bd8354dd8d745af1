"""Models converted by the stock tools, as a user would do it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from helpers import build, noise, save

from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

MNN = "import sys, _tools; _tools.mnnconvert(['x', '-f', 'ONNX', '--modelFile', 'm.onnx', '--MNNModel', 'm.mnn'])"
OPENVINO = (
    "import sys; sys.modules['openvino_telemetry'] = None; import openvino as ov;"
    "ov.save_model(ov.Core().read_model('m.onnx'), 'm.xml', compress_to_fp16=False)"
)
PNNX = (
    "import importlib.util as u, os, subprocess;"
    "subprocess.run([os.path.dirname(u.find_spec('pnnx').origin) + '/pnnx', 'm.onnx', 'fp16=0'])"
)


def network(activation="Tanh (first)", seed=0):
    text = f"""g (float[1,3,12,16] x) => (float[1,4,12,16] y) {{
        first = Conv <kernel_shape=[3,3], pads=[1,1,1,1], strides=[1,1]> (x, w1)  act = {activation}
        second = Conv <kernel_shape=[1,1], strides=[1,1]> (act, w2)  y = Sigmoid (second) }}"""
    return build(text, w1=noise(8, 3, 3, 3, scale=0.3), w2=noise(4, 8, 1, 1, scale=0.4, seed=seed))


def convert(model, target, *flags):
    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    shutil.copy(save(model), folder / "m.onnx")
    np.save(folder / "samples.npy", np.random.default_rng(0).uniform(-1, 1, (8, 12, 16, 3)).astype(np.float32))
    python = environments.install(parse_target(target))
    line, file = {
        "tflite": ([python.with_name("onnx2tf"), "-i", "m.onnx", "-o", ".", *flags], "m_float32.tflite"),
        "mnn": ([python, "-c", MNN], "m.mnn"),
        "openvino": ([python, "-c", OPENVINO], "m.xml"),
        "ncnn": ([python, "-c", PNNX], "m.ncnn.param"),
    }[target]
    settings = {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(line, cwd=folder, env=os.environ | settings, check=True, capture_output=True)
    return folder / file
