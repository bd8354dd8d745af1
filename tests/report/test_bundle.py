"""`bisect-model bundle`: what goes in, what never does, and that it works elsewhere."""

import asyncio
import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from bundles import contents, found_in, reproduces, unpacked
from helpers import build, command, diagnose, noise
from hypothesis import given
from hypothesis import strategies as st
from reported_runs import fusion, healthy, refused, run_of, wrong_operator

import bisect_tool
from bisect_tool.cli.bundle import app
from bisect_tool.errors import UsageError
from bisect_tool.report.bundle import write_bundle
from bisect_tool.report.redact import Redactor
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.runs.error_folder import Dump, write_error_folder
from bisect_tool.search.result import ModelInfo, Result, Verdict
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target
from bisect_tool.ui.explorer.app import Explorer

ZIP = Path("bundle.zip")


def test_only_the_users_own_report_names_their_sample_files():
    Path("patients").mkdir()
    for name, sign in (("alice", 1), ("bob", -1), ("carol", 1)):
        np.save(f"patients/{name}.npy", np.float32([[1, 2, 4]]) * sign)
    model = build("g (float[1,3] x) => (float[1,3] y) { y = Mod <fmod=1> (x, m) }", m=np.float32(0.75))
    result = diagnose(model, "mnn", inputs="patients")
    assert result.samples.worst == result.setup.inputs == result.setup.sample_files["sample 2"] == "patients/bob.npy"
    secrets = ["patients", "alice", "bob.npy", "carol"]
    for name in ("report.md", "report.html"):
        text = (result.folder / name).read_text(encoding="utf-8")
        assert ("sample 2" in text, [each for each in secrets if each in text]) == (True, [])
    write_bundle(result, ZIP)
    assert (found_in(ZIP, secrets), unpacked(ZIP).samples.worst) == ([], "sample 2")
    steps = tuple(replace(step, text=step.text.replace("sample 2", "patients/bob.npy")) for step in result.steps)
    write_bundle(replace(result, steps=steps, setup=replace(result.setup, sample_files={})), Path("earlier.zip"))
    assert found_in("earlier.zip", secrets) == []


def test_a_bundle_reproduces_the_fault_elsewhere_and_opens_as_a_run():
    original = run_of(fusion)
    done = command("bundle", original.folder, "--output", ZIP)
    assert (done.returncode, done.stderr) == (0, "")
    shutil.rmtree(original.folder)
    result = unpacked(ZIP)
    assert (result.findings, result.model.path) == (original.findings, "model.onnx")
    assert (result.folder / "README.txt").read_text() in done.stdout
    assert all(each.name in done.stdout for each in result.folder.iterdir() if each.name != "README.txt")
    assert {"report.html", "report.md", ".error", "reproducers"} <= {each.name for each in result.folder.iterdir()}
    assert "python reproducers/1/reproduce.py" in done.stdout
    assert reproduces(result, "mnn")
    assert "pads" in command("show", result.folder, "conv").stdout

    async def explore():
        async with Explorer(Session(result.folder)).run_test() as pilot:
            await pilot.pause()
            return pilot.app.nodes.selected.label

    assert asyncio.run(explore()) in result.findings[0].nodes


def test_no_user_name_or_absolute_path_is_left_anywhere(monkeypatch):
    monkeypatch.setenv("LOGNAME", "zelda")
    model, target, _ = wrong_operator()
    culprit, after = model.graph.node[2:4]
    culprit.name = "/home/zelda/nets/model.py:12/Mod"
    culprit.output[0] = after.input[0] = "zelda_rest"
    for part in (model, model.graph, *model.graph.node, *model.graph.initializer):
        part.doc_string = 'File "/data7/secret/train.py", line 3'
    culprit.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=r"C:\Users\link\secret\net.py")
    path = Path("my secret models/zelda_v2.onnx").absolute()
    path.parent.mkdir()
    path.write_bytes(model.SerializeToString())
    python = environments.python_of(parse_target(target))
    options = {"bizCode": "/home/zelda/secret/code"}
    original = bisect_tool.bisect(path, target, python=python, options=options, out="run")
    with (original.folder / "target.log").open("a") as log:
        log.write(
            f'Loaded {path} for zelda\n  File "{bisect_tool.__file__}"\nD:\\secret\\a.cc /build9/secret/op.cc:12\n'
        )
    (original.folder / "reproducers/1/notes.txt").write_text("secret")

    write_bundle(replace(original, words=f"cannot open {path}"), ZIP)
    places = [Path.cwd(), Path.home(), sys.prefix, python.parent, Path(bisect_tool.__file__).parent]
    assert found_in(ZIP, ["zelda", "secret", "/home/", "Users", *(f"{each}/" for each in places)]) == []
    result = unpacked(ZIP)
    assert result.model.path == "USER_v2.onnx"
    assert re.fullmatch(r"cannot open FOLDER\d/USER_v2.onnx", result.words)
    assert reproduces(result, "mnn")
    assert command("show", result.folder, result.findings[0].nodes[0]).returncode == 0


def test_a_refusal_and_a_match_are_bundled_without_the_paths_in_their_logs():
    result = run_of(refused)
    package = str(Path(bisect_tool.__file__).parent)
    assert package in (result.folder / "target.log").read_text()
    write_bundle(result, ZIP)
    assert (found_in(ZIP, [package]), bool(found_in(ZIP, ["Hardmax"]))) == ([], True)
    assert "gives the same outputs" in write_bundle(run_of(healthy), Path("match.zip")).description


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/model.23/TopK_output_1 and /layer.9/Conv", None),
        ("https://example.org/home/page.txt, a/b/c.py, 3/4, up to 1e-3/s", None),
        ("File '/home/ann/env/lib/onnx2tf.py', line 4", "File 'FOLDER1/onnx2tf.py', line 4"),
        ("/onnxruntime_src/core/op.cc:12 failed", "FOLDER1/op.cc:12 failed"),
        (r"C:\Users\ann\m.onnx and \\server\share\m.onnx", "FOLDER1/m.onnx and FOLDER2/m.onnx"),
        ("file:///Users/bob/x -I/usr/include/y path=/tmp/z", "file://FOLDER1/x -IFOLDER2/y path=FOLDER3/z"),
        ("/srv/My Nets/v2/m.onnx", "FOLDER1/m.onnx"),
        ("/home/bob", "FOLDER1"),
        ("PATH=/usr/a:/opt/b", "PATH=FOLDER1/a:FOLDER2/b"),
    ],
)
def test_paths_go_and_node_names_stay(text, expected):
    assert Redactor(Result(Verdict.MATCH, model=ModelInfo("/srv/My Nets/v2/m.onnx")))(text) == (expected or text)


@given(st.sets(st.lists(st.sampled_from(["home", "tmp", "a", "b", "m.py"]), min_size=1, max_size=4).map("/".join)))
def test_distinct_names_stay_distinct(names):
    redact = Redactor(Result(Verdict.MATCH))
    assert len({redact(f"/{name}") for name in names}) == len(names)


def test_it_stays_under_25_mb_and_says_what_is_left_out():
    result = run_of(fusion)
    values = np.random.default_rng(0).integers(2**32, size=(2, 4_000_000), dtype=np.uint32)
    write_error_folder(result.folder, [Dump("huge", "output", *values), Dump("add", "culprit", noise(9), noise(9))])
    made = write_bundle(result, ZIP)
    assert made.size == ZIP.stat().st_size < 25_000_000
    assert "size limit:\n  .error/huge.npy and .error/huge.reference.npy\n" in made.description
    index = json.loads((unpacked(ZIP).folder / ".error/index.json").read_text())
    assert [each["tensor"] for each in index["tensors"]] == ["add"]


def test_text_forms_go_first_and_reproducers_last():
    result = run_of(fusion)
    write_error_folder(result.folder, [Dump("y", "output", noise(30_000), noise(30_000, seed=1))])
    np.savez(result.folder / "reproducers/1/inputs.npz", first=noise(30_000))
    inside = {}
    for limit in (1_000_000, 500_000, 250_000, 120_000):
        made = write_bundle(result, Path(f"{limit}.zip"), limit=limit)
        assert made.size <= limit
        names = dict(contents(f"{limit}.zip"))
        inside[limit] = [name in names for name in (".error/y.txt", ".error/y.npy", "reproducers/1/model.onnx")]
    assert list(inside.values()) == [[True] * 3, [False, True, True], [False, False, True], [False] * 3]
    assert unpacked("120000.zip").findings[0].reproducer is None
    assert "No script in this bundle reproduces it" in made.description


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("healthy --output mine.zip", "already exists"),
        ("healthy --output bundle.tar", "does not end in .zip"),
        ("healthy --output nowhere/bundle.zip", "folder that does not exist"),
        ("nothing --output bundle.zip", "is not a run"),
        ("healthy --output bundle.zip --scrub", "needs a fault to keep"),
    ],
)
def test_bad_arguments_write_nothing(arguments, message):
    run_of(healthy)
    Path("mine.zip").write_text("mine")
    with pytest.raises(UsageError, match=message):
        app(arguments.split())
    assert ([each.name for each in Path().glob("*.*")], Path("mine.zip").read_text()) == (["mine.zip"], "mine")


@pytest.mark.parametrize("file", ["target.log", "reproducers/1/inputs.npz", ".error/y.txt"])
def test_a_link_out_of_a_strangers_run_is_not_followed(file):
    result = run_of(fusion)
    Path("private").write_text("private")
    (result.folder / file).unlink()
    (result.folder / file).symlink_to(Path("private").absolute())
    with pytest.raises(UsageError, match="outside its run folder"):
        write_bundle(result, ZIP)
    assert not ZIP.exists()


@pytest.mark.parametrize("file", ["model.onnx", "inputs.npz"])
def test_a_damaged_reproducer_is_named(file):
    result = run_of(fusion)
    (result.folder / "reproducers/1" / file).write_bytes(b"\xff" * 40)
    with pytest.raises(UsageError, match=rf"{file}' is damaged"):
        write_bundle(result, ZIP)
