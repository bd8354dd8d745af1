"""The openvino target's part of a reproducer."""

import sys

import numpy as np

FP16_WEIGHTS = False
DEVICE = "CPU"
PROPERTIES = {}


def run(model, inputs, expected):
    sys.modules["openvino_telemetry"] = None
    import openvino

    core = openvino.Core()
    openvino.save_model(core.read_model(model), "model.xml", compress_to_fp16=FP16_WEIGHTS)
    compiled = core.compile_model("model.xml", DEVICE, PROPERTIES)
    return [np.array(y) for y in compiled(list(inputs.values())).values()]
