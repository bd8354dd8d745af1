"""--converted, --against and --observed."""

import asyncio
from pathlib import Path

import numpy as np
import pytest
from converted_files import convert, network
from helpers import blamed, build, command, diagnose, noise, save
from PIL import Image

from bisect_tool.reference.runtime import run_reference
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.ui.explorer.app import Explorer


def evidence(result):
    return " ".join(each.text for each in (*result.findings[0].experiments, *result.findings[0].causes))


@pytest.mark.parametrize("target", ["tflite", "mnn", "openvino", "ncnn"])
def test_a_file_is_right_for_its_model_and_wrong_for_other_weights(target):
    file = convert(network(), target)
    right = diagnose(network(), None, converted=file)
    assert (right.verdict, right.target.name, right.stats.conversions) == ("match", target, 0)

    wrong = diagnose(network(seed=1), None, converted=file)
    assert "Your file is wrong, and our fresh conversion is right." in evidence(wrong)
    assert wrong.findings[0].reproducer is None
    if target == "ncnn":
        assert "1 of 4 nodes could be read" in " ".join(wrong.warnings)
        assert wrong.findings[0].kind == "unexplained"
    else:
        assert "second" in wrong.findings[0].nodes
        assert "first" not in wrong.findings[0].nodes
        assert wrong.findings[0].proved
    refusal = command("fix", wrong.folder, "--output", "fixed.onnx")
    assert (refusal.returncode, "no fresh conversion shows the same" in refusal.stderr) == (2, True)


def test_a_fault_of_the_stock_converter_is_seen_in_the_file_and_gets_a_reproducer():
    model = network("Elu <alpha=0.2> (first)")
    result = diagnose(model, None, converted=convert(model, "tflite"))
    assert blamed(result) == [("operator", ["act"])]
    assert "The tensors in 'm_float32.tflite' show the same" in evidence(result)
    assert result.findings[0].reproducer


def test_where_no_name_survives_it_says_that_only_a_fresh_conversion_showed_it():
    model = network('AveragePool <auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[1,1]> (first)')
    result = diagnose(model, None, converted=convert(model, "ncnn"))
    assert blamed(result) == [("operator", ["act"])]
    assert "shown only on a fresh conversion, with the outputs of 'm.ncnn.param'" in evidence(result)


def test_a_file_with_quantised_channel_last_inputs():
    folder = convert(network(), "tflite", "-oiqt", "-cind", "x", "samples.npy", "0", "1").parent
    file = folder / "m_full_integer_quant.tflite"
    result = diagnose(network(), None, converted=file, precision="int8")
    assert (result.verdict, 1e-3 < result.outputs[0].error < 0.05) == ("match", True)
    assert all(25 < node.sqnr < 60 for node in result.quantisation.nodes)
    unaware = diagnose(network(), None, converted=file)
    assert unaware.findings[0].kind in ("drift", "precision")
    assert "--precision int8" in " ".join(unaware.warnings)


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--converted gone.mnn", 2, "does not exist"),
        ("--converted model.onnx", 2, "For ONNX, use --against"),
        ("--converted junk.mnn -t tflite", 2, "is no file of tflite"),
        ("--converted junk.mnn", 1, "Your file is wrong"),
        ("--converted junk.mnn --against model.onnx", 2, "Give one of them"),
        ("--against model.onnx --observed y.npy", 2, "needs the --input"),
        ("", 2, "Name a --target"),
    ],
)
def test_what_cannot_be_judged(arguments, code, words):
    Path("model.onnx").write_bytes(network().SerializeToString())
    Path("junk.mnn").write_bytes(b"no model")
    done = command("model.onnx", *arguments.split())
    assert (done.returncode, words in done.stdout + done.stderr) == (code, True)


def test_against_finds_the_node_that_a_twin_changed():
    assert diagnose(network(), None, against=save(network())).verdict == "match"
    result = diagnose(network(), None, against=save(network("Softsign (first)")))
    assert (blamed(result), result.findings[0].proved) == ([("operator", ["act"])], True)


MEAN, SCALE = np.float32([0.485, 0.456, 0.406]), 1 / np.float32([0.229, 0.224, 0.225])


def planar(image):
    return np.moveaxis(image, -1, 0)[None]


@pytest.mark.parametrize(
    ("application", "said"),
    [
        (lambda p: planar((p / 255 - MEAN) * SCALE), []),
        (lambda p: planar((p[..., ::-1] / 255 - MEAN) * SCALE), ["swaps red and blue"]),
        (lambda p: planar(p), ["0 to 255"]),
        (lambda p: planar(p / 255 * SCALE), ["does not subtract the mean"]),
        (lambda p: ((p / 255 - MEAN) * SCALE).reshape(1, 3, 12, 16), ["NHWC data into an NCHW input"]),
        (lambda p: planar(p[..., ::-1] / 255), ["swaps red and blue", "0 to 1"]),
        (lambda p: planar((p[::-1] / 255 - MEAN) * SCALE), None),
    ],
)
@pytest.mark.parametrize("as_image", [True, False])
def test_observed_names_the_applications_mistake(application, said, as_image):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    Image.fromarray(pixels).save("photo.png")
    fed = np.ascontiguousarray(application(pixels.astype(np.float32)), np.float32)
    np.savetxt("app.txt", run_reference(network(), {"x": fed})["y"].ravel(), "%.5f")
    given = {"inputs": "photo.png", "image": {"mean": tuple(MEAN), "scale": tuple(SCALE)}}
    if not as_image:
        given = {"inputs": {"x": planar((pixels / np.float32(255) - MEAN) * SCALE)}}
    result = diagnose(network(), "onnxruntime", observed="app.txt", **given)
    if said == []:
        assert result.verdict == "match"
        return
    [finding] = result.findings
    assert (result.verdict, finding.kind, finding.proved) == ("diverges", "application", said is not None)
    assert all(words in cause.text for words, cause in zip(said or [], finding.causes, strict=True))


def test_an_application_that_only_breaks_ties_otherwise_is_not_blamed():
    model = build("g (float[1,4] x) => (int64[1,4] at) { best, at = TopK (x, k) }", k=np.array([4]))
    np.save("app.npy", np.array([[3, 1, 2, 0]]))
    result = diagnose(model, "onnxruntime", inputs={"x": np.float32([[1, 2, 1, 2]])}, observed="app.npy")
    assert (result.verdict, "in another order" in " ".join(result.warnings)) == ("match", True)


@pytest.mark.parametrize("kind", ["twin", "int8", "application"])
def test_later_commands_open_these_runs(kind):
    np.save("zeros.npy", np.zeros((1, 4, 12, 16), np.float32))
    settings = {
        "twin": {"against": save(network("Softsign (first)"))},
        "int8": {"precision": "int8", "tolerance": 0.001},
        "application": {"observed": "zeros.npy", "inputs": {"x": noise(1, 3, 12, 16)}},
    }[kind]
    result = diagnose(network(), "onnxruntime", **settings)
    assert result.findings
    for arguments in (["show"], ["show", "second"], ["bundle", "--output", "b.zip"]):
        done = command(arguments[0], result.folder, *arguments[1:])
        assert done.returncode == 0, done.stderr

    async def browse():
        async with Explorer(Session(result.folder)).run_test() as pilot:
            await pilot.press("down", "2", "3", "p", "m", "1")
            await pilot.pause(0.3)
            return pilot.app.export_screenshot()

    assert "second" in asyncio.run(browse())
