"""Small graphs written as ONNX text, and ways to run them."""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import bisect_tool

RUNS = tempfile.TemporaryDirectory()


def noise(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


def build(text, opset=17, **weights):
    """A model from `g (inputs) => (outputs) { ... }`. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>\n{text}')
    if not model.functions:
        del model.opset_import[1]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    _name_nodes(model.graph.node)
    for function in model.functions:
        _name_nodes(function.node)
    return model


def _name_nodes(nodes):
    for node in nodes:
        node.name = node.name or node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g.node)


def save(model, name="model.onnx"):
    path = Path(tempfile.mkdtemp(dir=".")).absolute() / name
    path.write_bytes(model.SerializeToString())
    return path


def diagnose(model, target, **arguments):
    return bisect_tool.bisect(save(model), target, **arguments)


def command(*arguments, **settings):
    """Without the lines that fill a silence, which come and go with the machine's speed."""
    line = [sys.executable, "-m", "bisect_tool", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=600, **settings)
    done.stderr = re.sub(r"(?m)^ *[\d.]+ s  working  .*\n", "", done.stderr)
    return done


def blamed(result):
    return [(finding.kind, list(finding.nodes)) for finding in result.findings]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@cache
def _run_once(case):
    model, target, settings = case()
    home = Path(tempfile.mkdtemp(dir=RUNS.name))
    (home / "model.onnx").write_bytes(model.SerializeToString())
    return bisect_tool.bisect(home / "model.onnx", target, out=home / "run", **settings).folder


def copy_of_run(case):
    """`case` gives a model, a target and settings. Its run is made once, and every test gets its own copy."""
    return shutil.copytree(_run_once(case), Path(case.__name__))
