"""A packed folder: what run.py takes, gives and refuses, and what the folder must not hold."""

import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import build, noise, save
from hypothesis import given
from hypothesis import strategies as st
from shipped import SHIP, packed

import bisect_tool
from bisect_tool.convert.packing import matching_axes
from bisect_tool.convert.running import Failed, Refused
from bisect_tool.convert.templates import run as script
from bisect_tool.errors import SetupError
from bisect_tool.inputs.limits import Range
from bisect_tool.reference.runtime import run_reference
from bisect_tool.search.probes.journal import OutOfTime

SUM = build(
    """g (float[N] x, int64[N] n, float[1] gain) => (float[N] y) {
        f = Cast <to=1> (n)  s = Add (x, f)  y = Mul (s, gain) }""",
    gain=np.float32([2]),
)
GOOD = {"x": np.float32([1, -2]), "n": np.array([3, 4])}
TYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64"]


def test_what_is_outside_the_limits_is_refused_and_the_rest_is_still_run():
    refusals = {
        "at most 10": {"x": np.float32([1, 10.001])},
        "at least -10": {"x": np.float32([-11, 0])},
        "NaN": {"x": np.float32([np.nan, 0])},
        "+Inf": {"x": np.float32([np.inf, 0])},
        "too large for float32": {"x": np.float64([-1e300, 0])},
        "is empty": {"x": np.float32([]), "n": np.int64([])},
        "holds 1.9": {"n": np.float32([1.9, 0])},
        "holds nan": {"n": np.float32([np.nan, 0])},
        "limits of int32": {"n": np.array([2**31, 0])},
        "has the type": {"n": np.array(["3", "4"])},
        "which is 2 elsewhere": {"n": np.array([3])},
        "limit for a free dim": {"x": np.zeros(2**23 + 1, np.float32)},
        "takes [?]": {"x": np.float32([[1, 2]])},
        "no input 'z'": {"z": np.float32([1])},
        "has a default": {"gain": np.float32([3])},
    }
    same = {"x": np.float64([1, -2]), "n": np.float32([3, 4]), "gain": np.array([2])}
    with packed(SUM, "mnn", GOOD, {"x": Range(-10, 10, nan=False, plus_inf=False, empty=False)}) as folder:
        *refused, missing, first, second = folder.run(*(GOOD | each for each in refusals.values()), {}, GOOD, same)
    for words, answer in zip([*refusals, "'x' is missing"], [*refused, missing], strict=True):
        assert isinstance(answer, Refused) and words in answer.message, answer
    assert first["y"].tolist() == second["y"].tolist() == [8, 4]
    assert all(each in folder.readme for each in ("2147483647", "default of `gain`"))


def test_a_bad_file_gives_one_clear_line_and_no_input_is_overwritten():
    with packed(SUM, "onnxruntime", GOOD):
        np.savez("in.npz", **GOOD)
    np.save("one.npy", GOOD["x"])
    Path("cut.npz").write_bytes((content := Path("in.npz").read_bytes())[:200])
    Path("link.npz").symlink_to("in.npz")

    def said(*files):
        done = subprocess.run([sys.executable, SHIP / "run.py", *files], capture_output=True, text=True)
        assert (done.returncode, "Traceback" in done.stderr, done.stderr.splitlines()[-1][:6]) == (1, False, "Error:")
        return done.stderr

    several = said("one.npy", "a.npz", "gone.npz", "a.npz", "cut.npz", "a.npz", "in.npz", "no/a.npz", "in.npz", "b.npz")
    assert all(each in several for each in ("no name", "cannot be read", "broken", "cannot be written", "4 of 5"))
    assert (Path("a.npz").exists(), Path("b.npz").exists()) == (False, True)
    assert ("overwritten" in said("in.npz", "link.npz"), Path("in.npz").read_bytes()) == (True, content)
    (SHIP / "model.onnx").write_bytes(b"broken")
    assert script.FAILED in said("in.npz", "a.npz")
    assert not list(SHIP.glob("__pycache__"))


def test_a_failure_is_the_samples_own_and_a_kill_from_outside_is_nobodys():
    runtime = """import os, signal, time
class Runtime:
    def __init__(self, *_): pass
    def __call__(self, inputs):
        what = inputs[1][0]
        if what == 1: raise ValueError("no kernel")
        if what == 2: os.abort()
        if what == 3: time.sleep(60)
        if what == 5 or (what == 4 and not os.path.exists("killed")):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.SIGTERM)
        return [inputs[0]]
"""
    fine, raises, crashes, hangs, killed_once, killed = (GOOD | {"n": np.array([n, 0])} for n in range(6))
    with packed(SUM, "onnxruntime", GOOD) as folder:
        (SHIP / "runtime.py").write_text(runtime)
        answers = folder.run(raises, crashes, killed_once, fine)
        assert answers[:2] == [Failed("no kernel"), Failed("The process was killed by SIGABRT.")]
        assert [each["y"].tolist() for each in answers[2:]] == [[1, -2]] * 2
        assert folder.run(hangs, timeout=1) == [Failed("There was no answer in 1 s.")]
        with pytest.raises(SetupError, match="from outside"):
            folder.run(killed)
        folder.journal.deadline = time.monotonic() + 0.3
        with pytest.raises(OutOfTime):
            folder.run(hangs)


@given(st.sampled_from(TYPES), st.sampled_from(TYPES), st.sampled_from([0, 7, 8, 11, 24, 31, 53, 63, 64]), st.data())
def test_a_cast_keeps_the_value_or_refuses(source, wanted, bits, data):
    number = data.draw(st.sampled_from([1, -1])) * 2**bits + data.draw(st.sampled_from([-1, 0, 1, 0.5, math.nan]))
    with np.errstate(all="ignore"):
        value = np.array([number]).astype(np.float64 if abs(number) >= 2**63 else type(number)).astype(source)
    try:
        result = script.cast(value, wanted, "It", is_whole=value.dtype.kind != "f")
    except script.Refused:
        assert value.item() not in (0, 1)
    else:
        assert result.dtype == wanted
        if value.dtype.kind == result.dtype.kind == "f":
            assert np.isfinite(result) == np.isfinite(value)
        else:
            assert result.item() == value.item()


def test_an_output_is_never_rounded_to_an_integer():
    described = {"name": "y", "dtype": "int64", "channel_last": False}
    assert script.as_original(described, np.float32([-3, 2**30])).tolist() == [-3, 2**30]
    with pytest.raises(RuntimeError, match=r"holds 1\.5"):
        script.as_original(described, np.float32([1.5]))


@given(
    st.lists(st.tuples(st.sampled_from(["free", "one", "dropped"]), st.integers(1, 2), st.integers(1, 3)), max_size=5)
)
def test_axes_that_a_runtime_drops_come_back_in_their_places_or_not_at_all(axes):
    sample, later = ([each[which] if each[0] == "free" else 1 for each in axes] for which in (1, 2))
    kept = [at for at, each in enumerate(axes) if each[0] != "dropped"]
    described = {"name": "y", "dtype": "float32", "channel_last": False, "file_rank": len(kept)}
    ones = [at for at, each in enumerate(axes) if each[0] != "free"]
    described["axes"] = matching_axes(sample, [sample[at] for at in kept], ones)
    for shape in (sample, later):
        try:
            assert list(script.as_original(described, noise(*(shape[at] for at in kept))).shape) == shape
        except RuntimeError:
            assert any(size == 1 != other for size, other in zip(sample, shape, strict=True))


def test_layouts_are_settled_though_the_sample_is_blank_and_both_fit():
    model = build(
        "g (float[1,3,3,3] x) => (float[1,3,3,3] y) { y = Conv <kernel_shape=[1,1]> (x, w) }", w=noise(3, 3, 1, 1)
    )
    fresh = {"x": noise(1, 3, 3, 3)}
    with packed(model, "tflite", {"x": fresh["x"] * 0}) as folder:
        np.testing.assert_allclose(folder.run(fresh)[0]["y"], run_reference(model, fresh)["y"], atol=1e-5)
    assert "LSTM" not in folder.readme


@pytest.mark.parametrize(
    ("target", "precision"), [("ncnn", "fp32"), ("mnn", "int8"), ("tflite", "int8"), ("openvino", "fp32")]
)
def test_the_folder_holds_nothing_of_the_users(target, precision):
    more, step = (", float gain", "Mul (c, gain)") if target == "ncnn" else ("", "Relu (c)")
    text = f"g (float[1,3,4,4] x{more}) => (float[1,2,4,4] y) {{ c = Conv <kernel_shape=[1,1]> (x, w)  y = {step} }}"
    model, trace = build(text, w=noise(2, 3, 1, 1, seed=1)), 'File "/home/hush/train.py", line 3'
    model.graph.name, model.doc_string, model.graph.node[0].doc_string = "hush.pt", trace, trace
    for part in (model, model.graph, model.graph.node[1], model.graph.input[0], model.graph.initializer[0]):
        part.metadata_props.add(key="stack_trace", value=trace)
    x = noise(1, 3, 4, 4)
    files = [f"hush{number}.npz" for number in range(40 if precision == "int8" else 1)]
    for number, file in enumerate(files):
        np.savez(file, x=np.roll(x, number), **({"gain": np.float32(2)} if more else {}))
    result = bisect_tool.convert(save(model, "hush.onnx"), target, inputs=files, precision=precision, out="hush")
    assert result.ship, result.obstacle
    secrets = [b"hush", str(Path.cwd().parent).encode(), str(Path.home()).encode() + b"/", sys.prefix.encode()]
    secrets += [*(value.tobytes() for value in x.ravel()[:8]), f"{x.flat[0]:.8f}"[:7].encode()]
    for file in result.ship.iterdir():
        assert [each for each in secrets if each in file.name.encode() + file.read_bytes()] == [], file
    assert bool(result.package.private) == (target != "openvino")
    assert all((result.folder / each).exists() for each in result.package.private)
    assert all(Path(each).name in (result.ship / "README.md").read_text() for each in result.package.private)
