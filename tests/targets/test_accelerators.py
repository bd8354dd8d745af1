"""Vulkan on Mesa's software driver, Rockchip's simulator, and the files and flags of other vendors' tools."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
from helpers import blamed, build, diagnose, noise, save

from bisect_tool.targets import environments
from bisect_tool.targets.backends.commands import Commands
from bisect_tool.targets.backends.recipe import values_of
from bisect_tool.targets.backends.scripts import tensorrt as tensorrt_script
from bisect_tool.targets.backends.tensorrt import plan_in
from bisect_tool.targets.check import check_setup
from bisect_tool.targets.registry import parse_target
from bisect_tool.versions.index import releases_from

VULKAN = {"use_vulkan_compute": "true"}


def around(middle, output="1,4,6,8", **weights):
    return build(f"g (float[1,4,6,8] x) => (float[{output}] y) {{ a = Sin (x)  {middle}  y = Abs (b) }}", **weights)


def has_script(result):
    return (result.folder / result.findings[0].reproducer / "reproduce.py").exists()


@pytest.mark.system
def test_vulkan_cannot_cube_a_negative_number():
    result = diagnose(around("b = Pow (a, three)", three=np.float32(3)), "ncnn", options=VULKAN)
    assert (blamed(result), result.findings[0].proved, has_script(result)) == ([("operator", ["b"])], True, True)


@pytest.mark.system
def test_float16_overflows_on_vulkan_where_the_x86_cpu_hides_it():
    model = around("big = Mul (a, k)  square = Mul (big, big)  b = Sqrt (square)", k=np.float32(500))
    result = diagnose(model, "ncnn", precision="fp16", options=VULKAN)
    assert blamed(result) == [("precision", ["square"])]
    assert any("with float16 arithmetic" in each for each in result.warnings)
    assert "use_vulkan_compute=false" in [cause.option for cause in result.findings[0].causes]


def test_vulkan_with_no_driver_is_no_match(monkeypatch):
    for variable in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES"):
        monkeypatch.setenv(variable, "none.json")
    result = diagnose(around("b = Relu (a)"), "ncnn", options=VULKAN)
    assert (result.verdict, "ran on the CPU" in result.reason) == ("inconclusive", True)


@pytest.mark.heavy
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_rknn_conforms_with_no_torch(precision):
    assert [check for check in check_setup("rknn", precision=precision) if check.fault] == []
    packages = {each.name for each in environments.folder_of(parse_target("rknn")).glob("lib/*/site-packages/*")}
    assert packages & {"rknn", "torch", "nvidia"} == {"rknn"}


@pytest.mark.heavy
def test_rknn_crashes_on_a_cubic_resize():
    model = around('b = Resize <mode="cubic"> (a, , s)', "1,4,9,12", s=np.float32([1, 1, 1.5, 1.5]))
    result = diagnose(model, "rknn", precision="fp16")
    assert (blamed(result), has_script(result)) == ([("crash", ["b"])], True)


@pytest.mark.heavy
def test_the_snapshot_of_rknns_accuracy_analysis_is_read():
    np.save("x.npy", noise(1, 4, 6, 8))
    save(around("b = Tanh (a)")).rename("m.onnx")
    analyse = parse_target("rknn").backend.script({}, "fp16")
    analyse += 'built("m.onnx", {"x": np.load("x.npy")}, CONFIG).accuracy_analysis(["x.npy"])'
    subprocess.run([environments.install(parse_target("rknn")), "-c", analyse], check=True)
    assert diagnose(around("b = Tanh (a)"), None, dumps="snapshot", precision="fp16").verdict == "match"
    assert blamed(diagnose(around("b = Cos (a)"), None, dumps="snapshot", precision="fp16")) == [("operator", ["b"])]


def test_a_file_from_litert_torch_keeps_torchs_layout_and_its_boxes_are_scaled_back():
    """litert-torch 0.10.0 made the file, from: x.flatten(2) / [6,4,6,4,1,6,4,1,6,4,1] on axis 1, and x.abs()."""
    text = "g (float[1,11,4,6] x) => (float[1,11,24] y, float[1,11,4,6] z) { y = Reshape (x, s)  z = Abs (x) }"
    model = build(text, s=np.array([1, 11, 24]))
    file = Path("pose.tflite")
    file.write_bytes((Path(__file__).parents[1] / "stored/litert-torch/pose.tflite").read_bytes())
    assert diagnose(model, None, converted=file).verdict == "diverges"
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("metadata.json", json.dumps({"task": "pose", "names": {"0": "a"}, "kpt_shape": [2, 3]}))
    result = diagnose(model, None, converted=file)
    assert (result.verdict, any("multiplied by its width" in each for each in result.warnings)) == ("match", True)


def test_an_engine_from_ultralytics_loses_its_header_and_no_other_loses_anything():
    header, plan = json.dumps({"names": {"0": "猫"}}).encode(), b"ftrt" + bytes(range(256))
    assert plan_in(len(header).to_bytes(4, "little") + header + plan) == plan_in(plan) == plan


@pytest.mark.parametrize(("flags", "asked"), [({"STRONGLY_TYPED": 1}, 2), ({"STRONGLY_TYPED": 0}, 1), ({}, 0)])
def test_tensorrt_is_asked_for_strong_types_only_if_it_has_the_flag(flags, asked, monkeypatch):
    trt = MagicMock(NetworkDefinitionCreationFlag=type("Flags", (), flags))
    trt.Builder().create_network().num_inputs = 0
    trt.Builder().build_serialized_network.return_value = b""
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    tensorrt_script.build("model.onnx", {}, None, "fp32", False, 3)
    trt.Builder().create_network.assert_called_with(asked)


def test_tensorrts_releases_are_listed_though_they_are_source():
    older = releases_from("tensorrt", "11.0.0.114", False, Path(sys.executable), wheels_only=False)
    assert next(older).startswith("10.")


@pytest.mark.parametrize(
    ("precision", "options", "flags"),
    [
        ("fp16", {}, {"--use_xnnpack=true", "--xnnpack_force_fp16=true"}),
        ("fp16", {"delegate": "--use_gpu=true"}, {"--use_gpu=true", "--gpu_precision_loss_allowed=true"}),
        ("fp32", {}, set()),
    ],
)
def test_benchmark_model_gets_the_delegate_that_its_precision_needs_and_may_not_fall_back(precision, options, flags):
    recipe, shapes = parse_target("benchmark_model.toml").backend.recipe, {"x": ((1,), "float32")}
    steps = Commands(recipe, values_of(recipe, options, precision), Path(), shapes, {"y": shapes["x"]})
    given = {flag for flag in steps.fill(recipe["run"]["command"]) if flag.endswith("=true")}
    assert given >= flags | {"--require_full_delegation=true"}
    assert ("--use_xnnpack=true" in given) == ("--use_xnnpack=true" in flags)
