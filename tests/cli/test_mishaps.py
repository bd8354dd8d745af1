"""Whatever ends a run leaves a valid report, no process and no scratch files."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import blamed, build, command, diagnose, save

from bisect_tool.runs.folder import read_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sends signals, and looks for forked workers")


def faulty(shape="4,6"):
    text = f"""g (float[{shape}] x) => (float[{shape}] y) {{
        a = Sin (x)  b = Mod <fmod=1> (a, m)  c = Cos (b)  y = Neg (c) }}"""
    return build(text, m=np.float32(0.3))


def hanging():
    """The loop ends at once on a negative remainder, and MNN 3.6.1 gives the remainder the wrong sign."""
    text = """g (float[1] x) => (float[1] y) { a = Neg (x)
        loop = Loop (trips, yes, a) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
            r = Mod <fmod=1> (v, m)  s = ReduceSum <keepdims=0> (r)  more = Greater (s, zero)  w = Identity (v) }>
        y = Abs (loop) }"""
    return build(text, trips=np.array(2**31 - 1), yes=np.array(True), m=np.float32(0.3), zero=np.float32(0))


HANGING_INPUTS = {"x": np.float32([1])}


def start(model, *arguments):
    line = [sys.executable, "-m", "bisect_tool", save(model), "-t", "mnn", "--out", "run", *arguments]
    return psutil.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def after_baseline(run):
    assert any("baseline" in line for line in iter(run.stderr.readline, ""))
    return run


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def leftovers(cache):
    working_there = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            working_there += [process] if process.cwd().startswith(str(cache)) else []
    return working_there + list((cache / "scratch").iterdir())


def stuck_run():
    np.savez("in.npz", **HANGING_INPUTS)
    run = after_baseline(start(hanging(), "--input", "in.npz", "--probe-timeout", "3"))
    time.sleep(0.5)  # The step is printed just before its verdict is kept, and the next probe hangs for longer.
    return run


def test_a_hang_is_a_finding(own_cache):
    result = diagnose(hanging(), "mnn", inputs=HANGING_INPUTS, probe_timeout=2)
    assert (result.verdict, blamed(result)) == ("fails", [("crash", ["loop"])])
    assert "no answer in 2 s" in result.findings[0].words
    assert not leftovers(own_cache)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_search_keeps_its_verdict(ending, own_cache):
    run = stuck_run()
    run.send_signal(ending)
    output, errors = run.communicate()
    result = read_run(Path("run"))
    assert (run.returncode, result.verdict, result.complete) == (1, "fails", False)
    assert "interrupted" in output
    assert "Traceback" not in errors
    assert Path("run/inputs.npz").exists()
    assert not leftovers(own_cache)


def test_even_sigkill_leaves_a_report_and_no_worker(own_cache):
    run = stuck_run()
    run.kill()
    run.communicate()
    assert not read_run(Path("run")).complete
    wait_for(lambda: not leftovers(own_cache), seconds=10)


def test_timeout_stops_the_search_and_is_no_hang(own_cache):
    result = diagnose(hanging(), "mnn", inputs=HANGING_INPUTS, timeout=2)
    assert (result.verdict, result.complete, result.findings) == ("inconclusive", False, ())
    assert read_run(result.folder).reason.startswith("--timeout ran out")
    assert wait_for(lambda: not leftovers(own_cache), 5)


@pytest.mark.parametrize("when", ["starting", "searching"])
def test_a_killed_worker_is_replaced_and_not_blamed(when, own_cache):
    run = start(faulty("512,512"))
    if when == "searching":
        after_baseline(run)
    os.killpg(wait_for(run.children)[0].pid, signal.SIGKILL)
    run.communicate()
    result = read_run(Path("run"))
    assert (result.complete, blamed(result)) == (True, [("operator", ["b"])])
    assert not leftovers(own_cache)


@pytest.mark.parametrize("size", ["6m", "14m", "26m"])
@pytest.mark.system
def test_a_full_disk_is_no_finding(size, own_cache):
    """The cache and the run folder share a disk that fills up at the baseline, in the survey, or later."""
    assert subprocess.run(["unshare", "-rm", "true"]).returncode == 0, "It needs a mount namespace for a small disk."
    line = shlex.join(
        [sys.executable, "-m", "bisect_tool", str(save(faulty("1024,1024"))), "-t", "mnn", "--out", "small/run"]
    )
    script = f"""mkdir small && mount -t tmpfs -o size={size} tmpfs small && ln -s {own_cache}/environments small/
        BISECT_MODEL_CACHE=$PWD/small {line}; code=$?
        cp small/run/report.json .; ls small/scratch > left; exit $code"""
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script], capture_output=True, text=True)
    result = read_run(Path("report.json"))
    assert (done.returncode, result.verdict) in [(3, "inconclusive"), (1, "diverges")]
    assert not result.complete
    assert "No space left" in " ".join(done.stdout.split())
    assert {finding.kind for finding in result.findings} <= {"unexplained", "operator"}
    assert ("Traceback" in done.stderr, Path("left").read_text()) == (False, "")


def test_a_disk_that_fills_inside_a_numpy_write_is_named_as_the_cause(monkeypatch):
    def cut_short(*_):
        raise OSError("1048576 requested and 514016 written")

    monkeypatch.setattr(np, "save", cut_short)
    result = diagnose(build("g (float[4000,600] x) => (float[4000,600] y) { y = Sin (x) }"), "mnn", memory=10**7)
    assert (result.verdict, "No space left" in result.reason) == ("inconclusive", True)


def test_a_repeated_run_converts_nothing_but_its_reproducer():
    first, second = (diagnose(faulty(), "mnn") for _ in range(2))
    assert first.stats.conversions > 2
    assert (second.stats.conversions, second.findings) == (1, first.findings)


@pytest.mark.parametrize(
    "change",
    [{"target": "mnn==3.0.0"}, {"precision": "fp16"}, {"options": {"threads": "2"}}, {"seed": 1}, {"cache": False}],
    ids=str,
)
def test_the_cache_never_serves_another_version_setting_or_input(change):
    model = build("g (float[4,6] x) => (float[4,6] y) { y = Sin (x) }")
    diagnose(model, "mnn")
    assert diagnose(model, "mnn").stats.conversions == 0
    assert diagnose(model, **{"target": "mnn", **change}).stats.cached_probes == 0


def test_a_damaged_cache_entry_is_run_again(own_cache):
    first = diagnose(faulty(), "mnn")
    for file in own_cache.glob("probes/*/results.bin"):
        file.write_bytes(file.read_bytes()[:-4])
    second = diagnose(faulty(), "mnn")
    assert (second.stats.cached_probes, second.findings) == (first.stats.cached_probes, first.findings)


def test_the_cache_keeps_to_its_limit_and_can_be_cleared(own_cache, monkeypatch):
    def size():
        return sum(file.stat().st_size for file in own_cache.glob("probes/*/*"))

    monkeypatch.setenv("BISECT_MODEL_CACHE_LIMIT", "100kB")
    for seed in range(5):
        diagnose(build("g (float[100,80] x) => (float[100,80] y) { y = Sin (x) }"), "mnn", seed=seed)
    assert 60_000 < size() <= 100_000
    assert (command("cache", "clear").returncode, size()) == (0, 0)
