"""A recipe's part of a reproducer."""

import subprocess
import sys
from pathlib import Path

from ..commands import Commands

RECIPE = {}
VALUES = {}


def run(model, inputs, expected):
    shapes = [{name: (x.shape, x.dtype.name) for name, x in side.items()} for side in (inputs, expected)]
    steps = Commands(RECIPE, VALUES, Path.cwd(), *shapes)
    try:
        steps.convert(model)
        steps.write_inputs(inputs)
        steps.call(steps.fill(RECIPE["run"]["command"]), steps.environment("run"))
    except subprocess.CalledProcessError as error:
        sys.exit(f"RuntimeError: it ended with exit code {error.returncode}. {error}")
    outputs = dict(steps.read_outputs())
    return [outputs[name] for name in expected]
