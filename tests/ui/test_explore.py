"""The explorer, driven through Textual's pilot at 80x24."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import finished_runs as runs
import onnx
import psutil
import pytest
from exported import layered
from finished_runs import HOSTILE, explore, run_of, unpacked
from helpers import command

from bisect_tool.runs.drilldown.live_target import LiveTarget
from bisect_tool.text import printable
from bisect_tool.ui.explorer.node_list import NodeList


def workers():
    commands = (
        (each, each.as_dict(["cmdline"])["cmdline"] or ()) for each in psutil.Process().children(recursive=True)
    )
    return [each for each, command in commands if "serve.py" in " ".join(command)]


def test_a_fusion_opens_on_its_culprit_and_starts_no_target():
    async def story(user):
        screen = await user.sees("DIVERGES", "wrong together", "q quit")
        assert user.selected == "add"
        assert screen.count("right alone") == 4  # The summary, and each of the three nodes.
        assert [user.line(name)[0][0] for name in ("conv", "relu", "add")] == ["●"] * 3
        assert user.line("first") == ["first", "-", "-"]
        await user.pilot.pause(0.6)
        assert not workers()

    explore(run_of(runs.fusion), story)


def test_each_view_of_the_culprit():
    async def story(user):
        await user.press("tab")
        await user.sees("fmod 1", "float32[2,6]", "from shifted", "= [2,-2,3,-3,4,4]", "to y")
        await user.press("tab")
        await user.sees("kept by the run", "of 12 values differ", "worst at", "reference", "target")
        await user.press("space")
        await user.sees("cosine", "least")
        await user.press("4")
        await user.sees("Elements by error", "tolerance ╌", "Elements by value")
        await user.press("5")
        await user.sees("of 6 channels off", "Down: axis 1")
        await user.press("question_mark")
        await user.sees("Probe: convert this node alone")
        await user.press("left", "escape")
        assert user.selected == "rest"

    explore(run_of(runs.wrong_operator), story)


def test_a_ties_scores_stand_side_by_side():
    async def story(user):
        screen = await user.sees("Tie between", "1 of 1 choice moved", "reference")
        rows = [line.split("│")[-1].split()[:4] for line in screen.splitlines() if " #" in line]
        assert rows == [["#1", "1", "◀", "1"], ["#0", "0.99999994", "1", "◀"]]

    explore(run_of(runs.tie), story)


def test_drift_shows_the_error_growing_past_the_tolerance():
    async def story(user):
        screen = await user.sees("Drift from rounding", "Error from the first node to the last", "this node", "0.0015")
        lines = [line.split("│")[-1] for line in screen.splitlines()]
        title = next(at for at, line in enumerate(lines) if "Error from" in line)
        top = lines[title + 1][9:]
        assert not top[:8].strip() and top[8:].strip()

    explore(run_of(runs.drift), story)


def test_search_and_order():
    async def story(user):
        await user.press("slash", *"TANH")
        await user.sees("1 of 5")
        assert user.selected == "squashed"
        await user.press(*"qps")  # Text here, and no commands.
        await user.sees("No node matches")
        await user.press("escape", "o")
        await user.sees("▼own", "5 nodes")
        assert user.selected == user.app.nodes.rows[0].label == "rest"
        await user.press("o")
        await user.sees("▼total")
        assert [each.label for each in user.app.nodes.rows] == ["rest", "y", "squashed", "shifted", "product"]
        await user.press("slash", *"neg", "enter", "left")  # Walking out of the search ends it.
        await user.sees("5 nodes")
        assert user.selected == "rest"

    explore(run_of(runs.wrong_operator), story)


def test_walking_asks_where_the_graph_forks():
    async def story(user):
        await user.press("left", "left", "left")
        assert user.selected == "first"
        await user.press("right")
        await user.sees("Which consumer?", "Conv conv", "Cos side")
        await user.press("down", "enter")
        await user.until(lambda: user.selected == "side")
        await user.press("c")
        assert user.selected == "add"
        await user.press("c")
        assert user.selected == "relu"
        await user.pilot.click(NodeList, offset=(4, 0))
        assert user.selected == "first"

    explore(run_of(runs.fusion), story)


def test_walking_into_and_out_of_if_and_loop_bodies():
    async def story(user):
        await user.sees("In then_branch of branch", "wrong together")
        assert user.selected == "product"
        await user.press("left", "left")  # To what the branch captures.
        assert user.selected == "x"
        await user.press("right", "enter")
        await user.sees("Which body?", "then_branch", "else_branch")
        await user.press("down", "enter")
        await user.sees("In else_branch of branch", "which these inputs do not take")
        assert user.selected == "other"
        await user.press("backspace", "right", "enter", "down", "3")
        assert user.selected == "halved"
        await user.sees("iteration 0 of the body", "identical")
        await user.press("right")
        assert user.selected == "y"

    explore(run_of(runs.bodies), story)


def test_what_the_run_did_not_keep_is_measured_while_the_keys_still_work(monkeypatch):
    gate, converted = threading.Event(), LiveTarget.converted
    monkeypatch.setattr(LiveTarget, "converted", lambda *arguments: gate.wait(120) and converted(*arguments))

    async def story(user):
        await user.press("right", "3")
        await user.sees("Measuring…")
        await user.press("down", "2")
        await user.sees("Cos side", "from first")
        gate.set()
        await user.sees("Reading inner tensors did not change the outputs")
        own, total = map(float, user.line("after")[-2:])
        assert own < 1e-4 < 0.1 < total
        await user.press("up", "3")
        await user.sees("measured in the whole model", "values differ")

    explore(run_of(runs.fusion), story)


def test_probe_and_save_on_the_real_target():
    run = run_of(runs.wrong_operator)

    async def story(user):
        await user.press("p")
        await user.sees("rest: Wrong alone")
        await user.press("s")
        await user.sees("Saved it in", "reproduce.py")
        python = workers()[0].cmdline()[0]
        done = subprocess.run([python, run / "saved/1-rest/reproduce.py"], capture_output=True, text=True)
        assert (done.returncode, "DIFFERS" in done.stdout) == (1, True)
        await user.press("right", "p")
        await user.sees("y: Right alone")
        await user.press("s")
        await user.sees("2-y, without a script")

    explore(run, story)
    assert not (run / "saved/2-y/reproduce.py").exists()
    assert not workers()


def test_a_fusions_node_is_right_alone_and_is_saved_with_its_group_from_a_bundle():
    run = unpacked(runs.fusion)

    async def story(user):
        await user.sees("wrong together", "The model 'model.onnx' is not here")
        await user.press("left", "3")
        await user.sees("does not hold its values")
        await user.pilot.pause(0.6)
        assert not workers()
        await user.press("p")
        await user.sees("relu: Right alone", "probed alone")
        await user.press("s")
        await user.sees("Saved the finding's 3 nodes")

    explore(run, story)
    assert [node.op_type for node in onnx.load(run / "saved/1-relu/model.onnx").graph.node] == ["Conv", "Relu", "Add"]


def test_a_target_that_is_not_installed_is_not_installed_by_a_key(own_cache):
    run = unpacked(runs.wrong_operator)
    (own_cache / "environments").unlink()

    async def story(user):
        await user.press("5")
        await user.sees("of 6 channels off")
        await user.press("p")
        await user.sees("is not installed", "bisect-model")
        await user.press("home", "p")
        await user.sees("It needs the run's model")

    explore(run, story)
    assert not (own_cache / "environments").exists()


def test_a_node_that_the_target_refuses():
    async def story(user):
        await user.sees("FAILS", "The target said")
        await user.press("p")
        await user.sees("b: Alone, the converter refuses it")
        await user.press("down")
        await user.sees("It agrees with the reference", "in place of the failing")

    explore(run_of(runs.refused), story)


def test_hostile_names_stay_text():
    run = run_of(runs.hostile)

    async def story(user):
        for name in (HOSTILE[0], HOSTILE[2], HOSTILE[1], HOSTILE[3]):
            await user.press("home" if name == HOSTILE[0] else "down")
            await user.sees(printable(name)[-30:])
            for view in "12":
                await user.press(view)
                assert user.screen.replace("\n", "").isprintable()
        await user.press("s")
        await user.sees("saved/1-node")
        await user.press("c", "3")
        await user.sees("[/red]\\x1b[31m")
        await user.press("slash", *"[/]")
        await user.sees("2 of 4")

    explore(run, story, size=(200, 30))
    assert [each.name for each in (run / "saved").iterdir()] == ["1-node"]


def test_ten_thousand_nodes_cost_only_the_rows_in_view(monkeypatch):
    drawn, row = [], NodeList._row
    monkeypatch.setattr(NodeList, "_row", lambda nodes, entry: drawn.append(entry) or row(nodes, entry))
    run = run_of(runs.long_chain)
    (run / "inputs.npz").unlink()  # So that moving measures nothing.

    async def story(user):
        await user.sees("10,000 nodes")
        await user.press("end")
        await user.sees("Sin h10000")
        await user.press("slash", *"h777")
        await user.sees("13 of 10,000")  # Those nodes, and the ones that read their outputs.
        await user.press("escape", "o", "o", "pagedown")
        await user.sees("▼total")
        assert len(list(user.app.query("*"))) < 50

    explore(run, story)
    assert 0 < len(set(drawn)) < 300


def test_quitting_ends_an_experiment_and_its_target(own_cache):
    async def story(user):
        await user.press("m", "s")
        await user.until(workers)
        await user.press("q")

    explore(run_of(runs.fusion), story)
    assert not workers()
    assert not list((own_cache / "scratch").iterdir())
    assert not [each for each in threading.enumerate() if each.name in ("reading", "running")]


@pytest.mark.parametrize("size", [(80, 24), (20, 6)])
def test_a_run_with_nothing_in_it_takes_every_key(size):
    Path("run").mkdir()
    Path("run/report.json").write_text('{"format": 1, "verdict": "inconclusive", "reason": "It was killed."}')

    async def story(user):
        await user.press("down", "end", "left", "enter", "backspace", "space", *"coomps3t")
        assert user.app.is_running
        assert "INCONCLUSIVE" in user.screen

    explore(Path("run"), story, size)


def test_without_a_terminal_it_points_at_show():
    done = command("explore", "some run")
    assert done.returncode == 2
    assert "needs a terminal" in done.stderr and "bisect-model show 'some run'" in done.stderr


@pytest.mark.skipif(os.name != "posix", reason="It needs a pseudo-terminal.")
def test_in_a_terminal_it_opens_the_latest_run():
    import pty

    Path("bisect-runs").mkdir()
    run_of(runs.tie).rename("bisect-runs/latest")
    ours, its = pty.openpty()
    line = [sys.executable, "-m", "bisect_tool", "explore"]
    size = {**os.environ, "COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen(line, stdin=its, stdout=its, stderr=its, env=size) as process:
        os.close(its)
        watchdog = threading.Timer(120, process.kill)
        watchdog.start()
        try:
            seen = b""
            while b"0.99999994" not in seen:
                seen += os.read(ours, 65536)
            os.write(ours, b"q")
            with suppress(OSError):  # The terminal closes with the process.
                while os.read(ours, 65536):
                    pass
            process.wait()
        finally:
            watchdog.cancel()
            process.kill()
            os.close(ours)
    assert process.returncode == 0


def test_it_gives_the_source_folds_by_module_and_finds_tensors():
    async def story(user):
        def rows():
            return [each.label for each in user.app.nodes.rows]

        await user.sees("layers.0.attn (Attention), blocks.py:11", "torch.mod(x)")
        await user.press("f")
        await user.sees("▸ mlp")
        assert rows()[:5] == ["layers", "layers.0", "layers.0.attn", "node_Mul_0", "node_Mod_1"]
        assert rows()[5:] == ["layers.0.mlp", "layers.1", "layers.2", "node_Neg_12"]
        await user.press("backspace")
        await user.sees("A module of 2 nodes", "at node_Mod_1")
        await user.press("p", "m", "3", "left", "down", "down", "enter")
        assert (user.selected, "layers.1.attn" in rows(), "node_Mod_1" in rows()) == ("layers.1", True, False)
        await user.press("c")  # Going to a node opens the modules around it.
        assert (user.selected, "node_Mod_1" in rows()) == ("node_Mod_1", True)
        await user.press("f", "slash", *"low2")
        await user.sees("2 of 13")
        assert rows() == ["node_Sub_10", "node_Sin_11"]

    explore(run_of(layered), story, size=(110, 30))
