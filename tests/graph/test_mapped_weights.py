"""A large model's weights lie in a scratch file, and nobody who is given the model can tell."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import blamed, build, diagnose, noise, save
from hypothesis import given
from hypothesis import strategies as st

import bisect_tool
from bisect_tool.graph import mapped_weights
from bisect_tool.graph.files import load_graph, save_model
from bisect_tool.graph.protos import external_locations
from bisect_tool.reference.runtime import run_reference, session_of
from bisect_tool.rewrite.passes.opset import in_opset

SIDE = 2048  # One square of it is enough to be mapped.
X = {"x": noise(1, SIDE)}


def large(tail, opset=17, **constants):
    text = f"g (float[1,{SIDE}] x) => (float[1,{SIDE}] y) {{ a = MatMul (x, w)  {tail} }}"
    return build(text, opset, w=noise(SIDE, SIDE, scale=0.03), **constants)


@given(st.lists(st.tuples(st.integers(0, 9000), st.sampled_from(["<f4", "<i8", "listed"])), min_size=1, max_size=5))
def test_a_model_is_saved_as_it_was_read(weights):
    model = build("g (float[2] x) => (float[2] y) { y = Neg (x) }")
    model.doc_string = "kept"
    for at, (size, kind) in enumerate(weights):
        value = noise(size, seed=at, scale=9)
        listed = onnx.helper.make_tensor(f"w{at}", onnx.TensorProto.FLOAT, [size], value)
        raw = onnx.numpy_helper.from_array(value.astype("<f4" if kind == "listed" else kind), f"w{at}")
        model.graph.initializer.append(listed if kind == "listed" else raw)
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(mapped_weights, "LEAST_MAPPED_BYTES", 1)
        patch.setattr(mapped_weights, "LARGE_WEIGHT", 8)
        graph = load_graph(save(model), Path(folder))
        save_model(graph.model, Path(folder, "again.onnx"), graph.data_folder)
        assert onnx.load(Path(folder, "again.onnx"), load_external_data=False) == model
        assert bool(graph.serialised.external) == any(size >= 8 and kind == "<f4" for size, kind in weights)
        for name, value in graph.large_weights.items():
            assert np.array_equal(value, noise(len(value), seed=int(name[1:]), scale=9))


def test_copies_of_the_model_are_small_and_compute_the_same(tmp_path):
    model = large("y = Tanh (a)", opset=19)
    graph = load_graph(save(model), tmp_path)
    older = in_opset(graph.model, 17)
    assert max(graph.model.ByteSize(), older.ByteSize()) < 1000
    for outputs in (session_of(graph)(X), run_reference(older, X, graph.data_folder)):
        assert np.allclose(outputs["y"], run_reference(model, X)["y"], atol=1e-5)


def test_other_weights_in_the_same_graph_get_no_result_from_the_cache():
    model = large("y = Neg (a)")
    diagnose(model, "mnn", inputs=X)
    model.graph.initializer[0].raw_data = noise(SIDE, SIDE, seed=1, scale=0.03).tobytes()
    assert diagnose(model, "mnn", inputs=X).verdict == "match"


def test_what_is_shipped_fixed_or_reproduced_has_its_weights_inside():
    model = large("y = Mod <fmod=1> (a, k)", k=np.float32(0.25))
    run = diagnose(model, "mnn", inputs=X)
    assert blamed(run) == [("operator", ["y"])]
    repair, shipped = bisect_tool.fix(run.folder, "fixed.onnx"), bisect_tool.convert(save(model), "mnn", inputs=X)
    files = [Path("fixed.onnx"), shipped.ship / "model.onnx"]
    for each in (repair.model, *(onnx.load(file, load_external_data=False) for file in files)):
        assert not external_locations(each)
        assert model.graph.initializer[0] in each.graph.initializer
    assert not list(Path().rglob("*.data"))
