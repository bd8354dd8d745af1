"""`bisect-model evaluate`, on real targets and real images."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from converted_files import convert
from helpers import build, command, noise, save
from PIL import Image

import bisect_tool
from bisect_tool.runs.folder import read_run

FASHION = Path("/usr/share/datasets/fashion-mnist")
SCRIPT = Path(__file__).parents[2] / "examples/fashion_mnist.py"


def evaluated(*arguments, code=0):
    done = command("evaluate", *arguments, "--out", "out")
    assert done.returncode == code, done.stderr
    return json.loads(Path("out/evaluation.json").read_text()), done.stdout


@pytest.mark.system
def test_top_k_on_a_thousand_real_images_equals_a_count_in_numpy():
    assert FASHION.is_dir(), "Debian's dataset-fashion-mnist is not installed."
    subprocess.run([sys.executable, SCRIPT, "fashion", "--steps", "300"], check=True)
    Path("fashion/images/Bag/torn<i>.png").write_bytes(b"\x89PNG")
    data = ("--data", "fashion/images", "--labels", "fashion/labels.txt")
    result, screen = evaluated("fashion/model.onnx", "-t", "mnn", "--precision", "int8", *data, "--repeats", "5")

    def raw(name, header):
        return np.frombuffer(gzip.decompress((FASHION / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)

    images, labels = raw("images-idx3", 16).reshape(-1, 1, 1, 28, 28)[:1000], raw("labels-idx1", 8)[:1000]
    session = onnxruntime.InferenceSession("fashion/model.onnx")
    logits = np.concatenate([session.run(None, {"images": each / np.float32(255)})[0] for each in images])
    ranks = (logits > logits[np.arange(1000), labels, None]).sum(axis=1)
    assert [each["reference"] for each in result["top_k"]] == [(ranks < k).sum() for k in range(1, 6)]
    assert result["top_k"][0]["reference"] > 800

    samples = [json.loads(line) for line in Path("out/samples.jsonl").read_text().splitlines()]
    picks = np.array([[guess["label"] for guess in each["target"]] for each in samples])
    numbers = [int(Path(each["name"]).stem) for each in samples]
    hits = (picks == labels[numbers, None]).cumsum(axis=1).sum(axis=0)
    assert [each["target"] for each in result["top_k"]] == hits.tolist()
    assert 950 < result["agreeing"] == (picks[:, 0] == logits[numbers].argmax(axis=1)).sum() < 1000
    assert result["top_k"][0]["interval"][0] < result["top_k"][0]["difference"] < result["top_k"][0]["interval"][1]

    assert [each["name"] for each in result["unreadable"]] == ["Bag/torn<i>.png"]
    assert "1 sample left out: 'Bag/torn<i>.png'" in screen
    for timing in (result["reference_time"], result["target_time"]):
        assert 0 < timing["min"] <= timing["median"] <= timing["max"]
    page = Path("out/report.html").read_text()
    assert "torn&lt;i&gt;.png" in page
    assert page.count("data:image/png") == len(result["worst"]) > 0
    assert not result["worst"][0]["agrees"]


def test_boxes_are_matched_and_drawn_and_the_worst_image_is_bisected():
    # MNN rounds a half up, so the first box gets another class on the image whose mean is 0, and on no other.
    detector = """g (float[1,3,8,8] image) => (float[1,2,6] found) {
        mean = ReduceMean <keepdims=0> (image)
        offset = Add (mean, half)
        rounded = Round (offset)
        classes = Mul (rounded, place)
        found = Add (boxes, classes)
    }"""
    boxes = np.array([[[0, 0, 4, 4, 0.9, 0], [3, 3, 7, 7, 0.8, 0]]], np.float32)
    place = np.eye(12, dtype=np.float32)[5].reshape(1, 2, 6)
    model = save(build(detector, half=np.float32(0.5), boxes=boxes, place=place))
    Path("photos").mkdir()
    for shade in (0, 100, 200):
        Image.new("RGB", (20, 10), (shade,) * 3).save(f"photos/{shade}.png")
    result, screen = evaluated(model, "-t", "mnn", "--data", "photos", "--bisect")
    assert (result["read_as"], result["agreeing"]) == ("corners", 2)
    assert result["boxes"] == {"reference": 6, "target": 6, "missing": 1, "extra": 1}
    assert [each["name"] for each in result["worst"]] == ["0.png"]
    page = Path("out/report.html").read_text()
    assert (page.count('<rect class="lone"'), page.count('<rect class="twin"')) == (2, 2)
    assert read_run(Path("out/worst")).findings[0].nodes == ("rounded",)
    assert "Round 'rounded'" in screen


def test_a_model_that_the_target_refuses_is_no_accuracy_of_zero():
    np.save("one.npy", noise(1, 4))
    model = save(build("g (float[1,4] x) => (float[1,4] y) { y = Hardmax (x) }"))
    result, screen = evaluated(model, "-t", "mnn", "--data", "one.npy", code=1)
    assert "Hardmax" in result["failure"]
    assert (result["samples"], result["top_k"]) == (0, [])
    assert "does not run" in screen


def test_a_target_that_cannot_be_set_up_leaves_the_folder_free():
    np.save("one.npy", noise(1, 4))
    model = save(build("g (float[1,4] x) => (float[1,4] y) { y = Relu (x) }"))
    done = command("evaluate", model, "-t", "mnn", "--data", "one.npy", "--python", "nowhere", "--out", "out")
    assert done.returncode == 2
    assert "--python 'nowhere'" in done.stderr
    assert not Path("out").exists()


def test_the_int8_model_that_is_bisected_is_the_one_that_was_measured():
    model = save(build("g (float[1,8] x) => (float[1,4] y) { y = MatMul (x, w) }", w=noise(8, 4)))
    Path("data").mkdir()
    for name, scale in (("loud", 1000), ("quiet", 1)):  # Calibrated alone, the quiet one would come out right.
        np.save(f"data/{name}.npy", noise(1, 8, scale=scale))
    result, _ = evaluated(model, "-t", "onnxruntime", "--precision", "int8", "--data", "data", "--bisect")
    assert result["worst"][0]["name"] == "quiet.npy"
    assert read_run(Path("out/worst")).verdict == "diverges"


def test_a_metric_and_a_twin_mean_what_they_do_in_the_main_job():
    text = "g (float[1,8] x) => (float[1,8] y) { y = Mul (x, w) }"
    model, doubled = (save(build(text, w=np.float32(factor))) for factor in (1, 2))
    np.save("one.npy", noise(1, 8))
    strict = bisect_tool.evaluate(model, data="one.npy", against=doubled, bisect=True)
    assert (strict.samples, strict.close, strict.bisected.findings[0].nodes) == (1, 0, ("y",))
    lenient, screen = evaluated(model, "--against", doubled, "--data", "one.npy", "--metric", "cosine")
    assert (lenient["close"], lenient["metric"], lenient["tolerance"]) == (1, "cosine", 0.999)
    assert "within the cosine threshold" in screen


def test_a_converted_file_is_what_is_measured():
    convert(build("g (float[1,8] x) => (float[1,8] y) { y = Abs (x) }"), "mnn").rename("other.mnn")
    np.save("one.npy", noise(1, 8))
    model = save(build("g (float[1,8] x) => (float[1,8] y) { y = Relu (x) }"))
    result, screen = evaluated(model, "--converted", "other.mnn", "--data", "one.npy")
    assert (result["samples"], result["close"], result["target"]) == (1, 0, "mnn 3.6.1")
    assert "other.mnn on mnn" in screen
