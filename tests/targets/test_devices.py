"""Converting here and running there, through a real ssh and sshd."""

import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from devices import needs_sshd, program_for, recipe, running_board
from helpers import blamed, build, command, diagnose, noise, save, until
from hypothesis import given
from hypothesis import strategies as st

import bisect_tool
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.targets import environments
from bisect_tool.targets.check import check_setup
from bisect_tool.targets.contract import FailureMode, Job, spec_of
from bisect_tool.targets.devices import device
from bisect_tool.targets.devices.abi import wrong_abi
from bisect_tool.targets.devices.address import Address, parse_address
from bisect_tool.targets.devices.clients import choose_serial
from bisect_tool.targets.devices.device import Device, DeviceCommand
from bisect_tool.targets.launch import launch
from bisect_tool.targets.registry import parse_target

X = noise(1, 3, 4, 5)


def around(middle="b = Relu (a)", **weights):
    return build(f"g (float[1,3,4,5] x) => (float[1,3,4,5] y) {{ a = Sin (x)  {middle}  y = Neg (b) }}", **weights)


def job(timeout=60):
    return Job(around(), {"x": X}, [spec_of("y", X)], timeout=timeout)


@pytest.fixture
def board(tmp_path, monkeypatch):
    with running_board(tmp_path, monkeypatch) as board:
        yield board


@needs_sshd
def test_a_search_finishes_on_a_device_and_leaves_nothing_there(board):
    python = environments.install(parse_target("mnn"))
    result = diagnose(around("b = Mod <fmod=1> (a, m)", m=np.float32(0.3)), "mnn", device=board.address(python))
    assert (result.complete, blamed(result), result.findings[0].proved) == (True, [("operator", ["b"])], True)
    assert result.target.packages["MNN on the device"] == "3.6.1"
    assert "run on the device, and shows it" in result.findings[0].experiments[-1].text
    assert board.is_clean()


@needs_sshd
def test_convert_checks_its_folder_on_the_device(board):
    python = environments.install(parse_target("mnn"))
    model = save(around("b = Mod <fmod=1> (a, m)", m=np.float32(0.25)))
    result = bisect_tool.convert(model, "mnn", device=board.address(python), precision="fp16")
    assert result.ship and (result.processor, result.timed_on) == ("the device (x86-64)", "the device")
    assert not result.float16_arithmetic and board.is_clean()


@needs_sshd
def test_a_recipes_command_runs_there_and_only_what_changed_is_pushed(board):
    with launch(recipe(), device=board.address()) as launched:
        converter = launched.converter({}, "fp32")
        outcomes = converter.run_many(job(), [{"x": X}, {"x": X}, {"x": -X}])
        pushes = re.findall(r"pushed (\d+ of \d+)", converter.worker.log.read_text())
        assert list(board.folder.glob("*/tools/runner.py"))
        for outcome, x in zip(outcomes, (X, X, -X), strict=True):
            np.testing.assert_allclose(outcome.values["y"], -np.maximum(np.sin(x), 0), atol=1e-6)
    assert pushes == ["3 of 3", "1 of 3"]
    assert board.is_clean()


@needs_sshd
@pytest.mark.parametrize(
    ("script", "how", "words"),
    [
        ("kill -SEGV $$$$", FailureMode.CRASHED, "SIGSEGV"),
        ("sleep 600 & sleep 600", FailureMode.HUNG, "no answer"),
        ("echo invalid model; exit 255", FailureMode.REFUSED, "invalid model"),  # ssh's own code for a lost connection.
        ("true", FailureMode.REFUSED, "wrote no out/all.raw"),
    ],
)
def test_a_runtimes_own_failure_on_the_device_is_an_outcome(board, script, how, words):
    with launch(recipe(command=f'["sh", "-c", "{script}"]'), device=board.address()) as launched:
        converter = launched.converter({}, "fp32")
        converter.worker.wait_until_ready()
        failure = converter.run(job(timeout=2)).failure
    assert (failure.how, failure.stage, words in failure.words) == (how, "run", True)
    until(board.is_clean)


def waiting_errand(folder):
    """It says when it has started, and then waits for a file called `go`."""
    folder.mkdir()
    (folder / "sent").write_bytes(bytes(range(256)))
    script = 'echo >> "$0/starts"; until [ -e "$0/go" ]; do sleep 0.05; done; cp sent back'
    return DeviceCommand(["sh", "-c", script, str(folder)], folder, {"sent": folder / "sent"}, {}, ["back"], 60)


def on_each_start(call, *actions):
    def act():
        for count, action in enumerate(actions, 1):
            starts = call.folder / "starts"
            until(lambda: starts.exists() and starts.stat().st_size == count)  # noqa: B023
            action()

    threading.Thread(target=act, daemon=True).start()


@needs_sshd
def test_a_dropped_connection_is_retried(board, tmp_path):
    there, call = Device(parse_address(board.address()), tmp_path / "log"), waiting_errand(tmp_path / "call")
    on_each_start(call, board.drop, board.drop, (call.folder / "go").touch)
    assert there.run(call).code == 0
    there.close()
    assert (call.folder / "back").read_bytes() == bytes(range(256))
    assert (tmp_path / "log").read_text().count("dropped") == 2
    until(board.is_clean)


@needs_sshd
@pytest.mark.parametrize(("mishap", "words"), [("drop", "dropped 3 times"), ("stop", "did not come back")])
def test_a_connection_that_stays_bad_is_never_a_finding(board, tmp_path, monkeypatch, mishap, words):
    monkeypatch.setattr(device, "PAUSES", (0, 0))
    call = waiting_errand(tmp_path / "call")
    on_each_start(call, *[getattr(board, mishap)] * (3 if mishap == "drop" else 1))
    target = recipe(command=f'["sh", "-c", "echo >> {call.folder}/starts; sleep 60"]')
    result = diagnose(around(), target, device=board.address())
    assert (result.verdict, result.findings, words in result.reason) == ("inconclusive", (), True)
    until(board.is_clean)


@needs_sshd
def test_even_sigkill_leaves_nothing_on_the_device(board):
    line = [sys.executable, "-m", "bisect_tool", save(around()), "-t", recipe(command='["sleep", "600"]')]
    with subprocess.Popen([*line, "--device", board.address()], stderr=subprocess.DEVNULL) as run:
        try:
            until(lambda: list(board.folder.glob("*/*/in")) and len(board.programs()) > 3)
        finally:
            run.kill()
    until(board.is_clean)


@needs_sshd
def test_check_says_the_cure(board, monkeypatch):
    def fault(target, address=None):
        return next(check.fault for check in check_setup(target, device=address or board.address()) if check.fault)

    assert "ssh-copy-id" in fault("onnxruntime", "ssh://stranger")
    assert "folder=PATH" in fault("onnxruntime", f"ssh://board,folder={board.folder}/missing")
    assert "python=PATH" in fault("onnxruntime", board.address("no-such-python"))
    assert "No module named 'MNN'" in fault("mnn")
    assert "cannot start on ssh://board" in fault(recipe(command='["no-such-runner"]'))
    foreign = recipe(("./runner.py", str(program_for(243))), command='["$runner"]')
    assert "foreign is built for riscv64" in fault(foreign)
    unsigned = '["sh", "-c", "echo dlerror signature verify start failed for libQnnHtpV69Skel.so; exit 1"]'
    assert "unsigned protection domain" in fault(recipe(command=unsigned))
    done = command("targets", "--check", "--device", board.address())
    assert (done.returncode, "ok    reaches ssh://board" in done.stdout) == (0, True)
    monkeypatch.setenv("PATH", "")
    done = command("targets", "--check", "--device", "adb")
    assert (done.returncode, "adb is not on PATH" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("lines", "wanted", "words"),
    [
        ("", None, "no device"),
        ("a1\tdevice\nb2\tdevice", None, "several devices: a1, b2"),
        ("a1\tdevice", "b2", "no device b2"),
        ("a1\tunauthorized", None, "USB debugging"),
        ("a1\toffline\r\nb2\tdevice", "a1", "adb reconnect"),
        ("a1\tno permissions (missing udev rules?)", None, "udev"),
        ("-a\tdevice", None, "cannot be given"),
    ],
)
def test_adbs_list_of_devices_is_explained(lines, wanted, words):
    with pytest.raises(SetupError, match=words):
        choose_serial(f"List of devices attached\n{lines}\n\n", wanted)


def test_addresses():
    assert choose_serial("List of devices attached\r\na1\toffline\r\nb2\tdevice\r\n", "b2") == "b2"
    assert parse_address("ADB") == Address("adb", None)
    assert parse_address("adb:phone:5555") == Address("adb", "phone:5555")
    assert parse_address("ssh://pi@[::1]:22/, python=~/v/bin/python") == Address(
        "ssh", "::1", "pi", "22", "~/v/bin/python"
    )
    for text in ("board", "ssh://-oProxyCommand=x", "ssh://-l@board", "adb:-d", "ssh://a b", "adb,python=", "adb,x=1"):
        with pytest.raises(UsageError, match="Expected arm, arm:CPU, adb"):
            parse_address(text)


@given(st.sampled_from(["adb:", "ssh://"]), st.text("-@:[]/ a1;$\n", max_size=6))
def test_no_part_of_an_address_can_be_an_option(scheme, rest):
    try:
        address = parse_address(scheme + rest)
    except UsageError:
        return
    assert all(re.fullmatch(r"[\w:][\w:-]*", part) for part in (address.host, address.user, address.port) if part)


def test_a_phone_with_no_32_bit_abi_refuses_such_a_program():
    assert wrong_abi(program_for(40), "aarch64", "arm64-v8a,armeabi-v7a") is None
    assert "built for armeabi-v7a" in wrong_abi(program_for(40), "aarch64", "arm64-v8a")
    assert wrong_abi(Path(__file__), "aarch64") is None
