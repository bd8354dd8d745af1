"""`bisect-model suite`, on real targets."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from converted_files import convert
from helpers import build, command, noise, save
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml
from suites import HALVES, HARDMAX, RELU, entries_in, outcomes_in, put, put_onnx_test

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.report.suite import check_junit, write_junit, write_page
from bisect_tool.runs.folder import read_run
from bisect_tool.search.result import Kind
from bisect_tool.suite.baseline import read_baseline, write_baseline
from bisect_tool.suite.cases import find_cases
from bisect_tool.suite.matrix import Matrix
from bisect_tool.suite.result import Entry, FindingSummary, Status
from bisect_tool.suite.results_file import open_results
from bisect_tool.testing import assert_converts

HALF = np.float32(0.5)


def test_a_matrix_then_a_baseline_that_fails_only_on_what_is_new():
    put("models/good.onnx", RELU)
    put("models/deep/halves.onnx", HALVES, half=HALF)
    Path("models/broken.onnx").write_text("not a model")
    done = command(
        "suite", "models", "-t", "mnn", "-t", "ONNXRuntime", "--out", "one", "--junit", "ci/junit.xml", "-j2"
    )
    assert done.returncode == 1, done.stderr
    assert outcomes_in("one") == {
        ("good.onnx", "mnn"): ("match", []),
        ("good.onnx", "onnxruntime"): ("match", []),
        ("deep/halves.onnx", "mnn"): ("diverges", [("operator", ["y"])]),
        ("deep/halves.onnx", "onnxruntime"): ("match", []),
        ("broken.onnx", "mnn"): ("inconclusive", []),
        ("broken.onnx", "onnxruntime"): ("inconclusive", []),
    }
    assert ["deep/halves.onnx", "operator", "match"] in [line.split() for line in done.stdout.splitlines()]
    [run] = Path("one/runs").glob("*/*")
    assert read_run(run).model.path == str(Path("models/deep/halves.onnx").resolve())
    assert (run / "reproducers/1/reproduce.py").is_file()
    assert f'href="./{run.relative_to("one").as_posix()}/report.html"' in Path("one/report.html").read_text()
    junit = JUnitXml.fromfile("ci/junit.xml")
    assert (junit.tests, junit.failures, junit.errors) == (6, 1, 2)

    again = ("suite", "models", "-t", "mnn", "--resume", "one")
    assert command(*again, "--save-baseline", "known.json").returncode == 0
    assert command(*again, "--baseline", "known.json").returncode == 0
    assert [each["case"] for each in entries_in("one")].count("deep/halves.onnx") == 2, "it ran again"

    put("models/good.onnx", HARDMAX)
    put("models/deep/halves.onnx", RELU)
    done = command(*again, "--baseline", "known.json")
    assert done.returncode == 1
    assert "1 new failing" in done.stdout
    assert "1 known finding did not occur: deep/halves.onnx on mnn" in done.stdout


def test_onnx_test_folders_are_judged_by_every_data_set_and_by_their_stored_outputs():
    x, halves = noise(2, 3), np.full((2, 3), 0.5, np.float32)
    rounding = "g (float[2,3] x) => (float[2,3] y) { y = Round (x) }"
    put_onnx_test("node/second_set", rounding, ([x], [x.round()]), ([halves], [halves.round()]))
    put_onnx_test("node/stale_outputs", RELU, ([x], [x]))
    put_onnx_test("node/strings", "g (string[1] x) => (string[1] y) { y = Identity (x) }")
    put_onnx_test("node/random", "g (float[2,3] x) => (float[2,3] y) { y = RandomUniformLike (x) }", ([x], [x]))
    # onnxruntime has no kernel for a Tan of doubles.
    tangent, wide = "g (double[2,3] x) => (double[2,3] y) { y = Tan (x) }", x.astype(np.float64) / 4
    put_onnx_test("node/no_reference", tangent, ([wide], [np.tan(wide)]))
    put_onnx_test("node/no_reference_wrong", tangent, ([wide], [wide + 1]))
    command("suite", "node", "-t", "mnn", "--out", "out")
    assert {case: outcome for (case, _), outcome in outcomes_in("out").items()} == {
        "second_set": ("diverges", [("operator", ["y"])]),
        "stale_outputs": ("inconclusive", []),
        "strings/model.onnx": ("skipped", []),
        "random": ("skipped", []),
        "no_reference": ("match", []),
        "no_reference_wrong": ("diverges", [("unexplained", [])]),
    }


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_suite_resumes_and_runs_no_case_twice(ending, own_cache):
    for number in range(40):
        put(f"models/{number}.onnx", RELU)
    line = [sys.executable, "-m", "bisect_tool", "suite", "models", "-t", "onnxruntime", "--out", "out"]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, start_new_session=True) as suite:
        while not (Path("out/results.jsonl").exists() and entries_in("out")):
            assert suite.poll() is None
            time.sleep(0.005)
        (os.killpg if ending == signal.SIGINT else os.kill)(suite.pid, ending)
        said = suite.stderr.read()  # To its end, so every process that shares it has ended too.
    assert len(entries_in("out")) < 40
    if ending == signal.SIGINT:
        assert suite.returncode == 130
        assert "--resume out" in said
        assert "Traceback" not in said
    with Path("out/results.jsonl").open("a") as file:
        file.write('{"format": 1, "case": "cut sh')
    assert command(*line[3:], "--resume", "out").returncode == 0
    assert sorted(each["case"] for each in entries_in("out")) == sorted(f"{number}.onnx" for number in range(40))


def test_cases_are_named_from_their_path_and_take_the_inputs_beside_them():
    for path in ("a/x.onnx", "a/Y.ONNX", "b/x.onnx", "a/.hidden/z.onnx", "a/run/reproducers/1/model.onnx"):
        put(path, RELU)
    Path("a/run/report.json").touch()
    Path("a/loop").symlink_to(Path("a").absolute())
    np.savez("a/x.npz", x=noise(2, 3))
    assert [(each.name, each.inputs) for each in find_cases([Path("a")])] == [
        ("Y.ONNX", ()),
        ("x.onnx", (Path("a/x.npz"),)),
    ]
    both = [Path("a"), Path("b"), Path("a/x.onnx")]
    assert [each.name for each in find_cases(both)] == ["Y.ONNX", "a/x.onnx", "b/x.onnx"]
    assert [each.name for each in find_cases(both, ["y.", "b/*"])] == ["Y.ONNX", "b/x.onnx"]
    with pytest.raises(UsageError, match="leaves none of 3 cases"):
        find_cases(both, ["nothing"])
    with pytest.raises(UsageError, match="does not exist"):
        find_cases([Path("c")])


def test_a_users_file_is_never_taken_for_one_of_ours():
    put("model.onnx", RELU)
    before = Path("model.onnx").read_bytes()
    for check in (check_junit, read_baseline):
        with pytest.raises(UsageError, match=r"model\.onnx"):
            check(Path("model.onnx"))
    done = command("suite", "model.onnx", "-t", "mnn", "--save-baseline", "model.onnx")
    assert (done.returncode, Path("model.onnx").read_bytes()) == (2, before)
    with pytest.raises(UsageError, match=r"no results\.jsonl"), open_results(Path(), print):
        pass


names = st.text(min_size=1, max_size=8) | st.sampled_from(["<script>alert(1)</script>", "\x1b[31m\x00", "\udcff"])
blames = st.builds(FindingSummary, st.sampled_from(Kind), st.lists(names, max_size=2).map(tuple), names)
entries = st.one_of(
    st.builds(Entry, names, st.just("mnn"), st.sampled_from([Status.MATCH, Status.SKIPPED, Status.INCONCLUSIVE])),
    st.builds(Entry, names, st.just("mnn"), st.just(Status.DIVERGES), st.lists(blames, min_size=1).map(tuple)),
)


@given(st.lists(entries, min_size=1, max_size=5, unique_by=lambda each: each.case))
def test_what_was_saved_is_known_and_any_name_stays_text(entries):
    write_baseline(Path("known.json"), entries, ())
    matrix = Matrix(entries, ["mnn"], read_baseline(Path("known.json")))
    assert (matrix.new, matrix.gone) == ([], [])
    fresh = Matrix(entries, ["mnn"])
    assert len(fresh.new) == sum(each.is_trouble for each in entries)
    write_junit(fresh, Path(), Path("junit.xml"))
    junit = JUnitXml.fromfile("junit.xml")
    assert (junit.tests, junit.failures + junit.errors) == (len(entries), len(fresh.new))
    assert "<script" not in write_page(fresh, Path()).read_text(encoding="utf-8")


def test_a_known_finding_hides_no_other_and_a_filtered_save_keeps_the_rest():
    first, second = FindingSummary(Kind.OPERATOR, ("a",), ""), FindingSummary(Kind.OPERATOR, ("b",), "")
    path = Path("known.json")
    write_baseline(path, [Entry(case, "mnn", Status.DIVERGES, (first,)) for case in ("x", "y")], ())
    path.write_text("\ufeff" + path.read_text(), encoding="utf-8", newline="\r\n")
    worse = Entry("x", "mnn", Status.DIVERGES, (first, second))
    assert Matrix([worse], ["mnn"], read_baseline(path)).verdict == "fails"
    write_baseline(path, [Entry("x", "mnn", Status.MATCH)], read_baseline(path))
    assert [each["case"] for each in json.loads(path.read_text())["known"]] == ["y"]
    assert Matrix([Entry("x", "mnn", Status.SKIPPED)], ["mnn"]).verdict == "inconclusive"


def test_assert_converts_fails_with_the_finding():
    model = save(build(HALVES, half=HALF))
    assert assert_converts(model, target="onnxruntime").verdict == "match"
    with pytest.raises(AssertionError) as failure:
        assert_converts(model, target="mnn", allow_tie=True)
    assert str(failure.value).splitlines()[0] == "operator: Round 'y' gives wrong values on right inputs."
    unknown = build(RELU)
    unknown.graph.node[0].op_type = "Unheard"
    onnx.save(unknown, "unknown.onnx")
    with pytest.raises(AssertionError, match="could not be compared"):
        assert_converts("unknown.onnx", "onnxruntime")


def test_converted_files_are_found_by_stem_and_a_metric_decides():
    for name in ("good", "doubled", "missing"):
        put(f"models/{name}.onnx", RELU)
    convert(build(RELU), "mnn").rename("good.mnn")
    convert(build("g (float[2,3] x) => (float[2,3] y) { r = Relu (x)  y = Add (r, r) }"), "mnn").rename("doubled.mnn")

    def statuses(**settings):
        return {each.case: each.status for each in bisect_tool.suite("models", converted=".", **settings).entries}

    assert statuses() == {"good.onnx": "match", "doubled.onnx": "diverges", "missing.onnx": "inconclusive"}
    assert statuses(metric="cosine", filters=["doubled"]) == {"doubled.onnx": "match"}
    with pytest.raises(UsageError, match="there are 3 cases"):
        bisect_tool.suite("models", converted="good.mnn")
