"""What release 0.1.0 stored still opens. That release made the files in stored/0.1.0, and they never change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from bundles import unpacked
from finished_runs import explore
from helpers import command

import bisect_tool
from bisect_tool.convert.result import read_conversion, write_conversion
from bisect_tool.evaluate.result import Evaluation, SampleResult
from bisect_tool.report.evaluation import conclusions
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

MOVED = ("--model", "models/remainder.onnx")


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(Path(__file__).with_name("stored") / "0.1.0", ".", dirs_exist_ok=True)


def printed(*arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


def test_a_run_is_shown_with_its_stored_tensors():
    assert "'rest' gives wrong values" in printed("show", "run", *MOVED)
    assert "2 of 6" in printed("show", "run", "rest")


def test_a_run_is_explored():
    async def story(user):
        await user.sees("rest", "far")
        assert user.selected == "rest"

    explore(Path("run"), story, model=Path("models/remainder.onnx"))


def test_a_run_is_bundled():
    printed("bundle", "run", "--output", "again.zip")
    assert unpacked("again.zip").findings[0].nodes == ("rest",)
    assert json.loads(Path("elsewhere/.error/index.json").read_text())


def test_a_run_is_fixed():
    printed("fix", "run", *MOVED, "--output", "fixed.onnx")
    assert bisect_tool.bisect("fixed.onnx", "mnn", inputs="run/inputs.npz").verdict == "match"


def test_a_bundle_is_shown():
    assert unpacked("bundle.zip").findings[0].reproducer == "reproducers/1"
    assert "2 of 6" in printed("show", "elsewhere", "rest")


def test_a_conversion_opens_and_its_folder_still_runs():
    result = read_conversion(Path("conversion"))
    assert (result.ship, result.package.files, result.limits) == (Path("conversion/ship"), ("model.mnn",), ())
    assert (result.changes[0].kind, "Mod" in result.changes[0].text) == ("rewrite", True)
    write_conversion(result)
    assert read_conversion(Path("conversion")) == result
    np.savez("in.npz", x=np.float32([[0.5, 1, 2], [-1, 3, -7]]))
    mnn = parse_target("mnn")
    line = [environments.python_of(mnn), result.ship / "run.py", "in.npz", "out.npz"]
    subprocess.run(line, check=True, env={**os.environ, **mnn.backend.environment})
    assert np.load("out.npz")["y"].tolist() == [[0.5, 0.25, 0.5], [-0.25, 0, -0.25]]


def test_a_recipe_runs():
    assert bisect_tool.bisect("models/relu.onnx", "recipe.toml", options={"python": sys.executable}).verdict == "match"


def test_a_suite_resumes_with_nothing_left_to_run_and_its_baseline_holds():
    before = Path("suite/results.jsonl").read_bytes()
    matrix = bisect_tool.suite("models", "mnn", resume="suite", baseline="known.json")
    assert (matrix.verdict, [each.status for each in matrix.entries]) == ("passes", ["match", "diverges"])
    assert Path("suite/results.jsonl").read_bytes() == before


def test_an_evaluation_reads_as_todays_types():
    result = msgspec.json.decode(Path("evaluation/evaluation.json").read_bytes(), type=Evaluation)
    lines = Path("evaluation/samples.jsonl").read_bytes().splitlines()
    assert [msgspec.json.decode(line, type=SampleResult).name for line in lines] == ["0/0.npy", "1/1.npy"]
    assert "Outputs within the tolerance of 0.001 on 0 of 2 (0.00%)." in conclusions(result)
