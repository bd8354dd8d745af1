"""Per-layer dumps from a device, and MACE's deployment file."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pytest
from converted_files import network
from helpers import blamed, build, command, diagnose, noise

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.mace import read_deployment
from bisect_tool.reference.runtime import Reference

X = noise(1, 3, 12, 16)
STYLES = {
    "mace": lambda name, value: np.moveaxis(value, 1, -1).tofile(
        f"dumps/model_{'input' if name == 'x' else 'out'}_{re.sub('[^a-z]', '_', name)}"
    ),
    "qnn": lambda name, value: np.moveaxis(value, 1, -1).tofile(f"dumps/Result_0/{re.sub('[^a-z]', '_', name)}.raw"),
    "npy": lambda name, value: np.save(f"dumps/{name.replace('/', '_')}.npy", value),
    "qnn native": lambda name, value: value.tofile(f"dumps/{re.sub('[^a-z]', '_', name)}_native.raw"),
    "rknn board": lambda name, value: np.save(
        f"dumps/0{len(name):02}_ConvClip_{name.replace('/', '_')}_shape_{'_'.join(map(str, value.shape))}_float.npy",
        value,
    ),
}


def slashed(model):
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["/block/act" if name == "act" else name for name in names]
    return model


def dump(model, style, without=()):
    Path("dumps/Result_0" if style == "qnn" else "dumps").mkdir(parents=True)
    for name, value in Reference(Graph(slashed(model)), {"x": X}, Path(), 2**28).values.items():
        if name not in without:
            STYLES[style](name, value)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("on_device", "found"), [("Tanh", []), ("Softsign", [("operator", ["act"])])])
def test_replay_alone_finds_the_layer(style, on_device, found):
    dump(network(f"{on_device} (first)"), style)
    result = diagnose(slashed(network()), None, dumps="dumps")
    assert (blamed(result), result.stats.conversions, result.target.name) == (found, 0, "dumps")
    assert np.array_equal(np.load(result.folder / "inputs.npz")["x"], X)
    assert all(finding.proved for finding in result.findings)


def test_a_missing_layer_widens_the_finding_and_missing_inputs_are_asked_for():
    dump(network("Softsign (first)"), "qnn", without=("x", "first"))
    with pytest.raises(UsageError, match="with --input"):
        diagnose(slashed(network()), None, dumps="dumps")
    result = diagnose(slashed(network()), None, dumps="dumps", inputs={"x": X})
    assert blamed(result) == [("fusion", ["first", "act"])]


def test_one_transposed_tensor_is_a_fault_and_no_layout():
    def model(order):
        steps = f"a = Sin (x)  b = Cos (a)  c = Tanh (b)  y = Transpose <perm={order}> (c)"
        return build(f"g (float[1,4,4,4] x) => (float[1,4,4,4] y) {{ {steps} }}")

    Path("dumps").mkdir()
    for name, value in Reference(Graph(model([0, 2, 3, 1])), {"x": noise(1, 4, 4, 4)}, Path(), 2**28).values.items():
        np.save(f"dumps/{name}.npy", value)
    assert blamed(diagnose(model([0, 1, 2, 3]), None, dumps="dumps")) == [("operator", ["y"])]


DEPLOYMENT = """library_name: demo
models:
  net:
    platform: onnx
    model_file_path: https://example.invalid/models/net.onnx
    model_sha256_checksum: {checksum}
    subgraphs:
      - input_tensors: x
        input_shapes:
          - 1,12,16,3
        input_ranges: 2,3
        output_tensors: y
        output_shapes: 1,000
    runtime: cpu+gpu
"""


def deployment(*changes):
    Path("net.onnx").write_bytes(network().SerializeToString())
    text = DEPLOYMENT.format(checksum=hashlib.sha256(Path("net.onnx").read_bytes()).hexdigest())
    for old, new in changes:
        text = text.replace(old, new)
    Path("net.yml").write_bytes(text.encode())
    return "net.yml"


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [("\n", "\r\n"), ("library", "\ufefflibrary"), ("onnx\r\n    model_file", "ONNX\r\n    model_file")],
        [("\n          - 1,12,16,3", " [1, 12, 16, 3]"), ("2,3", "[2, 3]")],
        [
            ("    subgraphs:\n      - ", "    "),
            ("\n        ", "\n    "),
            ("1,12,16,3", "1,3,12,16\n    input_data_formats: nchw"),
        ],
    ],
)
def test_a_deployment_file_gives_shapes_ranges_and_the_threshold(changes):
    result = bisect_tool.bisect(deployment(*changes), "onnxruntime")
    x = np.load(result.folder / "inputs.npz")["x"]
    assert (result.verdict, result.setup.metric, result.setup.threshold) == ("match", "cosine", 0.995)
    assert (x.shape, x.min() >= 2, x.max() <= 3) == ((1, 3, 12, 16), True, True)


@pytest.mark.converter
def test_validation_data_are_nhwc_and_check_tensors_replace_the_outputs():
    np.moveaxis(X, 1, -1).tofile("photo.npy")
    more = "check_tensors: [act]\n        validation_inputs_data: [photo.npy]\n        output_tensors"
    result = bisect_tool.bisect(deployment(("output_tensors", more), ("cpu+gpu", "dsp")), "mnn")
    assert ([each.tensor for each in result.outputs], result.setup.threshold) == (["act"], 0.98)
    assert np.array_equal(np.load(result.folder / "inputs.npz")["x"], X)
    assert command("show", result.folder, "act", "--measure").returncode == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("platform: onnx", "platform: tensorflow"), "describes a tensorflow model"),
        (("models/net.onnx", "other.onnx"), "nothing is fetched. Download it yourself, to 'other.onnx'"),
        (("checksum: ", "checksum: 0"), "not its model_sha256_checksum"),
        (("    platform", "  platform"), "indentation"),
        (("1,12,16,3", "1,12,12,3"), "The model expects 'x' float32[1,3,12,16]"),
        (("input_tensors: x", "input_tensors: data"), "has the input_tensors 'data'"),
        (("output_tensors: y", "output_tensors: z"), "no tensor of that name"),
        (("library_name: demo", "a: " + "[" * 5000), "no valid MACE deployment file"),
    ],
)
def test_a_deployment_file_that_cannot_be_used_names_the_cause(change, words):
    with pytest.raises(UsageError) as error:
        bisect_tool.bisect(deployment(change), "onnxruntime")
    assert words in str(error.value)


def test_native_dumps_of_two_bytes_are_float16_only_if_that_is_said():
    model = build("g (float[1,64] x) => (float[1,64] y) { y = Relu (x) }")
    Path("dumps/Result_0").mkdir(parents=True)
    np.maximum(x := noise(1, 64), 0).astype(np.float16).tofile("dumps/Result_0/y_native.raw")
    assert diagnose(model, None, dumps="dumps", inputs={"x": x}, precision="fp16").verdict == "match"
    with pytest.raises(UsageError, match="integers with no scale"):
        diagnose(model, None, dumps="dumps", inputs={"x": x})
    np.maximum(x, 0).tofile("dumps/Result_0/y.raw")
    assert diagnose(model, None, dumps="dumps", inputs={"x": x}).verdict == "match"


@pytest.mark.parametrize(
    ("runtime", "threshold"),
    [
        ("dsp", 0.98),
        ("htp", 0.98),
        ("hexagon\n    validation_threshold: {DSP: 0.9}", 0.9),
        ("dsp\n    quantize: 1\n    validation_threshold: {HEXAGON: 0.9, QUANTIZE: 0.5}", 0.9),
        ("gpu\n    quantize_large_weights: 1", 0.98),
    ],
)
def test_the_thresholds_are_maces(runtime, threshold):
    assert read_deployment(Path(deployment(("cpu+gpu", runtime)))).threshold == threshold


def test_named_subgraphs_are_checked_as_the_whole_that_they_make():
    parts = """    input_tensors: [x]
    output_tensors: [y]
    subgraphs:
      head: {runtime: cpu, input_tensors: act, input_shapes: "1,12,16,8", output_tensors: y}
      body: {runtime: gpu, input_tensors: x, input_shapes: "1,12,16,3", output_tensors: act}
"""
    text = Path(deployment()).read_text()
    Path("net.yml").write_text(text[: text.index("    subgraphs")] + parts)
    found = read_deployment(Path("net.yml"))
    assert ([(each.name, each.shape) for each in found.inputs], found.outputs) == ([("x", (1, 12, 16, 3))], ("y",))
    assert found.threshold == 0.995
