import numpy as np
import pytest
from helpers import build, noise
from hypothesis import given
from hypothesis import strategies as st

from bisect_tool.cli.values import parse_ranges, parse_shapes
from bisect_tool.errors import UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.inputs.generate import generate_inputs
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.runs.arrays import save_npz

GRAPH = Graph(
    build(
        """g (float[batch,3,h,w] image, int64[batch,length] ids, int64[batch,length] mask, bool flag, uint8[4] raw)
            => (float y) { y = Gather (table, ids) }""",
        table=noise(7, 2),
    )
)
ONE_INPUT = input_specs(Graph(build("g (float[n,3] x) => (float[n,3] y) { y = Neg (x) }")))


def generated(shapes=None, ranges=None, seed=0):
    return generate_inputs(GRAPH, input_specs(GRAPH), shapes or {}, ranges or {}, seed)


def test_generated_inputs_suit_their_types_and_uses():
    inputs = generated()
    assert {name: (value.dtype.name, value.shape) for name, value in inputs.items()} == {
        "image": ("float32", (1, 3, 224, 224)),
        "ids": ("int64", (1, 32)),
        "mask": ("int64", (1, 32)),
        "flag": ("bool", ()),
        "raw": ("uint8", (4,)),
    }
    assert inputs["image"].min() < -0.9 < 0.9 < inputs["image"].max()
    assert (inputs["ids"].min(), inputs["ids"].max()) == (0, 6)
    assert inputs["mask"].all()


@given(st.integers(0, 2**32))
def test_a_seed_decides_the_values(seed):
    first, same, other = (generated({"image": [1, 3, 4, 4]}, seed=each)["image"] for each in (seed, seed, seed + 1))
    assert np.array_equal(first, same)
    assert not np.array_equal(first, other)


def test_a_given_shape_sizes_the_dims_of_the_same_name():
    inputs = generated({"ids": [2, 5]}, {"image": (10, 20)})
    assert (inputs["mask"].shape, inputs["image"].shape[0]) == ((2, 5), 2)
    assert 10 <= inputs["image"].min() <= inputs["image"].max() <= 20


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"shapes": {"imag": [1]}}, "names 'imag', which is no input"),
        ({"shapes": {"image": [1, 4, 8, 8]}}, "expects 'image' float32[batch,3,h,w]"),
        ({"shapes": {"image": [1, 3, 10**6, 10**6]}}, "the limit is 4 GiB"),
        ({"ranges": {"raw": (0, 300)}}, "does not suit 'raw' uint8"),
        ({"ranges": {"image": (1, 0)}}, "LOW first"),
    ],
)
def test_bad_shapes_and_ranges_say_what_was_expected(settings, words):
    with pytest.raises(UsageError) as error:
        generated(**settings)
    assert words in str(error.value)


@pytest.mark.parametrize(
    "text", ["a:0=1,3,8", "a:0=1x3x8", "a:0 = [1, 3, 8]", "a:0=(1,3,8,)", "a:0=1 3 8", "a:0=1X3X8"]
)
def test_shapes_as_people_type_them(text):
    assert parse_shapes([text]) == {"a:0": [1, 3, 8]}


def test_ranges_as_people_type_them():
    assert parse_ranges(["-1,1", "a=0..255", "b=[0.5, 2]", "c=16000"]) == {
        "": (-1, 1),
        "a": (0, 255),
        "b": (0.5, 2),
        "c": (16000, 16000),
    }


@pytest.mark.parametrize(
    "write",
    [
        lambda file, x: np.save(file, x),
        lambda file, x: np.save(file, np.asfortranarray(x).astype(">f4")),
        lambda file, x: np.savez(file, x=x),
        lambda file, x: np.savez_compressed(file, x),
    ],
)
def test_an_array_reads_the_same_however_numpy_saved_it(write, tmp_path):
    with (tmp_path / "INPUT.NPY").open("wb") as file:
        write(file, noise(2, 3))
    [value] = read_inputs(tmp_path / "INPUT.NPY", ONE_INPUT).values()
    assert (value.tobytes(), value.dtype) == (noise(2, 3).tobytes(), np.float32)


def test_pickled_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{"a": 1}]))
    with pytest.raises(UsageError, match="pickled objects, which are refused"):
        read_inputs(tmp_path / "in.npz", ONE_INPUT)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "../up", "a.npy", "入力", "n" * 5000])
def test_inputs_are_saved_under_any_name(name, tmp_path):
    save_npz(tmp_path / "in.npz", {name: noise(2)})
    assert np.array_equal(np.load(tmp_path / "in.npz")[name], noise(2))
    assert [file.name for file in tmp_path.iterdir()] == ["in.npz"]
