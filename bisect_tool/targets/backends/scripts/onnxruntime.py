"""The onnxruntime target's part of a reproducer."""

import onnxruntime

LEVEL = "ORT_ENABLE_ALL"
ENTRIES = {}
ARGUMENTS = {}


def run(model, inputs, expected):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVEL)
    for key, value in ENTRIES.items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model, options, **ARGUMENTS).run(list(expected), inputs)
