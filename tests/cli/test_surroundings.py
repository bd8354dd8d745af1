"""Pipes, signals, odd folders, little memory and odd files: each gets a verdict or a plain message."""

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from helpers import blamed, build, command, diagnose, noise, save, until

import bisect_tool
from bisect_tool.errors import UsageError
from bisect_tool.graph import files
from bisect_tool.runs.folder import read_run
from bisect_tool.targets.worker.memory import CAP_VARIABLE

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals, limits and file names")
LINE = [sys.executable, "-m", "bisect_tool"]
RELU = "g (float[n,4] x) => (float[n,4] y) { y = Relu (x) }"


def faulty():
    text = "g (float[4,60] x) => (float[4,60] y) { a = Mul (x, w)  b = Mod <fmod=1> (a, m)  y = Neg (b) }"
    return build(text, w=noise(4, 60), m=np.float32(0.3))


@pytest.mark.parametrize("left_on_disk", [False, True])
def test_a_model_in_hugging_faces_cache_runs(left_on_disk, monkeypatch):
    if left_on_disk:
        monkeypatch.setattr(files, "INLINE_BYTES", 0)
        monkeypatch.setattr(files, "SMALL_TENSOR_BYTES", 0)
    for folder in ("blobs", "snapshots/abc/onnx"):
        Path(folder).mkdir(parents=True)
    onnx.save(faulty(), "blobs/model.onnx", save_as_external_data=True, location="model.onnx_data", size_threshold=100)
    for blob, name in enumerate(("model.onnx", "model.onnx_data")):
        Path("blobs", name).rename(f"blobs/{blob}")
        Path("snapshots/abc/onnx", name).symlink_to(Path(f"../../../blobs/{blob}"))
    result = bisect_tool.bisect("snapshots/abc/onnx/model.onnx", "mnn")
    assert blamed(result) == [("operator", ["b"])]
    assert command("show", result.folder, "a", "--measure").returncode == 0


def test_dots_cannot_reach_a_cache_either():
    for folder in ("blobs", "mine"):
        Path(folder).mkdir()
    onnx.save(faulty(), "blobs/m.onnx", save_as_external_data=True, location="w", size_threshold=100)
    model = onnx.load("blobs/m.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../blobs/w"
    Path("mine/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(UsageError, match="outside the model's folder"):
        bisect_tool.bisect("mine/m.onnx", "onnxruntime")


def test_two_nodes_of_one_name_are_told_apart_by_position():
    model = faulty()
    model.graph.node[0].name = model.graph.node[1].name = "twice"
    result = diagnose(model, "mnn")
    assert blamed(result) == [("operator", ["Mod#1"])]
    assert any("'twice'" in each for each in result.warnings)
    assert diagnose(model, "onnxruntime").verdict == "match"


@pytest.mark.parametrize(
    ("model", "target", "code"), [(faulty(), "mnn", 1), (build(RELU), "onnxruntime", 0)], ids=["diverges", "match"]
)
def test_a_reader_that_leaves_costs_neither_the_run_nor_its_exit_code(model, target, code):
    for arguments, expected in (([save(model), "-t", target, "--out", "run"], code), (["show", "run", "--json"], 0)):
        with subprocess.Popen([*LINE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
            run.stdout.close()
        assert run.returncode == expected
    result = read_run(Path("run"))
    assert (result.complete, Path("run/report.html").exists()) == (True, True)
    assert all(each.reproducer for each in result.findings)


SLOW = {
    "a long loop": """g (float[1] x) => (float[1] y) {
        y = Loop (trips, yes, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
            more = Identity (c)  w = Sin (v) }> }""",
    "one long node": """g (float[1,1,1500,1500] x) => (float[1,1,1200,1200] y) {
        y = LpPool <kernel_shape=[301,301]> (x) }""",
}


@on_linux
@pytest.mark.parametrize(("name", "ending"), list(zip(SLOW, (signal.SIGINT, signal.SIGTERM), strict=True)))
def test_a_signal_stops_the_reference(name, ending):
    model = save(build(SLOW[name], trips=np.array(2**62), yes=np.array(True)))
    with psutil.Popen([*LINE, model, "-t", "onnxruntime", "--out", "run"], stdout=subprocess.DEVNULL) as run:
        try:
            until(Path("run/report.json").exists)
            began = run.cpu_times().user
            until(lambda: run.cpu_times().user > began + 1)
            run.send_signal(ending)
            assert run.wait(20) == 3
        finally:
            if run.poll() is None:
                run.kill()
    assert "interrupted" in read_run(Path("run")).reason
    assert Path("run/report.md").exists()


@pytest.mark.parametrize("job", [[], ["convert"]], ids=["diagnose", "convert"])
@pytest.mark.parametrize("name", SLOW)
def test_timeout_stops_the_reference(name, job):
    model = save(build(SLOW[name], trips=np.array(2**62), yes=np.array(True)))
    line = [*LINE, *job, model, "-t", "onnxruntime", "--out", "run", "--timeout", "2"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=40)
    assert done.returncode == (1 if job else 3)
    assert "--timeout ran out" in done.stdout


@on_linux
def test_an_interrupt_inside_a_finaliser_is_not_lost():
    script = """import signal, time
from bisect_tool.cli.signals import catch_endings
class Dying:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
catch_endings()
try:
    Dying()
    for _ in range(500): time.sleep(0.01)
except KeyboardInterrupt:
    print("stopped")"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "stopped\n"


@on_linux
def test_a_folder_whose_name_is_no_utf_8(monkeypatch):
    folder = Path(os.fsdecode(b"caf\xe9")).absolute()
    folder.mkdir()
    monkeypatch.chdir(folder)
    model = save(faulty(), os.fsdecode(b"mod\xe8le.onnx"))
    np.save(sample := folder / "x.npy", noise(4, 60, seed=1))
    assert command(model, "-t", "mnn", "--input", sample, "--out", folder / "run").returncode == 1
    assert read_run(Path("run")).complete
    for arguments in (
        ("show", folder / "run", "a", "--measure"),
        ("bundle", folder / "run", "--output", folder / "run.zip"),
        ("fix", folder / "run", "--output", folder / "fixed.onnx"),
        ("evaluate", model, "-t", "mnn", "--data", sample),
        ("suite", model, "-t", "onnxruntime", "--junit", "junit.xml", "--out", folder / "suite"),
    ):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr


@on_linux
@pytest.mark.parametrize(
    "text",
    [
        "g (float[1] x) => (float y) { big = Expand (x, size)  y = ReduceSum <keepdims=0> (big) }",
        "g (float[1000,1000,1000] x) => (float y) { y = ReduceSum <keepdims=0> (x) }",
    ],
    ids=["in the reference", "in making the input"],
)
def test_running_out_of_memory_is_said_plainly(text):
    line = shlex.join([*LINE, str(save(build(text, size=np.array([2 * 10**9])))), "-t", "onnxruntime"])
    done = subprocess.run(["sh", "-c", f"ulimit -v 3000000; {line}"], capture_output=True, text=True)
    said = " ".join((done.stdout + done.stderr).split())
    assert (done.returncode, "Memory ran out" in said, "--memory" in said, "bug" in said) == (3, True, True, False)


def test_a_converter_that_takes_too_much_memory_is_a_crash(monkeypatch):
    """MNN 3.6.1 reads the float depth of a OneHot as an integer, which is 1,092,616,192 for 10."""
    monkeypatch.setenv(CAP_VARIABLE, "500MB")
    text = "g (int64[3] x) => (float[3,10] y) { a = Abs (x)  b = OneHot (a, depth, values)  y = Neg (b) }"
    result = diagnose(build(text, depth=np.float32(10), values=np.float32([0, 1])), "mnn")
    assert blamed(result) == [("crash", ["b"])]
    assert "over 500 MB of memory" in result.findings[0].words


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("1.0,2,3\n" * 4, "is a table of shape [4,3], and the model expects 'x' float32[n,4]"),
        ("1.0,2,,4\n" * 4, "is a table of shape [4,3]"),
        ("1.0,2,3,4\n1,2,3\n1,2,3,4,5\n", "Row 2 of 'x.csv' has 3 values, and the first has 4"),
    ],
)
def test_a_table_with_a_column_missing_is_refused(content, words):
    Path("x.csv").write_text(content)
    with pytest.raises(UsageError, match=re.escape(words)):
        diagnose(build(RELU), "onnxruntime", inputs="x.csv")


@pytest.mark.parametrize("newer", ["opset", "IR version"])
def test_a_model_newer_than_the_reference_gets_a_command_that_works(newer):
    model = build(RELU, opset=onnx.defs.onnx_opset_version() if newer == "opset" else 17)
    model.ir_version = 10 if newer == "opset" else onnx.IR_VERSION + 1
    reason = diagnose(model, "onnxruntime").reason
    assert f"of {newer} " in reason
    Path("MODEL.onnx").write_bytes(model.SerializeToString())
    [code] = re.findall(r'python -c "(.*)"', reason)
    subprocess.run([sys.executable, "-c", code], check=True)
    assert bisect_tool.bisect("older.onnx", "onnxruntime").verdict == "match"


def test_the_log_holds_no_terminal_escapes():
    model = build("g (float[2,6] x) => (float[2,6] y) { y = Relu (x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "owned\x1b]0;title\x07\x1b[2J\x9b\u202e"
    log = (diagnose(model, "mnn").folder / "target.log").read_text(encoding="utf-8")
    assert r"owned\x1b]0;title" in log
    assert log.replace("\n", "").replace("\t", "").isprintable()
