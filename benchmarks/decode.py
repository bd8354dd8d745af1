"""Greedy decoding with a converted language model, beside the original in onnxruntime. The tokens must be the same.

    optimum-cli export onnx --model distilbert/distilgpt2 --task text-generation-with-past distilgpt2
    python benchmarks/decode.py distilgpt2/model.onnx tflite mnn ncnn openvino

The model is converted from a prompt with an empty cache. Another prompt is then decoded by its shipped folder.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

SAMPLE, PROMPT = [464, 3139, 286, 4881, 318], [7454, 2402, 257, 640, 11, 612, 373, 257, 1310]
Arrays = dict[str, np.ndarray]


def step_inputs(inputs: dict[str, list], ids: list[int], past: int) -> Arrays:
    """`inputs` has each one's declared shape. The cache is empty, and the caller puts its own in."""
    known = {
        "input_ids": ids,
        "attention_mask": [1] * (past + len(ids)),
        "position_ids": range(past, past + len(ids)),
    }
    return {
        name: np.array([known[name]], np.int64) if name in known else np.zeros((1, dims[1], 0, dims[3]), np.float32)
        for name, dims in inputs.items()
    }


def greedy(model: Callable[[Arrays], Arrays], inputs: dict[str, list], steps: int) -> list[int]:
    tokens, new, cache = [], PROMPT, {}
    for _ in range(steps):
        outputs = model(step_inputs(inputs, new, len(PROMPT + tokens) - len(new)) | cache)
        tokens += (new := [int(outputs.pop("logits")[0, -1].argmax())])
        cache = {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
    return tokens


def main() -> int:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    import bisect_tool
    from bisect_tool.targets import environments
    from bisect_tool.targets.registry import parse_target

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    session = onnxruntime.InferenceSession(arguments.model)
    inputs = {each.name: each.shape for each in session.get_inputs()}
    names = [each.name for each in session.get_outputs()]
    expected = greedy(lambda feeds: dict(zip(names, session.run(None, feeds), strict=True)), inputs, arguments.steps)
    same = []
    for target in arguments.targets:
        with tempfile.TemporaryDirectory() as out:
            result = bisect_tool.convert(arguments.model, target, inputs=step_inputs(inputs, SAMPLE, 0), out=out)
            tokens, choice = [], parse_target(target)
            if result.ship:
                command = [environments.python_of(choice), __file__, "--ship", json.dumps([inputs, arguments.steps])]
                variables = {**os.environ, **choice.backend.environment, "PYTHONPATH": str(result.ship)}
                tokens = json.loads(subprocess.check_output(command, env=variables, text=True).splitlines()[-1])
        same.append(tokens == expected)
        equal = sum(ours == theirs for ours, theirs in zip(tokens, expected, strict=False))
        print(
            f"{target}: {equal} of {len(expected)} tokens equal, converted in {result.stats.seconds:.0f} s", flush=True
        )
        print("".join(f"  {line}\n" for line in [result.obstacle, *(x.text for x in result.changes)] if line), end="")
    return int(not all(same))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ship"]:  # In the runtime's environment.
        from run import Model

        print(json.dumps(greedy(Model(), *json.loads(sys.argv[2]))))
    else:
        sys.exit(main())
