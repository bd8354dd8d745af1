"""`show`, on real runs and on what is left of them in a bundle."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import finished_runs as runs
import numpy as np
import pytest
from finished_runs import HOSTILE, edit_report, run_of, unpacked
from helpers import command

from bisect_tool.cli.show import app
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.text import printable


@pytest.fixture
def show(capsys):
    def run(*arguments):
        app(list(map(str, arguments)), standalone_mode=False)
        out = capsys.readouterr().out
        return json.loads(out, parse_constant=pytest.fail) if "--json" in arguments else out

    return run


def errors_in(listing):
    return {each["node"]: each["errors"] for each in listing["nodes"]}


def test_a_run_is_its_verdict_and_one_line_a_node():
    done = command("show", run_of(runs.wrong_operator))
    assert (done.returncode, done.stderr) == (0, "")
    assert "DIVERGES" in done.stdout and "\x1b" not in done.stdout
    rows = [line.split() for line in done.stdout.splitlines()[-5:]]
    assert [row[4] for row in rows] == ["product", "squashed", "shifted", "rest", "y"]
    assert rows[3][2:4] == ["operator", "Mod"] and float(rows[3][0]) > 1
    assert rows[4][:2] == ["0", rows[3][1]]


def test_a_reader_that_stops_early_is_no_error():
    line = [sys.executable, "-m", "bisect_tool", "show", run_of(runs.wrong_operator)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_nodes_facts_are_those_of_its_real_values(show):
    run = run_of(runs.wrong_operator)
    facts = show(run, "rest", "--json")
    reference, target = (np.load(run / f".error/rest{side}.npy") for side in (".reference", ""))
    [tensor] = facts["tensors"]
    assert (facts["format"], facts["attributes"], facts["finding"]["kind"]) == (1, {"fmod": "1"}, "operator")
    assert [(port["type"], port["nodes"]) for port in facts["inputs"]] == [
        ("float32[2,6]", ["shifted"]),
        ("float32[6]", []),
    ]
    assert tensor["metrics"]["max_abs"] == pytest.approx(np.abs(reference - target).max())
    worst = tensor["difference"]["worst"][0]
    assert [np.float32(worst[side]) for side in ("reference", "target")] == [
        each[tuple(worst["index"])] for each in (reference, target)
    ]
    text = show(run, "rest")
    assert all(part in text for part in ("fmod 1", worst["target"], "Elements by error", "channels off"))


def test_values_that_were_not_kept_are_computed(show):
    run = run_of(runs.fusion)
    [tensor] = show(run, "first", "--json")["tensors"]
    assert tensor["source"] == "measured in the whole model"
    assert tensor["target"]["most"] == np.abs(np.load(run / "inputs.npz")["x"]).max()


def test_measuring_leaves_a_fusion_whole_so_that_its_error_shows_downstream(show):
    run = run_of(runs.fusion)
    assert errors_in(show(run, "--json"))["after"]["total"] is None
    errors = errors_in(show(run, "--json", "--measure"))
    assert errors["side"]["total"] < 1e-4 < 0.1 < errors["after"]["total"]
    assert errors["conv"]["total"] is None
    assert not any(each["disturbed"] for each in errors.values())


def test_it_says_when_looking_changed_the_outputs(show):
    run = run_of(runs.tie)
    text = show(run, "inverse", "--measure")
    assert "inner tensors changed the outputs" in text and "own ~0" in text


@pytest.mark.parametrize("flags", [(), ("--measure",)])
def test_a_name_that_holds_a_fused_value_is_not_shown_as_an_error(show, flags):
    errors = errors_in(show(run_of(runs.wrong_operator), "--json", *flags))
    assert [node for node, each in errors.items() if (each["own"] or 0) > 1e-3] == ["rest"]


def test_nor_is_a_conv_whose_name_holds_the_values_after_its_relu(show):
    facts = show(run_of(runs.fused_relu), "conv", "--json", "--measure")
    assert (facts["errors"]["own"], facts["tensors"]) == (None, [])
    assert "fuses it away" in facts["unavailable"][0]


def test_each_call_of_a_function_has_its_own_nodes_and_values(show):
    run = run_of(runs.function)
    x = np.load(run / "inputs.npz")["x"]
    facts = show(run, "y/twice/inner", "--json")
    assert (facts["inside"], facts["body"]) == ("y", "twice")
    assert facts["tensors"][0]["target"]["most"] == pytest.approx(np.sin(2 * np.sin(x)).max(), rel=1e-5)


def test_a_bundle_falls_back_from_the_error_folder_to_the_reproducer_to_the_report(show):
    run = unpacked(runs.fusion)

    def source():
        [tensor] = show(run, "add", "--json")["tensors"]
        assert tensor["difference"]["differs"] and tensor["difference"]["worst"]
        assert "is not here" in show(run, "add")
        return tensor["source"]

    assert list(errors_in(show(run, "--json"))) == ["conv", "relu", "add", "y"]
    assert source() == "kept by the run, from the 3 nodes alone"
    (run / ".error/add.npy").write_bytes(b"damaged")
    assert source() == "kept by the run, in the reproducer"
    shutil.rmtree(run / "reproducers")
    assert source() == "from the report, from the 3 nodes alone"
    assert show(run, "conv", "--json")["attributes"] == {"pads": "[1,1,1,1]"}
    assert show(run, "y", "--json")["tensors"][0]["heat_map"]
    with pytest.raises(UsageError, match="--model PATH"):
        show(run, "--measure")


def test_a_bundle_keeps_a_ties_scores_and_a_bodys_culprit(show):
    [choice] = show(unpacked(runs.tie), "y", "--json")["duels"]
    assert [(each["reference"], each["target"]) for each in choice["scores"]] == [("1", "1"), ("0.99999994", "1")]
    assert "wrong together" in show(unpacked(runs.bodies), "product")


def test_a_moved_model_is_taken_only_if_it_is_the_same(show):
    run = run_of(runs.fusion)
    shutil.copy(json.loads((run / "report.json").read_text())["model"]["path"], "moved.onnx")
    edit_report(run, lambda report: report["model"].update(path="gone.onnx"))
    assert "side" in errors_in(show(run, "--json", "--model", "moved.onnx"))
    with pytest.raises(UsageError, match="not the model that this run was made from"):
        show(run, "--model", run / "reproducers/1/model.onnx")
    (run / "inputs.npz").unlink()
    assert "It needs inputs.npz" in show(run, "side", "--model", "moved.onnx")


def test_files_outside_the_run_are_neither_read_nor_written(show):
    run = run_of(runs.wrong_operator)
    np.save("secret.npy", np.full((2, 6), 12345, np.float32))
    index = run / ".error/index.json"
    index.write_text(index.read_text().replace('"rest.npy"', '"../../secret.npy"'))
    assert show(run, "rest", "--json")["tensors"][0]["target"]["most"] < 100
    Path("elsewhere").mkdir()
    (run / "saved").symlink_to(Path("elsewhere").absolute())
    session = Session(run)
    with pytest.raises(UsageError, match="outside its run folder"):
        session.save(session.culprits[0])
    session.target.close()
    assert not list(Path("elsewhere").iterdir())


def test_the_python_that_a_report_names_is_not_started(show, own_cache):
    run = run_of(runs.fusion)
    edit_report(run, lambda report: report["target"].update(python="/no/such/python"))
    (own_cache / "environments").unlink()
    assert "bisect-model targets install mnn==" in " ".join(show(run, "side").split())
    with pytest.raises(SetupError, match="is not installed"):
        show(run, "--measure")
    assert not (own_cache / "environments").exists()


def test_hostile_names_stay_text_and_can_be_asked_for_as_printed(show):
    run = run_of(runs.hostile)
    listing = show(run)
    assert all(printable(name) in listing for name in HOSTILE)
    for text in (listing, show(run, printable(HOSTILE[1])), show(run, HOSTILE[0])):
        assert text.replace("\n", "").isprintable()
    assert set(errors_in(show(run, "--json"))) == set(HOSTILE)


def test_numbers_that_no_run_writes_do_no_harm(show):
    run = unpacked(runs.drift)

    def spoil(report):
        report["setup"]["tolerance"] = -1
        for row, value in zip(report["survey"], (float("nan"), float("inf"), -1, 1e-320), strict=False):
            row.update(own=value, total=value)

    edit_report(run, spoil)
    assert errors_in(show(run, "--json"))["h1"]["own"] is None
    assert "Error from the first node" in show(run, "h2")


def test_bad_arguments_say_what_to_type():
    done = command("show", run_of(runs.fusion), "convv")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean 'conv'?" in done.stderr
    with pytest.raises(UsageError, match="is not a run"):
        Session(Path())
