"""MLU-OPS cases, written here in its format."""

from pathlib import Path

import numpy as np
import pytest
from helpers import command
from suites import entries_in

from bisect_tool.errors import UsageError
from bisect_tool.reference.runtime import run_reference
from bisect_tool.suite.mluops import data_files, translated
from bisect_tool.suite.result import Skip

RANDOM = "random_data { seed: 23 lower_bound: -100 upper_bound: 100 distribution: UNIFORM }"
POSITIVE = "random_data { seed: 5 lower_bound: 1 upper_bound: 9 }"
DIFFS = "test_param { error_func: DIFF1 error_func: DIFF2 error_threshold: 0.003 error_threshold: 0.004 }"


def tensor(role, dims, more="", dtype="FLOAT", strides=()):
    shape = " ".join([*(f"dims: {each}" for each in dims), *(f"dim_stride: {each}" for each in strides)])
    return f'{role} {{\n id: "t"\n shape: {{ {shape} }}\n layout: LAYOUT_ARRAY\n dtype: DTYPE_{dtype}\n {more}\n}}\n'


def case(name, *parts, test=DIFFS, file="case.prototxt"):
    Path(file).write_text(f'op_name: "{name}"\n{"".join(parts)}\n{test}\n')
    return Path(file)


def fed(dims, more, dtype="FLOAT", strides=()):
    file = case("copy", tensor("input", dims, more, dtype, strides), tensor("output", dims, "", dtype))
    return translated(file).feeds["input0"]


@pytest.mark.parametrize(
    ("dtype", "more", "expected"),
    [  # The random ones are what libstdc++ draws.
        ("FLOAT", RANDOM, [-99.96399689, -94.92617798, -24.21552277]),
        ("DOUBLE", RANDOM, [-94.92617463, 9.79060684, -92.78774296]),
        ("FLOAT", "random_data { distribution: GAUSSIAN mu: 1 sigma: 2 }", [2.73720789, -3.29670763, 1.39818478]),
        ("INT32", RANDOM, [-100, -95, -25]),
        ("FLOAT", "random_data { lower_bound: 1 upper_bound: 1 }", [1, 1, 1]),
        ("HALF", 'value_h: "3c00" value_h: "0xC000" value_h: "0"', [1, -2, 0]),
        ("FLOAT", "value_i: 1065353216 value_i: -1073741824 value_i: 0", [1, -2, 0]),
        ("INT64", "value_l: [1, -2, 8589934592]", [1, -2, 2**33]),
        ("FLOAT", 'path: "values"', [7, 8, 9]),
    ],
)
def test_values_are_those_of_its_own_runner(dtype, more, expected):
    np.array([7, 8, 9], "<f4").tofile("values")
    np.testing.assert_allclose(fed([3], more, dtype), expected, rtol=2e-7)
    assert data_files(Path("case.prototxt")) == [Path("values")] * ("path" in more)


def test_strides_pick_from_the_buffer():
    assert fed([2, 2], "value_f: [0, 1, 2, 3, 4]", strides=[1, 3]).tolist() == [[0, 3], [1, 4]]


@pytest.mark.parametrize(
    ("name", "shapes", "more", "formula"),
    [
        ("abs", [[2, 3], [2, 3]], "", abs),
        ("sqrt", [[2, 3], [2, 3]], "", np.sqrt),
        ("log", [[2, 3], [2, 3]], "log_param { log_base: MLUOP_LOG_10 }", np.log10),
        ("div", [[2, 3], [3], [2, 3]], "div_param { prefer: COMPUTATION_FAST }", np.divide),
        ("add_n", [[3], [3], [3], [3]], "", lambda *xs: sum(xs)),
        ("expand", [[1, 3], [2, 3]], "", lambda x: np.tile(x, (2, 1))),
        ("matmul", [[3, 2], [3, 4], [2, 4]], "matmul_param { is_trans_a: true alpha: 2 }", lambda a, b: 2 * a.T @ b),
        ("reduce", [[2, 3], [2]], "reduce_param { axises: 1 mode: REDUCE_TENSOR_ADD }", lambda x: x.sum(1)),
        ("reduce", [[2, 3], [1]], "reduce_param { axis: -1 mode: REDUCE_TENSOR_MAX }", np.max),
    ],
)
def test_an_operator_computes_what_its_namesake_does(name, shapes, more, formula):
    inputs = (tensor("input", dims, POSITIVE) for dims in shapes[:-1])
    found = translated(case(name, *inputs, tensor("output", shapes[-1]), more))
    actual = run_reference(found.model, found.feeds)["output"]
    np.testing.assert_allclose(actual, formula(*found.feeds.values()), rtol=1e-5)


def test_pad_and_gather_nd_read_their_second_input():
    table = tensor("input", [2, 2], "value_f: [1, 2, 3, 4]")
    pairs = tensor("input", [2, 2], "value_i: [1, 0, 0, 1]", "INT32")
    for name, dims, expected in (("pad", [3, 3], [[7, 7, 7], [1, 2, 7], [3, 4, 7]]), ("gather_nd", [2], [3, 2])):
        found = translated(case(name, table, pairs, tensor("output", dims), "pad_param { padding_value: 7 }"))
        assert run_reference(found.model, found.feeds)["output"].tolist() == expected


def test_the_binary_form_and_pasted_text_give_the_same_case():
    file = case(
        "abs",
        tensor("input", [2], "value_f: [-1, 2]"),
        tensor("output", [2]),
        test="evaluation_criterion: DIFF3\nevaluation_threshold: 0.5",
    )
    clean = translated(file)
    file.write_text("\ufeff// pasted\n" + file.read_text().replace("\n", "  // a remark\n\n"), "utf-8", newline="\r\n")
    # By hand, from the field numbers: op_name, input, output, criterion, threshold, and a field that we do not know.
    Path("case.pb").write_bytes(
        bytes.fromhex(
            "2a03616273  3210 12020802 2002 3a08000080bf00000040  3a06 12020802 2002  7008  79000000000000e03f  0a0154"
        )
    )
    for other in (translated(file), translated(Path("case.pb"))):
        assert (other.model, other.criteria) == (clean.model, clean.criteria)
        assert other.feeds["input0"].tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("error", "words", "name", "source"),
    [
        (Skip, "'roi_crop' is not among", "roi_crop", tensor("input", [3], RANDOM)),
        (Skip, "complex_float", "abs", tensor("input", [3], RANDOM, "COMPLEX_FLOAT")),
        (Skip, "past the limit", "abs", tensor("input", [2**20, 2**20], RANDOM)),
        (UsageError, "has 2 values", "abs", tensor("input", [3], "value_f: [1, 2]")),
        (UsageError, "has 3 values", "abs", tensor("input", [3], "value_f: [1, 2, 3]", strides=[1000])),
        (UsageError, "not beside the case", "abs", tensor("input", [3], 'path: "../values"')),
        (UsageError, r"its inputs give \[4\]", "abs", tensor("input", [4], RANDOM)),
        (UsageError, "needs 2 inputs", "div", tensor("input", [3], RANDOM)),
        (UsageError, "is not an MLU-OPS case: 2:", "abs", "input { dtype: FLOAT }"),
    ],
)
def test_what_cannot_be_run_says_why(error, words, name, source):
    with pytest.raises(error, match=words):
        translated(case(name, source, tensor("output", [3])))


def test_a_case_is_judged_by_its_own_thresholds():
    tensors = tensor("input", [500], POSITIVE), tensor("output", [500])
    for name, second in (("loose", 0.003), ("strict", 1e-6)):
        test = f"test_param {{ error_func: [DIFF1, DIFF2] error_threshold: [0.003, {second}] }}"
        case("sqrt", *tensors, test=test, file=f"{name}.prototxt")
    Path("caffe.prototxt").write_text('name: "LeNet"')
    done = command("suite", ".", "-t", "onnxruntime", "--precision", "fp16", "--out", "out")
    caffe, loose, strict = entries_in("out")
    assert (done.returncode, caffe["status"], loose["status"], strict["status"]) == (1, "skipped", "match", "diverges")
    assert "DIFF2 is 0.000" in strict["remark"]
    assert strict["findings"][0]["kind"] in ("drift", "precision")
    assert Path("out", strict["run"], "model.onnx").is_file()
