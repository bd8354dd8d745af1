"""A model is only data, whatever its names and however it is stored."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import blamed, build, command, noise, save
from planted import GROSS, PlantedTarget, chain, search

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.graph import files
from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.error_folder import MOST_TEXT_ELEMENTS, Dump, write_error_folder
from bisect_tool.targets.quantise.float16 import rounded

NAMES = ["../../escaped", "[bold red]x[/] <b>`y`", "\x1b[2J\x1b]0;title\x07\r\n", "n" * 5000, "节点‮שלום'\"\\"]


def faulty():
    text = "g (float[4,6] x) => (float[4,6] y) { a = MatMul (x, w)  b = Mod <fmod=1> (a, m)  y = Neg (b) }"
    return build(text, w=noise(6, 6), m=np.float32(0.3))


@pytest.mark.parametrize("name", NAMES, ids=["path", "markup", "escapes", "long", "scripts"])
def test_names_stay_text(name):
    model = faulty()
    graph = model.graph
    graph.input[0].name = graph.node[0].input[0] = name + "x"
    graph.node[1].name = graph.node[1].output[0] = graph.node[2].input[0] = name
    path = save(model)
    done = command(path, "-t", "mnn", "--out", "deep/er/run")
    report = json.loads(Path("deep/er/run/report.json").read_text())
    assert (done.returncode, report["complete"], report["findings"][0]["nodes"]) == (1, True, [name])
    for text in (done.stdout, done.stderr, Path("deep/er/run/report.md").read_text()):
        assert not re.search("[\x1b\x07\r‮]", text)
        assert len(text) < 20_000
    assert "[bold red]" in done.stdout or "[bold red]" not in name
    assert name[:8] not in Path("deep/er/run/reproducers/1/reproduce.py").read_text()
    outside = [file for file in Path().rglob("*") if file.is_file() and not file.is_relative_to("deep/er/run")]
    assert [file.absolute() for file in outside] == [path]


def test_error_files_have_safe_distinct_names(tmp_path):
    names = [*NAMES, "CON", "nul.txt", "a", "A", "a.reference", "a/", "", ".", "index"]
    write_error_folder(tmp_path, [Dump(name, "output", noise(2), noise(2, seed=i)) for i, name in enumerate(names)])
    folder = tmp_path / ".error"
    written = [file.name for file in folder.iterdir()]
    assert len({name.lower() for name in written}) == 4 * len(names) + 1
    assert all(re.fullmatch(r"(?!(con|nul)\.)\w[\w.-]{0,100}", name, re.I | re.A) for name in written)
    for position, entry in enumerate(json.loads((folder / "index.json").read_text())["tensors"]):
        assert entry["tensor"] == names[position]
        assert np.array_equal(np.load(folder / entry["target"]["npy"]), noise(2, seed=position))


def test_a_large_tensor_has_no_text_form_and_the_index_says_so(tmp_path):
    large = np.zeros(MOST_TEXT_ELEMENTS + 1, np.float32)
    write_error_folder(tmp_path, [Dump("y", "output", large, large)])
    [entry] = json.loads((tmp_path / ".error/index.json").read_text())["tensors"]
    assert (entry["target"]["text"], list(tmp_path.glob(".error/*.txt"))) == (None, [])
    assert "No text form" in entry["target"]["note"]


def with_external_data(location="weights.bin"):
    Path("folder").mkdir()
    onnx.save(faulty(), "folder/model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=100)
    model = onnx.load("folder/model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path("folder/model.onnx").write_bytes(model.SerializeToString())
    return Path("folder/model.onnx")


@pytest.mark.parametrize("target", ["mnn", "onnxruntime", "openvino"])
@pytest.mark.parametrize("left_on_disk", [False, True])
def test_external_data_works_read_in_or_left_on_disk(target, left_on_disk, monkeypatch):
    if left_on_disk:
        monkeypatch.setattr(files, "INLINE_BYTES", 0)
        monkeypatch.setattr(files, "SMALL_TENSOR_BYTES", 0)
    result = bisect_tool.bisect(with_external_data(), target)
    assert (result.complete, blamed(result)) == (True, [("operator", ["b"])] if target == "mnn" else [])


@pytest.mark.parametrize("location", ["../outside.bin", "{cwd}/outside.bin", "link.bin"])
def test_external_data_outside_the_models_folder_is_refused(location):
    path = with_external_data(location.format(cwd=Path.cwd()))
    Path("folder/weights.bin").rename("outside.bin")
    Path("folder/link.bin").symlink_to("../outside.bin")
    with pytest.raises(UsageError, match="outside the model's folder"):
        bisect_tool.bisect(path, "onnxruntime")


def test_a_cycle_and_a_missing_tensor_are_refused():
    with pytest.raises(UsageError, match="has a cycle"):
        bisect_tool.bisect(save(build("g (float x) => (float y) { a = Add (x, y)  y = Neg (a) }")), "onnxruntime")
    with pytest.raises(UsageError, match="nothing produces tensor 'z'"):
        bisect_tool.bisect(save(build("g (float x) => (float y) { y = Add (x, z) }")), "onnxruntime")


def test_files_past_the_limits_are_refused_unread():
    with Path("huge.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(UsageError, match="at most 2 GiB"):
        bisect_tool.bisect("huge.onnx", "onnxruntime")
    with zipfile.ZipFile("huge.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 5 * 2**30
    with pytest.raises(UsageError, match="the limit is 4 GiB"):
        bisect_tool.bisect(save(faulty()), "onnxruntime", inputs="huge.npz")


def test_a_graph_deeper_than_the_recursion_limit_is_searched():
    assert blamed(search(chain(3000), PlantedTarget({"n2001": GROSS}))) == [("operator", ["n2001"])]


def test_activations_past_the_memory_allowed_are_surveyed_in_windows():
    model = build(
        f"g (float[512,512] t0) => (float[512,512] y) {{ {'  '.join(f't{i + 1} = Neg (t{i})' for i in range(12))}"
        "  b = Mod <fmod=1> (t12, m)  y = Neg (b) }",
        m=np.float32(0.3),
    )
    roomy, tight = (bisect_tool.bisect(save(model), "mnn", memory=memory, cache=False) for memory in (10**9, 10**7))
    assert blamed(roomy) == blamed(tight) == [("operator", ["b"])]
    assert roomy.survey == tight.survey
    assert tight.stats.whole_conversions >= roomy.stats.whole_conversions + 5


def test_rounding_to_fp16_keeps_defaults_odd_attributes_and_what_a_body_captures(capfd):
    text = """g (float[2] x, bool c, float[2] w) => (float[2] y) { r = ReduceSum <noop_with_empty_axes=1> (x)
        y = If <then_branch = t () => (float[2] a) { a = Add (r, w) },
                else_branch = e () => (float[2] b) { b = Neg (r) }> (c) }"""
    model = build(text, w=np.float32([1.0001, 0]))
    result = rounded(model)
    assert result.graph.input == model.graph.input
    assert run_reference(result, {"x": np.float32([-1, 1e5]), "c": np.array(True)})["y"].tolist() == [0, np.inf]
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("none", [], attr_type=onnx.AttributeProto.INTS))
    assert [node.attribute for node in rounded(model).graph.node if node.name == "r"] == [model.graph.node[0].attribute]
    assert capfd.readouterr().out == ""


def test_rounding_to_fp16_casts_each_tensor_once_and_keeps_the_order():
    model = rounded(chain(2000, ["Neg ({})"]))
    assert len(model.graph.node) == 2000 + 2 * 2001
    onnx.checker.check_model(model, full_check=True)
