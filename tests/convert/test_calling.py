"""What a shipped folder tells an application: the preprocessing, the shapes, the runtime and its settings."""

import json

import numpy as np
import onnxruntime
import pytest
from helpers import build, noise, save
from PIL import Image
from shipped import SHIP, packed

import bisect_tool
from bisect_tool.convert.cpp.program import cpp_sources
from bisect_tool.convert.cpp.spelling import identifiers

RELU = build("g (float[N,4] x) => (float[N,4] y) { y = Relu (x) }")


def test_the_preprocessing_is_recorded_for_the_input_that_was_an_image():
    model = build("g (float[1,3,4,4] x, float[1,3,4,4] bias) => (float[1,3,4,4] y) { y = Add (x, bias) }")
    Image.fromarray(np.arange(90, dtype=np.uint8).reshape(5, 6, 3)).save("hush.png")
    np.save("bias.npy", noise(1, 3, 4, 4))
    image = {"fit": "letterbox", "mean": (0.25, 0.5, 0.75), "scale": (2.0,), "bgr": True}
    result = bisect_tool.convert(save(model), "onnxruntime", inputs=["x=hush.png", "bias=bias.npy"], image=image)
    described, readme = json.loads((result.ship / "model.json").read_text()), (result.ship / "README.md").read_text()
    recorded = {"mean": [0.25, 0.5, 0.75], "scale": [2], "short_side": None, "size": None, "channel_axis": 1}
    assert [each.get("image") for each in described["accepts"]] == [image | recorded, None]
    assert described["runtime"] == {"package": "onnxruntime", "version": onnxruntime.__version__}
    assert all(
        each in readme for each in ("grey, which is 114", "order BGR", "0.25, 0.5, 0.75", onnxruntime.__version__)
    )
    assert not [file for file in result.ship.iterdir() if b"hush" in file.read_bytes()]


def test_an_outputs_shape_follows_from_the_graph_and_not_from_what_it_declares():
    text = """g (float[N,past] a, float[N,new] b) => (float[2,7] joined, float[?,?] flat, int64[?,?] found) {
        joined = Concat <axis=1> (a, b, b)  flat = Flatten <axis=0> (a)  found = NonZero (a) }"""
    with packed(build(text), "onnxruntime", {"a": noise(2, 1), "b": noise(2, 3)}) as folder:
        assert [(each["shape"], each["dims"]) for each in folder.package.described["outputs"]] == [
            ([None, None], ["N", "past + 2*new"]),
            ([1, None], [None, "N*past"]),
            ([2, None], [None, None]),
        ]
    assert "[N,past + 2*new]" in folder.readme
    assert not [each for each in ("image", "Kotlin", "GPU", "cache") if each in folder.readme]


def test_kotlin_and_cpp_have_the_settings_that_were_checked():
    with packed(RELU, "tflite", {"x": noise(2, 4)}, options={"resolver": "builtin", "threads": "2"}) as folder:
        assert folder.package.described["runtime"]["package"] == "ai-edge-litert"
    assert all(each in folder.readme for each in ("setNumThreads(2).setUseXNNPACK(false)", "resizeInput"))
    assert all(each in (SHIP / "runtime.h").read_text() for each in ("WithoutDefaultDelegates", "SetNumThreads(2)"))


@pytest.mark.parametrize(
    ("target", "settings", "lines"),
    [
        ("ncnn", {"use_fp16_storage": True, "num_threads": 2}, ["opt.use_fp16_storage = true;", "num_threads = 2;"]),
        ("mnn", {"runtime_manager": {"precision": "low"}, "set_hint": [[3, 0]]}, ["Precision_Low;", "HintMode(3), 0)"]),
        ("openvino", {"device": "CPU", "properties": {"A": 'f16"'}}, ['properties["A"] = "f16\\042";']),
        ("ncnn", {"a = 1; exit(0); b": True}, None),
        ("mnn", {"runtime_manager": {"memory": "low"}, "set_hint": []}, None),
        ("onnxruntime", {"session": {"providers": ["CUDAExecutionProvider"]}}, None),
        ("tensorrt", {}, None),
    ],
)
def test_a_setting_is_in_the_cpp_or_there_is_no_cpp(target, settings, lines):
    with packed(RELU, "onnxruntime", {"x": noise(2, 4)}) as folder:
        described = folder.package.described | {"target": target, "settings": settings}
    described["inputs"][0]["blob"], described["outputs"][0]["blob"] = "in0", "out0"
    sources = cpp_sources(described, [])
    assert all(each in sources["runtime.h"] for each in lines) if lines else sources == {}


def test_names_become_distinct_plain_words():
    names = ["x", "X", "x_2", "/x:", "../int", "", "图"]
    assert [*identifiers("in", names).values()] == ["in_x", "in_x_2", "in_x_2_2", "in_x_3", "in_int", "in", "in_2"]
