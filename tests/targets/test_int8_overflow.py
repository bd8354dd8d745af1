"""Sums of 8-bit products that overflow, as on x86 without VNNI, are not quantisation noise."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from converted_files import network
from helpers import build, diagnose, noise

from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.reduce import nodes as reduce
from bisect_tool.targets.contract import Failure, FailureMode, Job, Outcome
from bisect_tool.targets.quantise.calibration import Calibration
from bisect_tool.targets.quantise.overflow import needs_7_bit_weights
from bisect_tool.targets.quantise.qdq import quantised

FEEDS = {"x": noise(1, 3, 12, 16, scale=0.5)}
EXACT_SUMS = "session.x64quantprecision"


def integer_product():
    model = build("g (uint8[4,64] x) => (int32[4,8] y) { y = MatMulInteger (x, w) }", w=np.full((64, 8), 127, np.int8))
    return model, {"x": np.full((4, 64), 255, np.uint8)}


OVERFLOWS = bool((run_reference(*integer_product())["y"] != 64 * 127 * 255).any())
on_a_cpu_that_overflows = pytest.mark.skipif(not OVERFLOWS, reason="this CPU's int8 sums are exact")


def quantised_network():
    return quantised(Job(network(), FEEDS, ()), Calibration.of([FEEDS], "minmax", Path()), Path())


def says_7_bits(result):
    return any("7 bits" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("wrong_above", "needed"), [(127, False), (64, True), (0, False)], ids=["exact", "overflows", "always wrong"]
)
def test_7_bits_are_chosen_only_where_they_help(wrong_above, needed):
    def run(job):
        [weights] = [each for each in job.model.graph.initializer if len(each.dims) == 4]
        y = run_reference(job.model, job.feeds)["y"]
        return Outcome({"y": y / 2 if onnx.numpy_helper.to_array(weights).max() > wrong_above else y})

    assert needs_7_bit_weights(run, Path(), False, 60) is needed


def test_a_target_that_refuses_the_check_keeps_8_bits():
    assert not needs_7_bit_weights(
        lambda job: Outcome(failure=Failure(FailureMode.REFUSED, "convert", "")), Path(), False, 60
    )


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_a_model_that_quantises_well_matches_on_any_cpu(target):
    result = diagnose(network(), target, precision="int8", inputs=FEEDS)
    assert (result.verdict, result.outputs[0].error < 0.03) == ("match", True)


def test_the_report_says_when_weights_have_7_bits():
    settings = {"precision": "int8", "inputs": FEEDS}
    assert says_7_bits(diagnose(network(), "onnxruntime", **settings)) is OVERFLOWS
    assert not says_7_bits(diagnose(network(), "onnxruntime", options={EXACT_SUMS: "1"}, **settings))


@pytest.mark.hardware
@on_a_cpu_that_overflows
def test_the_users_quantised_model_gets_a_switch_that_cures_it():
    [finding] = diagnose(quantised_network(), "onnxruntime", inputs=FEEDS).findings
    assert (finding.kind, {"first", "w1_DequantizeLinear"} <= set(finding.nodes)) == ("fusion", True)
    assert [(cause.kind, cause.option) for cause in finding.causes[:2]] == [
        ("weights", None),
        ("switch", f"{EXACT_SUMS}=1"),
    ]
    assert diagnose(quantised_network(), "onnxruntime", inputs=FEEDS, options={EXACT_SUMS: "1"}).verdict == "match"


@pytest.mark.hardware
@on_a_cpu_that_overflows
def test_a_switch_that_cures_only_the_slice_is_not_offered(monkeypatch):
    # With float weights, the slice shows a fault of another optimiser pass.
    monkeypatch.setattr(reduce, "_with_quantised_weights", lambda graph, nodes, scope: nodes)
    [finding] = diagnose(quantised_network(), "onnxruntime", inputs=FEEDS).findings
    assert not any("WeightBiasQuantization" in cause.text for cause in finding.causes)
    assert any("changes no output" in each.text for each in finding.experiments)


@pytest.mark.hardware
@on_a_cpu_that_overflows
def test_an_overflow_in_the_reference_is_not_put_on_the_target():
    model, feeds = integer_product()
    [finding] = diagnose(model, "tflite", inputs=feeds).findings
    assert (finding.kind, finding.causes[0].kind) == ("reference", "weights")
