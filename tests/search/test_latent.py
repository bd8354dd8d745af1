"""Latent faults of real converters, in the diagnosis."""

import json

import numpy as np
import pytest
from helpers import build, diagnose, noise
from rich.console import Console

from bisect_tool.ui.summary import summary

BRIGHT = np.abs(noise(1, 3, 8, 8)) + 1


def latent(result):
    assert (result.verdict, result.complete) == ("match", True)
    return [(finding.nodes, finding.summary.rpartition(" wrong")[2]) for finding in result.latent]


def test_a_latent_fault_leaves_the_match_and_is_in_every_report():
    model = build("g (float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(0.3))
    model.graph.node[0].name = "<b>angle"
    result = diagnose(model, "mnn", inputs={"x": BRIGHT})
    said = "Your model is right on this input, and mnn gets its Mod '<b>angle' wrong for negative values."
    stored = json.loads((result.folder / "report.json").read_text())
    assert (stored["verdict"], stored["findings"]) == ("match", [])
    assert [(each["kind"], each["summary"]) for each in stored["latent"]] == [("operator", said)]
    assert (result.folder / result.latent[0].reproducer / "reproduce.py").exists()  # Kept only if it shows the fault.
    console = Console(width=200, record=True)
    console.print(summary(result))
    page = (result.folder / "report.html").read_text()
    assert said in console.export_text() and "&lt;b&gt;angle" in page and "<b>angle" not in page
    assert "wrong for negative values" in (result.folder / "report.md").read_text()


def test_a_branch_that_is_not_taken():
    model = build(
        """g (float[1,3,8,8] x, bool wrap) => (float[1,3,8,8] y) {
            y = If (wrap) <then_branch = t () => (float[1,3,8,8] a) { a = Softplus (x) },
                           else_branch = e () => (float[1,3,8,8] b) { b = Tanh (x) }> }"""
    )
    assert latent(diagnose(model, "mnn", inputs={"x": BRIGHT, "wrap": np.array(False)})) == [
        (("a",), " for values above 80.")
    ]


def test_a_detector_whose_sample_has_no_object():
    model = build(
        """g (float[1,20,4] boxes, float[1,2,20] scores) => (int64[n,3] y) {
            y = NonMaxSuppression <center_point_box=1> (boxes, scores, most, overlap, least) }""",
        most=[20],
        overlap=np.float32([0.4]),
        least=np.float32([0.5]),
    )
    blank = {"boxes": np.ones((1, 20, 4), np.float32), "scores": np.zeros((1, 2, 20), np.float32)}
    assert latent(diagnose(model, "mnn", inputs=blank)) == [(("y",), " for crowded boxes.")]


def test_a_negative_index():
    model = build("g (int64[1,4] x) => (float[1,4,4] y) { y = Gather (table, x) }", table=noise(50, 4))
    result = diagnose(model, "ncnn", inputs={"x": np.array([[3, 40, 7, 1]])}, precision="fp32")
    assert latent(result) == [(("y",), " for negative indices.")]


def test_an_exp_that_stops_short_of_inf_is_a_latent_fault():
    result = diagnose(build("g (float[1,5,12] x) => (float[1,5,12] y) { y = Exp (x) }"), "mnn")
    assert latent(result) == [(("y",), " for values above 80.")]


@pytest.mark.parametrize("target", ["mnn", "ncnn", "openvino", "tflite"])
def test_rounding_and_nan_are_no_latent_faults_and_a_second_model_reuses_the_results(target):
    nodes = "s = Sin (x)  e = Atan (x)  r = Sqrt (x)  m = Softmax <axis=2> (x)  t = Tanh (x)  d = Div (x, r)"
    outputs = ", ".join(f"float[1,5,12] {name}" for name in "sermtd")
    results = [
        diagnose(build(f"g{n} (float[1,5,12] x) => ({outputs}) {{ {nodes} }}"), target, inputs=feeds, precision="fp32")
        for n, feeds in enumerate({"x": np.abs(noise(1, 5, 12, seed=seed)) + 1} for seed in range(2))
    ]
    assert [latent(each) for each in results] == [[], []]
    assert "6 operator signatures alone" in results[1].checked.summary
    assert [each.stats.conversions for each in results] == [2, 1]


def test_an_inf_that_a_written_out_normalisation_turns_to_nan_is_no_fault():
    text = """g (float[1,8,6] x) => (float[1,8,6] y) {
        r = Div (one, x)  c = Conv <kernel_shape=[1], strides=[1]> (r, w)  mean = ReduceMean <axes=[1]> (c)
        d = Sub (c, mean)  square = Mul (d, d)  variance = ReduceMean <axes=[1]> (square)
        more = Add (variance, one)  spread = Sqrt (more)
        n = Div (d, spread)  after = Conv <kernel_shape=[1], strides=[1]> (n, w)  y = Softplus (after) }"""
    result = diagnose(build(text, one=np.float32(1), w=noise(8, 8, 1)), "mnn", inputs={"x": noise(1, 8, 6) + 5})
    assert result.verdict == "match" and {("c",), ("after",)}.isdisjoint(each.nodes for each in result.latent)
