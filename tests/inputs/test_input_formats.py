"""Every way to give --input."""

import base64
import io
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import blamed, build, command, diagnose, noise, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bisect_tool.errors import UsageError
from bisect_tool.inputs.images import Preprocessing
from bisect_tool.inputs.samples import read_samples
from bisect_tool.inputs.specs import InputSpec

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
TENSOR = np.ascontiguousarray(PIXELS.transpose(2, 0, 1)[None] / np.float32(255))


def specs(dtype="float32", **shapes):
    return {name: InputSpec(name, np.dtype(dtype), shape) for name, shape in shapes.items()}


def read(items, wanted, **preprocessing):
    items = [items] if isinstance(items, str) else items
    return [sample.load() for sample in read_samples(items, wanted, Preprocessing(**preprocessing))]


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True, parents=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def polygraphy(*samples):
    def encoded(value):
        np.save(buffer := io.BytesIO(), value)
        return {"array": base64.b64encode(buffer.getvalue()).decode(), "polygraphy_class": "ndarray"}

    return json.dumps([{name: encoded(value) for name, value in sample.items()} for sample in samples], indent=1)


def in_every_format():
    np.save("x.npy", TENSOR)
    np.savez("x.npz", x=TENSOR)
    Image.fromarray(PIXELS).save("x.PNG")
    text = "\n".join(map(str, TENSOR.ravel()))
    tensor = onnx.numpy_helper.from_array(TENSOR).SerializeToString()
    write("case/test_data_set_0/input_0.pb", tensor)
    write("case/test_data_set_0/output_0.pb", b"ignored")
    write("mnn/x.txt", text)
    write("mnn/input.json", '\ufeff{"inputs": [{"name": "x", "shape": [1,3,4,6]}],\r\n"outputs": ["y"]}\r\n\r\n')
    files = write("x.pb", tensor), write("x.bin", TENSOR.tobytes()), write("x.txt", text)
    json_file = write("x.json", "\ufeff" + polygraphy({"x": TENSOR}).replace("\n", "\r\n"))
    return ["x.npy", "x.npz", "x.PNG", "x=x.npy", "case", "case/test_data_set_0", "mnn", *files, json_file]


@pytest.mark.converter
def test_the_same_tensor_in_every_format_gives_the_same_finding():
    text = "g (float[1,3,4,6] x) => (float[1,3,4,6] y) { a = Neg (x)  y = Mod <fmod=1> (a, m) }"
    results = [diagnose(build(text, m=np.float32(0.3)), "mnn", inputs=item) for item in in_every_format()]
    for result in results:
        assert (blamed(result), result.outputs) == ([("operator", ["y"])], results[0].outputs)
        assert np.array_equal(np.load(result.folder / "inputs.npz")["x"], TENSOR)


@given(
    separator=st.sampled_from([" ", ",", ", ", "\t", ";", "  "]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", ",\n"]),
    start=st.sampled_from(["", "\ufeff", "Input of 3 May\n\n", "\ufeffa,b,c\r\n", "# x\n"]),
    quote=st.sampled_from(["", '"']),
    batch=st.sampled_from([2, "n"]),
)
def test_text_as_people_save_it(separator, end, start, quote, batch):
    value = noise(2, 3)
    rows = (separator.join(f"{quote}{each}{quote}" for each in row) for row in value)
    [sample] = read(write("x.csv", start + end.join(rows) + end * 3), specs(x=(batch, 3)))
    assert np.array_equal(sample["x"], value)


@pytest.mark.parametrize(
    ("name", "content", "shape", "words"),
    [
        ("x.txt", "0,5\n1,5\n", (2,), "has 4 values, and 'x' float32[2] needs 2. If its commas are decimal commas"),
        ("x.txt", "0,5\n1,5\n", ("n",), "decimal commas"),
        ("x.txt", "1.0\n2.0\n".encode("utf-16"), (2,), "not UTF-8"),
        ("x.txt", "1.0\nn/a\n", (2,), "no number"),
        ("x.txt", "row 1.0\n2.0\n", ("n",), "no number"),
        ("x.txt", "(1.5)\n2.0\n", ("n",), "no number"),
        ("x.txt", "1.5-\n2.0\n", ("n",), "no number"),
        ("x.txt", "1,5;1.000,5\n", ("n",), "decimal commas"),
        ("x.txt", "\n", (2,), "no line of numbers"),
        ("x.bin", bytes(7), (2,), "7 bytes"),
        ("x.bin", bytes(16), (2,), "has 4 values"),
        ("x.bin", bytes(16), (1, "h", "w"), "Add --shape"),
        ("x.pb", "hello", (2,), "not an ONNX tensor"),
        ("x.json", "{", (2,), "is not JSON"),
        ("x.json", "[" * 100_000, (2,), "is not JSON"),
        ("x.json", "[[1, 2]]", (2,), "Polygraphy"),
        ("x.json", '{"x": [1, 2]}', (2,), "neither MNN's input.json"),
        ("x.json", polygraphy({"x": np.array([{}])}), (1,), "allow_pickle"),
        ("x.png", "hello", (1, 3, 2, 2), "cannot be read"),
        ("x.png", "hello", (2,), "takes no image"),
        ("x.gif", "hello", (2,), "not known"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_used_names_the_cause(name, content, shape, words):
    with pytest.raises(UsageError) as error:
        read(write(name, content), specs(x=shape))
    assert words in str(error.value)


def test_integers_in_text_are_exact_and_must_fit():
    assert read(write("x.txt", f"{2**62 + 1} -3"), specs("int64", x=(2,)))[0]["x"].tolist() == [2**62 + 1, -3]
    assert read(write("x.txt", "1.000e+00 2.0"), specs("int64", x=(2,)))[0]["x"].tolist() == [1, 2]
    for text in ("1 256", "1 0.5"):
        with pytest.raises(UsageError, match="does not fit"):
            read(write("x.txt", text), specs("uint8", x=(2,)))


def test_an_mnn_folder_fills_values_and_stays_in_its_folder():
    write("t/in/a.txt", "1 2")
    write("t/input.json", '{"inputs": [{"name": "in/a"}, {"name": "b", "shape": [3], "value": 7}]}')
    [sample] = read("t", specs(**{"in/a": (2,), "b": ("n",)}))
    assert (sample["in/a"].tolist(), sample["b"].tolist()) == ([1, 2], [7, 7, 7])
    write("secret.txt", "1 2")
    write("t/input.json", '{"inputs": [{"name": "../secret"}]}')
    with pytest.raises(UsageError, match="no value"):
        read("t", specs(**{"../secret": (2,)}))


def test_named_folders_are_paired_and_a_single_file_goes_with_each():
    for number in range(3):
        write(f"a/{number}.txt", str(number))
    wanted = specs(a=(1,), b=(1,))
    samples = read(["a=a", f"b={write('b.txt', '9')}"], wanted)
    assert [(each["a"][0], each["b"][0]) for each in samples] == [(0, 9), (1, 9), (2, 9)]
    for items, words in [
        (["a=a"], "nothing for 'b'"),
        (["a=a", "b=b.txt", "b=b.txt"], "unequal"),
        (["c=a"], "neither"),
    ]:
        with pytest.raises(UsageError, match=words):
            read(items, wanted)


def test_images_follow_the_models_layout_channels_and_type():
    Image.fromarray(PIXELS).save("x.png")
    assert np.array_equal(read("x.png", specs("uint8", x=("n", 4, 6, 3)))[0]["x"][0], PIXELS)
    assert np.array_equal(read("x.png", specs(x=("n", 3, "h", "w")))[0]["x"], TENSOR)
    assert read("x.png", specs(x=(2, 1, 8, "w")))[0]["x"].shape == (2, 1, 8, 12)
    mean, scale = (0.1, 0.2, 0.3), (1, 2, 3)
    [sample] = read("x.png", specs(x=(3, 4, 6)), bgr=True, mean=mean, scale=scale)
    np.testing.assert_allclose(sample["x"].T, (TENSOR[0, ::-1].T - mean) * scale, atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "I;16"])
def test_grey_alpha_and_palettes(mode):
    grey = PIXELS[..., 0]
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save("x.png")
    assert np.array_equal(read("x.png", specs("uint8", x=(4, 6, 3)))[0]["x"], np.dstack([grey] * 3))


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.repeat(np.uint8([[0] * 16 + [255] * 16]), 8, axis=0)).save("x.jpg", exif=exif, quality=100)
    upright = read("x.jpg", specs(x=(1, 1, "h", "w")))[0]["x"][0, 0]
    assert (upright.shape, upright[0].max(), upright[-1].min()) == ((32, 8), 0, 1)


def test_letterbox_pads_and_crop_keeps_the_middle():
    Image.fromarray(np.repeat(np.uint8([[0] * 8 + [255] * 8 + [0] * 8]), 8, axis=0)).save("x.png")
    assert read("x.png", specs(x=(1, 1, 8, 8)), fit="crop")[0]["x"].min() == 1
    boxed = read("x.png", specs("uint8", x=(1, 1, 24, 24)), fit="letterbox")[0]["x"][0, 0]
    assert boxed[:, 12].tolist() == [114] * 8 + [255] * 8 + [114] * 8


@pytest.mark.converter
def test_of_several_samples_it_counts_those_that_diverge_and_bisects_the_worst():
    model = save(build("g (float[1,n] x) => (float[1,n] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(2)))
    Path("data").mkdir()
    for name, values in {"a": [1, 1, 1], "b": [1, 1, -1], "c": [-1, -1, -1, -1], "d": [1, 3]}.items():
        np.save(f"data/{name}.npy", np.float32([values]))
    write("data/notes.txt", "These are samples.")
    done = command(model, "-t", "mnn", "--input", "data", "--out", "run")
    assert "2 of 4 samples diverge. This is about 'data/c.npy'." in done.stdout
    assert np.load("run/inputs.npz")["x"].shape == (1, 4)
    assert command(model, "-t", "mnn", "--input", "data/a.npy", "--input", "data/d.npy").returncode == 0


def test_a_mean_in_pixel_units_is_not_taken_silently():
    Image.fromarray(PIXELS).save("x.png")
    model = save(build("g (float[1,3,4,6] x) => (float[1,3,4,6] y) { y = Neg (x) }"))
    done = command(model, "-t", "onnxruntime", "--input", "x.png", "--mean", "123.675,116.28,103.53")
    assert (done.returncode, "123.675/255" in done.stderr) == (2, True)
    command(model, "-t", "onnxruntime", "--input", "x.png", "--mean", "127.5/255", "--scale", "1 / 0.5", "--out", "run")
    np.testing.assert_allclose(np.load("run/inputs.npz")["x"], TENSOR * 2 - 1, atol=1e-6)
