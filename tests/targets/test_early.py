"""The conversion that begins before the model is read serves only for that very file."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import build, noise, save, until

from bisect_tool.graph.files import load_graph
from bisect_tool.targets.contract import Job, spec_of
from bisect_tool.targets.launch import launch

X = noise(4, 6)


def model_of(operator):
    return build(f"g (float[4,6] x) => (float[4,6] y) {{ y = {operator} (x) }}")


def begun(launched, path):
    launched.convert_early(path, {})
    until(lambda: not launched.pool(print).background.running)
    return launched.converter({}, "fp32", cache=False)


def conversions_in(converter):
    return converter.worker.log.read_text(encoding="utf-8", errors="replace").count("--- convert")


def job_of(path):
    graph = load_graph(path)
    return Job(graph.model, {"x": X}, [spec_of("y", X)], serialised=graph.serialised)


@pytest.mark.parametrize("target", ["mnn", "openvino"])
def test_it_is_used_once_and_only_with_its_settings(target):
    with launch(target) as launched:
        converter, job = begun(launched, path := save(model_of("Neg"))), job_of(path)
        assert converter.run(replace(job, precision="fp16")).conversions == 1 and conversions_in(converter) == 2
        outcome = converter.run(job)
        assert np.array_equal(outcome.values["y"], -X) and (outcome.conversions, conversions_in(converter)) == (1, 2)


def test_a_file_that_changes_meanwhile_is_converted_again():
    with launch("mnn") as launched:
        converter = begun(launched, path := save(model_of("Neg")))
        onnx.save(model_of("Abs"), path)
        assert np.array_equal(converter.run(job_of(path)).values["y"], abs(X))


def test_no_converter_sees_a_model_that_names_other_files_before_we_have():
    model = build("g (float[4,6] x) => (float[4,6] y) { y = Add (x, w) }", w=X)
    onnx.save(model, path := save(model), save_as_external_data=True, size_threshold=0)
    with launch("mnn") as launched:
        assert conversions_in(begun(launched, path)) == 0
