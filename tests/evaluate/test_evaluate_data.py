"""Folders, lists and configs as people save them."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bisect_tool.errors import UsageError
from bisect_tool.inputs.data_sets import labels_of, read_data
from bisect_tool.inputs.specs import InputSpec

SPECS = {"x": InputSpec("x", np.dtype("float32"), (1, 3, 4, 4))}
CONFIG = """label_path:/sdcard/bench/names.txt
ground_truth_images_path:/sdcard/bench/val/list.txt
resize_short_size:6
crop_size:4
mean:0.5,0.25,0
scale:1/0.5,1/0.25,1
topk:2
store_result_as_image:1
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Path(path)


def labelled(path, names=None, classes=3):
    data = read_data(Path(path), SPECS, {})
    labels = labels_of(data, classes, names and write("names.txt", names))
    return [item.sample.name for item in data.items], labels.numbers


@pytest.mark.parametrize(
    "text",
    [
        "a/1.jpg 2\nb c.PNG 0\n",
        "\ufeffa/1.jpg 2\r\n\r\nb c.PNG   0",
        "a\\1.jpg\t2\rb c.PNG\t0\r",
        "Validation set\n\nfile;label\na/1.jpg;2\n;\nb c.PNG;0\n",
        '"a/1.jpg", "2"\n"b c.PNG", "0"\n',
        "# my list\n'a/1.jpg' 2.0\n\"b c.PNG\" 0.0\n",
        "a/1.jpg 2.000000e+00\nb c.PNG 0.000000e+00\n",
        "2,a/1.jpg\n0,b c.PNG\n",
        ",path,width,Label\n0,a/1.jpg,1,2\n1,b c.PNG,1,0\n",
        "a/1.jpg|Sea_Lion\nb c.PNG|n01\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(text):
    names = "\ufeffn01 cat\r\nn02 dog\r\nsea lion\r\n\r\n"
    assert labelled(write("list.txt", text), names) == (["a/1.jpg", "b c.PNG"], [2, 0])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a.jpg 1\nb.jpg 3\n", "Line 2 .* class '3'. Expected 0 to 2"),
        ("a.jpg 1\nb.jpg -1\n", "Line 2 .* class '-1'"),
        ("a.jpg cat\n", "together with --labels"),
        ("a.jpg 1\nb.jpg\n", "Line 2 .* has no class"),
        ("a.jpg 1\ntotal 1\n", "Line 2 .* names no image"),
        ("0,a.jpg,1\n", "several columns"),
        ("", "names no image"),
        ("a.jpg 1".encode("utf-16"), "not UTF-8"),
        (CONFIG.replace("mean:0.5,0.25,0", "mean:0,5;0,25;0,0"), "decimal points"),
        (CONFIG.replace("scale", "scael"), "Did you mean scale"),
        (CONFIG + "topk:3", "topk twice"),
        (CONFIG, "Put 'list.txt' beside the config"),
    ],
)
def test_an_unclear_file_gets_a_message_with_the_cause(text, words):
    with pytest.raises(UsageError, match=words):
        labelled(write("given.txt", text))


@pytest.mark.parametrize(
    "text",
    [
        CONFIG,
        "\ufeffMy settings\r\n"
        + CONFIG.replace(":", " = ").replace(",", "; ").replace("mean", "MEAN").replace("\n", "\r\n\r\n"),
    ],
)
def test_paddle_lites_config_finds_the_phones_files_and_prepares_images_its_way(text):
    write("here/names.txt", "0 cat\n1 dog\n2 eel\n")
    write("here/val/list.txt", "one.png 2\n")
    pixels = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
    Image.fromarray(pixels).save("here/val/one.png")
    data = read_data(write("here/config.txt", text), SPECS, {})
    labels = labels_of(data, 3, None)
    assert (data.top_k, labels.numbers, labels.names) == (2, [2], ["cat", "dog", "eel"])
    expected = (pixels[1:5, 3:7] / 255 - [0.5, 0.25, 0]) / [0.5, 0.25, 1]
    np.testing.assert_allclose(data.items[0].sample.load()["x"][0].transpose(1, 2, 0), expected, atol=1e-6)
    with pytest.raises(UsageError, match=r"crop_size .* is not the size"):
        read_data(write("here/config.txt", CONFIG.replace("crop_size:4", "crop_size:5")), SPECS, {})


@pytest.mark.parametrize(
    ("folders", "names", "numbers"),
    [
        (["cat", "dog", "eel"], None, [0, 1, 2]),
        (["0", "2"], None, [0, 2]),
        (["1", "2", "3"], None, [0, 1, 2]),
        (["cat", "eel"], "Eel\nDog\nCat\n", [2, 0]),
        (["cat", "eel"], None, None),  # Which two of the three classes they are cannot be told.
        (["", "cat"], None, None),
    ],
)
def test_folders_are_classes_only_where_their_numbers_can_be_told(folders, names, numbers):
    for folder in folders:
        write(Path("data", folder, "a.png"), "")
    assert labelled("data", names)[1] == numbers


def test_names_must_be_as_many_as_the_classes():
    with pytest.raises(UsageError, match="has 4 names, and the model 3 classes"):
        labelled(write("list.txt", "a.jpg 1"), "name\ncat\ndog\neel\n")
