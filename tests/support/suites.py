"""Cases for suites, written into the working folder."""

import json
from pathlib import Path

import onnx
from helpers import build

RELU = "g (float[2,3] x) => (float[2,3] y) { y = Relu (x) }"
# Real faults of MNN 3.6.1: it rounds halves away from zero, and it has no Hardmax.
HALVES = "g (float[2,3] x) => (float[2,3] y) { steps = Sign (x)  halves = Mul (steps, half)  y = Round (halves) }"
HARDMAX = "g (float[2,3] x) => (float[2,3] y) { y = Hardmax (x) }"


def put(path, text, **weights):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build(text, **weights), path)


def put_onnx_test(folder, text, *data_sets, **weights):
    """Each data set is its inputs and its outputs."""
    put(Path(folder, "model.onnx"), text, **weights)
    for number, sides in enumerate(data_sets):
        (place := Path(folder, f"test_data_set_{number}")).mkdir()
        for role, values in zip(("input", "output"), sides, strict=True):
            for at, value in enumerate(values):
                onnx.save_tensor(onnx.numpy_helper.from_array(value), place / f"{role}_{at}.pb")


def entries_in(folder):
    return [json.loads(line) for line in Path(folder, "results.jsonl").read_text().split("\n")[:-1]]


def outcomes_in(folder):
    return {
        (each["case"], each["target"]): (each["status"], [(one["kind"], one["nodes"]) for one in each["findings"]])
        for each in entries_in(folder)
    }
