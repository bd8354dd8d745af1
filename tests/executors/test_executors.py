"""Processes and a real Dask cluster on loopback, with workers that die."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from devices import needs_sshd, running_board
from helpers import build, command, noise, until
from suites import HALVES, HARDMAX, RELU, entries_in, outcomes_in, put

from bisect_tool.errors import SetupError
from bisect_tool.executors.file_set import FileSet, model_files
from bisect_tool.executors.local import Processes
from bisect_tool.graph.files import load_graph
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def scaled_or_dead(factor, number):
    return os._exit(1) if number == 2 else factor * number


def test_a_task_that_kills_its_process_takes_no_other_with_it():
    drawn = []
    with Processes(2) as processes:
        results = processes.map(scaled_or_dead, 10, (drawn.append(each) or each for each in range(8)))
        first = next(results)
        assert len(drawn) <= 3
        assert dict([first, *results]) == {each: None if each == 2 else 10 * each for each in range(8)}


def test_a_file_set_carries_a_models_external_weights_and_stays_in_its_folder():
    Path("here").mkdir()
    model = build("g (float[900] x) => (float[900] y) { y = Add (x, w) }", w=noise(900))
    onnx.save(model, "here/m.onnx", save_as_external_data=True, location="m.data")
    files = FileSet.of(Path("here"), model_files(Path("here/m.onnx"))).packed()
    shutil.rmtree("here")
    weights = load_graph(files.opened(Path("there")) / "m.onnx").initializers["w"]
    assert np.array_equal(onnx.numpy_helper.to_array(weights), noise(900))
    with pytest.raises(SetupError, match="outside"):
        FileSet("", ("../escaped",), (b"",)).opened(Path("there"))


@pytest.fixture
def cluster(tmp_path):
    """A scheduler's address, and its two workers. They work in another folder than the client."""
    with ExitStack() as cleanup:

        def start(role, *arguments):
            line = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, "--scheduler-file", "at.json"]
            log = cleanup.enter_context((tmp_path / f"{role}.log").open("a"))
            process = cleanup.enter_context(subprocess.Popen([*line, *arguments], cwd=tmp_path, stderr=log))
            cleanup.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", "1", "--local-directory", ".") for _ in range(2)]
        until(lambda: (tmp_path / "worker.log").read_text().count("Registered to") == 2)
        yield json.loads((tmp_path / "at.json").read_text())["address"], workers


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(cluster):
    address, workers = cluster
    for number in range(12):
        put(f"models/{number:02}.onnx", {5: HALVES, 9: HARDMAX}.get(number, RELU), half=np.float32(0.5))
    suite = ("suite", "models", "-t", "mnn")
    assert command(*suite, "--out", "local").returncode == 1
    line = [sys.executable, "-m", "bisect_tool", *suite, "--out", "remote", "--cluster", address]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as running:
        until(lambda: all(psutil.Process(each.pid).children() for each in workers) and entries_in("remote"))
        workers[0].kill()
        assert len(entries_in("remote")) < 12
    assert running.returncode == 1
    assert outcomes_in("remote") == outcomes_in("local")
    assert len(entries_in("remote")) == 12
    assert len(list(Path("remote/runs").glob("mnn/*/reproducers/1/model.onnx"))) == 2
    assert not psutil.Process(workers[1].pid).children(), "the target is still running on the worker"

    put("dense.onnx", "g (float[1,8] x) => (float[1,4] y) { y = MatMul (x, w) }", w=noise(8, 4))
    for number in range(150):
        Path(f"data/{number % 4}").mkdir(parents=True, exist_ok=True)
        np.save(f"data/{number % 4}/{number}.npy", noise(1, 8, seed=number))
    evaluate = ("evaluate", "dense.onnx", "-t", "onnxruntime", "--precision", "int8", "--data", "data", "--out")
    assert command(*evaluate, "here").returncode == command(*evaluate, "there", "--cluster", address).returncode == 0
    here, there = (sorted(Path(each, "samples.jsonl").read_text().splitlines()) for each in ("here", "there"))
    assert here == there
    assert len(here) == 150


@pytest.mark.parametrize("arguments", [("--cluster", "nonsense"), ("--jobs", "0"), ("--python", "no")])
def test_a_bad_place_to_run_is_refused_and_leaves_no_folder(arguments):
    put("model.onnx", RELU)
    done = command("suite", "model.onnx", "-t", "onnxruntime", *arguments)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert not list(Path().glob("bisect-runs/*"))


@needs_sshd
def test_a_suite_and_an_evaluation_run_on_a_device(tmp_path, monkeypatch):
    put("models/good.onnx", RELU)
    put("models/halves.onnx", HALVES, half=np.float32(0.5))
    Path("data").mkdir()
    for name, sign in (("zeros", 0), ("ones", 1)):
        np.save(f"data/{name}.npy", np.full((2, 3), sign, np.float32))
    with running_board(tmp_path, monkeypatch) as board:
        there = ("-t", "mnn", "--device", board.address(environments.install(parse_target("mnn"))))
        command("suite", "models", *there, "--out", "suite")
        done = command("evaluate", "models/halves.onnx", *there, "--data", "data", "--out", "evaluation")
        assert board.is_clean()
    assert "Accepted publickey" in (tmp_path / "sshd.log").read_text()
    assert list(outcomes_in("suite").values()) == [("match", []), ("diverges", [("operator", ["y"])])]
    assert "on 1 of 2" in done.stdout
    assert "They disagree most on 'ones.npy'" in done.stdout
