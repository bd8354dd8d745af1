"""Tool chains as commands, and targets from other packages."""

import codecs
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from devices import needs_sshd, program_for, recipe, running_board
from helpers import blamed, build, command, diagnose, noise
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bisect_tool.cli.values import parse_options
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.targets import environments
from bisect_tool.targets.backends.commands import Commands
from bisect_tool.targets.backends.recipe import values_of
from bisect_tool.targets.check import check_setup
from bisect_tool.targets.registry import parse_target

DOCS = Path(__file__).parents[2] / "docs"


def faults(*arguments, **settings):
    return {check.title: check.fault for check in check_setup(*arguments, **settings) if check.fault}


def test_a_recipe_finds_a_real_fault_and_writes_a_reproducer():
    python = environments.install(parse_target("onnxruntime==1.31.1"))
    text = """g (float[1,3,6,8] x) => (float[1,3,6,8] y) {
        a = Sin (x)  pad = Pad (a, pads)  b = MaxPool <kernel_shape=[3,3]> (pad)  y = Neg (b) }"""
    model = build(text, pads=np.array([0, 0, 1, 1] * 2))
    result = diagnose(model, recipe(), options={"python": str(python)}, ranges={"x": (-1, -0.1)})
    assert (blamed(result), result.target.name) == ([("fusion", ["pad", "b"])], "vendor.toml")
    assert (result.folder / result.findings[0].reproducer / "reproduce.py").exists()
    assert any("not marked as having run" in warning for warning in result.warnings)


def test_the_tools_see_no_name_from_the_model():
    odd = '"../--x:1,$y"'
    text = f"""g (float[2] {odd}, int64[2] input0) => (float[2] "a b", int64[2] input1) {{
        output0 = Neg ({odd})  input1 = Abs (input0)  yes = Constant <value = bool {{1}}> ()
        "a b" = If (yes) <then_branch = t () => (float[2] p) {{ p = Add ({odd}, output0) }},
                          else_branch = e () => (float[2] q) {{ q = Abs ({odd}) }}> }}"""
    assert diagnose(build(text), recipe()).verdict == "match"


def test_check_names_a_wrong_layout_a_missing_tool_and_a_foreign_program():
    found = faults(recipe(('all.raw"\nencoding = "raw"\nchannel_last = [4]', 'all.raw"\nencoding = "raw"')))
    assert list(found) == ["lays out an image as ONNX does", "writes a reproducer that runs"]
    assert "channel_last = [4]" in found["lays out an image as ONNX does"]
    assert "cannot start no-such-tool" in str(faults(recipe(command='["no-such-tool"]')))
    assert "not a program for this machine" in str(faults(recipe(command=f'["{program_for(243)}"]')))


def test_a_python_tools_error_is_quoted_without_its_traceback():
    [fault] = faults(recipe(command='["$python", "-c", "raise IndexError(\'w is undefined\')"]')).values()
    assert fault.splitlines()[0] == "The runtime refuses it: IndexError: w is undefined"


def test_a_missing_tool_is_no_finding():
    result = diagnose(build("g (float[2] x) => (float[2] y) { y = Relu (x) }"), recipe(command='["no-such-tool"]'))
    assert (result.verdict, result.findings, "on PATH" in result.reason) == ("inconclusive", (), True)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("format = 1", "format = 2", "format = 1"),
        ("[run]", "[run", "line 5"),
        ('["$python", "$runner", "$model", "${inputs.items}"]', '"run model"', "list of arguments"),
        ("push =", "pusj =", "unknown field `pusj`"),
        ("$model", "$modle", r"modle} has no value"),
        ("$model", "5$", "Write"),
        ('"${inputs.items}"', '"--in=${inputs.items}"', "whole argument"),
        ("in/$index.raw", "in.raw", "file of its own"),
        ("out/all.raw", "../all.raw", "inside the working folder"),
        ("out/all.raw", "/all.raw", "inside the working folder"),
        ("format = 1", 'format = 1\nrequirements = ["--index-url=x"]', "requirements"),
        ("format = 1", "format = 1\nx = " + "[" * 5000, "cannot be used"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_recipe_is_refused_with_its_cause(old, new, words):
    with pytest.raises(UsageError, match=words):
        parse_target(recipe((old, new)))


def test_an_option_or_precision_that_the_recipe_lacks_is_refused():
    with pytest.raises(UsageError, match="options are: python, runner"):
        faults(recipe(), options={"pyton": "x"})
    with pytest.raises(UsageError, match="Give --precision fp32"):
        faults(recipe(), precision="fp16")


def test_a_recipe_saved_on_windows_is_the_same():
    path = Path(recipe())
    clean = parse_target(str(path)).backend.recipe
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert parse_target(str(path)).backend.recipe == clean


@given(
    arrays.arrays(
        st.sampled_from(["float32", "int64", "bool"]), arrays.array_shapes(min_dims=0, max_dims=5, max_side=3)
    ),
    st.sampled_from(["npy", "raw", "text"]),
    st.sampled_from([[], [4], [3, 4, 5]]),
)
def test_a_tensor_comes_back_from_its_file(value, encoding, channel_last):
    value = value % 2**31 if value.dtype == np.int64 else value
    rules = {"file": "t$index", "encoding": encoding, "channel_last": channel_last, "types": {"int64": "int32"}}
    rules |= {"shape_separator": ",", "lists": {}, "flatten": False}
    shapes = {"x": (value.shape, value.dtype.name)}
    steps = Commands({"inputs": rules, "outputs": rules}, {}, Path(), shapes, shapes)
    steps.write_inputs({"x": value})
    [(_, back)] = steps.read_outputs()
    assert back.shape == value.shape
    np.testing.assert_array_equal(back.astype(value.dtype), value)


def test_the_mace_recipe_writes_its_deployment_file_and_flags():
    steps_of = parse_target("mace.toml").backend.recipe
    inputs = {"image": ((1, 3, 4, 5), "float32"), "ids": ((1, 7), "int64")}
    steps = Commands(steps_of, values_of(steps_of, {}, "fp32"), Path(), inputs, {"y": ((1, 10), "float32")})
    steps.values["sha256"] = "0" * 64
    [graph] = yaml.safe_load(steps.fill([steps_of["convert"]["files"]["model.yml"]])[0])["models"]["m"]["subgraphs"]
    assert (graph["input_shapes"], graph["input_data_formats"]) == (["1,4,5,3", "1,7"], ["NHWC", "NONE"])
    flags = {"--input_node=input0,input1", "--input_shape=1,4,5,3:1,7", "--input_data_type=float32,int32"}
    assert flags < set(steps.fill(steps_of["run"]["command"]))


@pytest.mark.heavy
@pytest.mark.skipif(not os.environ.get("MACE_OPTIONS"), reason="needs MACE_OPTIONS='python=... mace=... runner=...'")
def test_mace_keeps_only_the_second_of_two_activations_after_a_conv():
    text = """g (float[1,3,6,8] x) => (float[1,4,6,8] y) {
        c = Conv <kernel_shape=[3,3], pads=[1,1,1,1], strides=[1,1]> (x, w)  a = Tanh (c)  y = Relu (a) }"""
    model, options = build(text, 11, w=noise(4, 3, 3, 3)), parse_options(os.environ["MACE_OPTIONS"].split())
    model.ir_version = 7
    result = diagnose(model, "mace.toml", options=options)
    assert (blamed(result), result.findings[0].proved) == ([("fusion", ["c", "a", "y"])], True)
    relu_alone = build(text.replace("Tanh", "Identity"), 11, w=noise(4, 3, 3, 3))
    folder = result.folder / result.findings[0].reproducer
    expected = run_reference(relu_alone, dict(np.load(folder / "inputs.npz")))["y"]
    np.testing.assert_allclose(np.load(folder / "actual.npz")["y"], expected, atol=1e-4)


@pytest.fixture
def plugin(monkeypatch):
    """The plug-in of the docs, installed as a package would be."""
    source = (DOCS / "targets.md").read_text(encoding="utf-8").split("```python\n")[1].split("```")[0]
    site = Path("site").absolute()
    (site / "mine-1.0.dist-info").mkdir(parents=True)
    (site / "mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (site / "mine-1.0.dist-info/entry_points.txt").write_text("[bisect_model.targets]\npure = pure_target:BACKEND\n")
    (site / "pure_target.py").write_text(source)
    monkeypatch.syspath_prepend(site)
    yield site / "pure_target.py"
    sys.modules.pop("pure_target", None)


def test_a_plugin_is_listed_conforms_and_runs(plugin):
    environment = {**os.environ, "PYTHONPATH": str(plugin.parent)}
    listing = command("targets", env=environment).stdout
    assert "pure " in listing
    assert "never been run on a GPU" in " ".join(listing.split())
    done = command("targets", "--check", "--target", "pure", env=environment)
    assert (done.returncode, done.stdout.count("  ok  ")) == (0, 6)
    assert diagnose(build("g (float[2] x) => (float[2] y) { y = Relu (x) }"), "pure").verdict == "match"


def test_the_conformance_test_fails_a_plugin_that_mixes_up_its_outputs(plugin):
    plugin.write_text(plugin.read_text().replace("zip(names,", "zip(names[::-1],"))
    assert list(faults("pure")) == ["keeps several inputs and outputs apart"]


def test_a_broken_plugin_is_named(plugin):
    plugin.write_text("import no_such_module")
    with pytest.raises(SetupError, match="plug-in 'pure'.*no_such_module"):  # noqa: RUF043
        parse_target("pure")


@needs_sshd
def test_a_plugin_runs_on_a_device(plugin, tmp_path, monkeypatch):
    with running_board(tmp_path, monkeypatch) as board:
        result = diagnose(build("g (float[2] x) => (float[2] y) { y = Relu (x) }"), "pure", device=board.address())
    assert (result.verdict, "onnx on the device" in result.target.packages) == ("match", True)


def test_check_knows_a_file_built_for_another_runtime():
    def fault(target, name, content):
        Path(name).write_bytes(content)
        return next(check_setup(target, converted=Path(name))).fault

    assert "built for tflite, not mnn" in fault("mnn", "renamed.mnn", b"\x1c\0\0\0TFL3")
    assert "built for tensorrt, not mnn" in fault("mnn", "model.engine", b"ftrt")
    assert "no model for tflite" in fault("tflite", "model.tflite", b"<html>")
    assert fault("tflite", "model.tflite", b"\x1c\0\0\0TFL3") is None


@pytest.mark.heavy
def test_iree_conforms_and_a_search_finishes_on_it():
    assert faults("iree.toml") == {}
    text = "g (float[1,3,6,8] x) => (float[1,3,6,8] y) { a = Sin (x)  b = Hardmax <axis=2> (a)  y = Neg (b) }"
    result = diagnose(build(text, opset=11), "iree.toml")
    assert (result.complete, blamed(result), result.findings[0].proved) == (True, [("operator", ["b"])], True)
    assert (result.folder / result.findings[0].reproducer / "reproduce.py").exists()


@pytest.mark.heavy
def test_the_convert_step_of_benchmark_model_makes_what_its_run_step_describes():
    """LiteRT's interpreter reads the file as benchmark_model would: by position, with every output's bytes in a row."""
    read = """import sys, numpy as np
from ai_edge_litert.interpreter import Interpreter
model = Interpreter("made/renamed_float32.tflite")
model.allocate_tensors()
for at, each in enumerate(model.get_input_details()):
    model.set_tensor(each["index"], np.fromfile(f"input{at}.raw", each["dtype"]).reshape(each["shape"]))
model.invoke()
open("outputs.raw", "wb").write(b"".join(model.get_tensor(each["index"]) for each in model.get_output_details()))
"""
    Path("runner").write_text(f"#!{environments.install(parse_target('benchmark_model.toml'))}\n{read}")
    Path("runner").chmod(0o700)
    assert list(faults("benchmark_model.toml", options={"runner": "./runner"})) == []
