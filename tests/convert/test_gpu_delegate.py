"""What Android's GPU delegate would make of real .tflite files. Its own graph builder gave the same counts."""

from pathlib import Path

import numpy as np
import pytest
from helpers import build, command, noise, save
from shipped import packed

from bisect_tool.convert.result import GpuDelegate, read_conversion

ROWS = {"x": noise(4, 8)}
WEIGHTS = {"w": noise(8, 8), "shape": np.array([1, 2, 2, 2, 4]), "zero": np.float32(0)}
CASES = {
    "float16 weights are no work": (
        "(float[4,8] y) { m = MatMul (x, w)  y = Tanh (m) }",
        GpuDelegate(2, 0, False, ()),
    ),
    "only the largest part is taken": (
        "(float[4,8] y) { a = Sin (x)  b = Ceil (a)  c = Cos (b)  y = Exp (c) }",
        GpuDelegate(4, 2, False, (("CEIL", "no such operator", 1),)),
    ),
    "a branch beside the refused one joins the largest part": (
        "(float[4,8] y) { a = Ceil (x)  b = Sin (x)  c = Add (a, b)  y = Exp (c) }",
        GpuDelegate(4, 1, False, (("CEIL", "no such operator", 1),)),
    ),
    "five dims": (
        "(float[1,2,2,2,4] y) { a = Sin (x)  y = Reshape (a, shape) }",
        GpuDelegate(2, 1, False, (("RESHAPE", "over 4 dims", 1),)),
    ),
    "a comparison that is an output": (
        "(bool[4,8] y) { a = Sin (x)  y = Less (a, zero) }",
        GpuDelegate(2, 1, False, (("LESS", "not read by just one CAST or SELECT to floats", 1),)),
    ),
    "a comparison that selects": (
        "(float[4,8] y) { a = Sin (x)  c = Less (a, x)  y = Where (c, a, x) }",
        GpuDelegate(3, 0, False, ()),
    ),
    "integers": (
        "(int32[4,8] y) { a = Cast <to=6> (x)  y = Mul (a, a) }",
        GpuDelegate(2, 1, False, (("MUL", "in int32", 1),)),
    ),
    "accepted, and then not built": (
        "(float[12,8] y) { a = Sin (x)  y = Concat <axis=0> (a, w) }",
        GpuDelegate(2, 2, True, (("CONCATENATION", "a constant that is not 4-D", 1),)),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_operators_left_to_the_cpu_are_counted(case):
    text, expected = CASES[case]
    model = build(f"g (float[4,8] x) => {text}", **{k: v for k, v in WEIGHTS.items() if f" {k})" in text})
    with packed(model, "tflite", ROWS, precision="fp16" if "float16" in case else "fp32") as folder:
        assert folder.package.gpu_delegate == expected
    assert "not run on a GPU" in folder.readme
    assert ("setPrecisionLossAllowed" in folder.readme) == (not expected.fails)


def test_the_summary_says_that_a_size_from_data_keeps_the_delegate_out():
    model = build("g (float[4,8] x) => (int64[2,N] y) { a = Relu (x)  y = NonZero (a) }")
    np.savez("in.npz", **ROWS)
    done = command("convert", save(model), "--target", "tflite", "--input", "in.npz", "--out", "out")
    assert "could not be applied to this file, because of WHERE" in " ".join(done.stdout.split())
    result = read_conversion(Path("out"))
    assert result.package.gpu_delegate.refused == (("WHERE", "the size of its output is known only as it runs", 1),)
