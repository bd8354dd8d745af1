"""What `convert` spares itself, and the shipped model."""

import io
import re
import time

import numpy as np
import pytest
from helpers import build, noise, save
from rich.console import Console
from test_convert import NET, run_py

import bisect_tool
from bisect_tool.repair.budget import Budget
from bisect_tool.repair.loop import _without_a_needless_setting
from bisect_tool.repair.task import Options, Task
from bisect_tool.repair.variant import Variant
from bisect_tool.report.wording import finding_of
from bisect_tool.runs.opening import open_run
from bisect_tool.spec import RunSpec
from bisect_tool.ui import progress

X = {"x": noise(1, 3, 6, 6)}


def guarded(seed):
    text = """g (float[1,4,4] x) => (float[1,4,4] y) {
        a = MatMul (x, w)  p = Softmax (a)  bad = IsNaN (p)  safe = Where (bad, zero, p)  m = Mod <fmod=1> (x, k)
        y = Add (safe, m) }"""
    return save(build(text, w=noise(4, 4, seed=seed), zero=np.float32(0), k=np.float32(0.25)))


def files_of(result):
    return {file.name: file.read_bytes() for file in result.ship.iterdir()}


def test_the_same_command_gets_the_same_files_and_another_does_not():
    model = save(NET)
    first = bisect_tool.convert(model, "mnn", inputs=X)
    made = files_of(first)
    (first.ship / "model.mnn").write_bytes(b"edited by its user")
    again = bisect_tool.convert(model, "mnn", inputs=X)
    assert (files_of(again), again.stats.conversions, "from the cache" in again.notes[-1]) == (made, 0, True)
    assert run_py(again, X)["y"].shape == (1, 3, 6, 6)
    others = ({"inputs": {"x": X["x"] + 1}}, {"tolerance": 1e-4}, {"options": {"threads": "2"}}, {"cache": False})
    for settings in others:
        assert "from the cache" not in "".join(bisect_tool.convert(model, "mnn", **{"inputs": X, **settings}).notes)


def test_a_second_model_is_cured_before_its_first_conversion_and_to_the_same_file():
    cold = bisect_tool.convert(guarded(2), "mnn", cache=False)
    bisect_tool.convert(guarded(1), "mnn")
    warm = bisect_tool.convert(guarded(2), "mnn")
    assert warm.changes == cold.changes and files_of(warm)["model.onnx"] == files_of(cold)["model.onnx"]
    assert warm.stats.conversions < cold.stats.conversions / 2


@pytest.mark.parametrize(
    "gelu", ["g = Gelu (a)", "d = Div (a, r) e = Erf (d) s = Add (e, one) m = Mul (a, s) g = Mul (m, half)"]
)
def test_a_gelu_is_cured_with_no_blind_try(gelu):
    steps = []

    class Listener(bisect_tool.Progress):
        def step(self, step):
            steps.append(step.text)

    text = f"g (float[1,8,64] x) => (float[1,8,64] y) {{ a = MatMul (x, w)  {gelu}  y = Sub (g, near) }}"
    x, w = noise(1, 8, 64), noise(64, 64, scale=0.2)
    weights = {"w": w, "r": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    near = np.maximum(x @ w, 0)  # What is left is small, so that a faint error shows.
    result = bisect_tool.convert(
        save(build(text, 20, near=near, **weights)), "mnn", inputs={"x": x}, progress=Listener()
    )
    assert result.ship and [each.kind for each in result.changes] == ["rewrite"]
    assert not [each for each in steps if each.startswith("no help")]


def test_a_setting_that_is_not_needed_is_undone():
    with open_run(RunSpec.of(model=save(NET), target="mnn", inputs=X)) as run:
        variant = Variant.of(Task.of(run, Options(ships=True), finding_of))
        variant = variant.with_setting("winograd", "false", "").with_setting("threads", "1", "")
        plainer = _without_a_needless_setting(variant, Budget(run.journal, 10))
        assert (plainer.target.options, len(plainer.changes)) == ({"threads": "1"}, 1)


def test_a_log_says_what_is_being_done_while_no_step_ends(monkeypatch):
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0.01)
    log, deadline = io.StringIO(), time.monotonic() + 60
    with progress.LiveProgress(Console(file=log)) as live:
        live.status("Trying [bold]Conv alone")
        while len(re.findall(r"working  Trying \[bold\]Conv alone", log.getvalue())) < 2:
            assert time.monotonic() < deadline


def test_an_interrupt_says_what_was_kept(tmp_path):
    steps = []

    class Impatient(bisect_tool.Progress):
        def step(self, step):
            steps.append(step.text)
            if len(steps) == 1:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bisect_tool.convert(save(NET), "mnn", out=tmp_path / "out", progress=Impatient())
    assert "nothing was shipped. The finished probes are cached" in steps[-1]
    assert not (tmp_path / "out" / "ship").exists()
