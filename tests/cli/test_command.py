"""The command as a user runs it: exit codes, messages and the run folder."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import build, command, diagnose, noise, save

from bisect_tool.runs.folder import read_run
from bisect_tool.spec import RunSpec
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target

ROOT = Path(__file__).parents[2]


def faulty():
    return build(
        "g (float[4,6] x) => (float[4,6] y) { a = Sin (x)  b = Mod <fmod=1> (a, m)  y = Neg (b) }", m=np.float32(0.3)
    )


def healthy():
    return build("g (float[4,6] x) => (float[4,6] y) { y = Sin (x) }")


def test_a_fault_gives_exit_1_a_screen_and_a_run_folder():
    path = save(faulty())
    before = path.read_bytes()
    done = command(path, "--target", "MNN")
    assert done.returncode == 1
    assert "Mod 'b' gives wrong values" in done.stdout
    assert "Mod(fmod=1)" in done.stdout
    assert "Start to Convert" not in done.stdout + done.stderr
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])

    [folder] = Path("bisect-runs").iterdir()
    assert "Start to Convert" in (folder / "target.log").read_text()
    report = json.loads((folder / "report.json").read_text(), parse_constant=pytest.fail)
    assert (report["format"], report["verdict"], report["complete"]) == (1, "diverges", True)
    assert (report["findings"][0]["nodes"], report["findings"][0]["reproducer"]) == (["b"], "reproducers/1")
    assert report["model"]["path"] == str(path)

    x = np.load(folder / "inputs.npz")["x"]
    index = {each["tensor"]: each for each in json.loads((folder / ".error/index.json").read_text())["tensors"]}
    assert list(index) == ["y", "b"]
    expected = np.load(folder / ".error" / index["b"]["reference"]["npy"])
    np.testing.assert_allclose(expected, np.fmod(np.sin(x), np.float32(0.3)), atol=1e-6)
    assert np.array_equal(np.loadtxt(folder / ".error/b.txt", np.float32), np.load(folder / ".error/b.npy").ravel())


def test_a_stored_run_reads_back_as_it_was_returned():
    result = diagnose(faulty(), "mnn")
    assert read_run(result.folder) == result


def test_a_run_stored_in_format_1_still_opens():
    result = read_run(ROOT / "tests/stored/format-1")
    assert (result.verdict, result.findings[0].nodes, result.target.version) == ("diverges", ("b",), "3.6.1")
    assert result.findings[0].experiments and result.steps and result.survey


def test_bisect_strategy_prints_each_probe():
    done = command(save(faulty()), "--target", "mnn", "--strategy", "bisect")
    probes = [line.split()[-1] for line in done.stderr.splitlines() if " bisect " in line]
    assert (probes, "survey" in done.stderr) == (["good", "bad"], False)


@pytest.mark.parametrize(
    ("k", "allow", "code"), [(24, [], 1), (24, ["--allow", "tie"], 0), (15, ["--allow", "tie"], 1)]
)
def test_allow_tie_passes_only_a_change_of_order(k, allow, code):
    model = build(f"g (float[1,24] x) => (int64[1,{k}] at) {{ best, at = TopK (x, k) }}", k=np.array([k]))
    np.save("x.npy", np.tile(np.float32([1, 2]), (1, 12)))
    assert command(save(model), "--target", "mnn", "--input", "x.npy", *allow).returncode == code


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.onnx -t mnn", "'missing.onnx' does not exist. Expected an ONNX model"),
        ("cut.onnx -t mnn", "cut short"),
        ("text.onnx -t mnn", "is not an ONNX model"),
        ("empty.onnx -t mnn", "is not an ONNX model"),
        ("model.onnx -t tflight", "Did you mean tflite?"),
        ("model.onnx -t mnn==../x", "is not a version"),
        ("model.onnx -t mnn --input name.npz", "has 'z', which is no input. The model expects 'x' float32[4,6]"),
        ("model.onnx -t mnn --input shape.npy", "the shape [6,4]. The model expects 'x' float32[4,6]"),
        ("model.onnx -t mnn --input type.npy", "the type float64. The model expects 'x' float32[4,6]"),
        ("model.onnx -t mnn --input text.onnx", "Expected .npz, .npy"),
        ("model.onnx -t mnn --out .", "already holds files"),
        ("model.onnx -t mnn --tolerance nan", "Expected a number above 0"),
        ("model.onnx -t mnn --option noSuchFlag=1", "fails on any model with these --option values"),
        ("model.onnx -t onnxruntime --option level=most", "level must be one of all, extended"),
        ("model.onnx -t mnn --python nowhere", "neither a Python program nor an environment"),
    ],
)
def test_bad_input_exits_2_with_one_message(arguments, words):
    data = faulty().SerializeToString()
    for name, content in {"model": data, "cut": data[: len(data) // 2], "text": b"hello\n", "empty": b""}.items():
        Path(f"{name}.onnx").write_bytes(content)
    np.savez("name.npz", z=noise(4, 6))
    np.save("shape.npy", noise(6, 4))
    np.save("type.npy", noise(4, 6).astype(np.float64))
    done = command(*arguments.split())
    assert (done.returncode, done.stderr.count("Error: ") > 0, "Traceback" in done.stderr) == (2, True, False)
    assert words in done.stderr
    assert not list(Path().glob("bisect-runs/*"))


def test_a_reference_that_cannot_run_is_inconclusive():
    done = command(
        save(build("g (float[4] x) => (float[4] y) { y = NoSuchOperator (x) }")), "-t", "mnn", "--out", "run"
    )
    assert (done.returncode, read_run(Path("run")).verdict) == (3, "inconclusive")
    assert "NoSuchOperator" in done.stdout


def test_python_runs_the_target_in_the_users_environment():
    theirs = environments.install(parse_target("mnn")).parents[1]
    assert command(save(faulty()), "-t", "mnn", "--python", theirs).returncode == 1
    assert "--python has MNN 3.6.1" in command(save(faulty()), "-t", "mnn==3.0.0", "--python", theirs).stderr
    lacking = command(save(faulty()), "-t", "mnn", "--python", sys.executable)
    assert (lacking.returncode, "No module named" in lacking.stdout) == (3, True)


def test_a_python_in_this_folder_is_not_sought_on_the_path(monkeypatch):
    model = save(faulty())
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    out, theirs = Path("run").absolute(), environments.install(parse_target("mnn"))
    monkeypatch.chdir(theirs.parent)
    assert command(model, "-t", "mnn", "--python", f"./{theirs.name}", "--out", out).returncode == 1
    assert RunSpec.of(model=model, python="./python3").python == Path("python3").absolute()
    assert RunSpec.of(model=model, python="python3").python == Path("python3")


def test_a_subcommands_name_wins_over_a_files():
    onnx.save(healthy(), "targets", format="protobuf")
    assert "onnx2tf" in command("targets").stdout
    assert command("./targets", "-t", "onnxruntime").returncode == 0


def test_targets_are_installed_repaired_and_removed(own_cache):
    (own_cache / "environments").unlink()
    half_made = own_cache / "environments/mnn-3.6.1"
    (half_made / "bin").mkdir(parents=True)
    assert "3.6.1 missing" in command("targets").stdout
    path = save(faulty())
    line = [sys.executable, "-m", "bisect_tool", path, "-t", "mnn"]
    runs = [subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [1, 1]
    assert [read_run(folder).findings[0].nodes for folder in Path("bisect-runs").iterdir()] == [("b",), ("b",)]
    assert "3.6.1 installed" in command("targets").stdout
    assert (command("targets", "remove", "mnn").returncode, half_made.exists()) == (0, False)
    assert command("targets", "install", "mnn").returncode == 0
    assert environments.is_installed(parse_target("mnn"))


def test_with_no_network_a_missing_environment_says_what_to_run(own_cache):
    (own_cache / "environments").unlink()
    offline = {**os.environ, "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    done = command(save(faulty()), "-t", "mnn", env=offline)
    assert done.returncode == 3
    assert "bisect-model targets install mnn==3.6.1" in " ".join(done.stdout.split())
    assert not (own_cache / "environments/mnn-3.6.1").exists()


def test_the_examples_show_what_their_readme_says():
    shutil.copy(ROOT / "examples/make_models.py", ".")
    subprocess.run([sys.executable, "make_models.py"], check=True)
    rows = [row.split("`") for row in (ROOT / "examples/README.md").read_text().splitlines() if row.startswith("| `")]
    assert len(rows) == 4
    for number, (_, line, _, kind, *_) in enumerate(rows):
        done = command(*line.replace("examples/", "").split()[1:], "--out", number)
        assert (done.returncode, [each.kind for each in read_run(Path(str(number))).findings]) == (1, [kind])
