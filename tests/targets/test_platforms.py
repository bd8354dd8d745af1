"""Other systems than x86 Linux, as far as they can be tried from here. CI on Windows and macOS runs this file too."""

import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import blamed, build, command, diagnose, noise

from bisect_tool.errors import SetupError
from bisect_tool.targets import environments
from bisect_tool.targets.devices import device
from bisect_tool.targets.devices.address import parse_address
from bisect_tool.targets.devices.device import Device, DeviceCommand
from bisect_tool.targets.launch import launch
from bisect_tool.targets.registry import parse_target
from bisect_tool.targets.worker.log_excerpt import death


def around(middle, **weights):
    return build(f"g (float[1,2,4,6] x) => (float[1,2,4,6] y) {{ a = Sin (x)  {middle}  y = Neg (b) }}", **weights)


@pytest.mark.parametrize(
    ("middle", "kind"),
    [("b = Mod <fmod=1> (a, m)", "operator"), ("b = MaxPool <kernel_shape=[3,3], pads=[1,1,1,1]> (a)", "crash")],
)
def test_a_worker_that_cannot_fork_finds_the_same(middle, kind, monkeypatch, own_cache):
    monkeypatch.setenv("BISECT_MODEL_NO_FORK", "1")
    result = diagnose(around(middle, m=np.float32(0.3)), "mnn")
    assert (blamed(result), result.complete) == ([(kind, ["b"])], True)
    assert (result.folder / "reproducers/1/reproduce.py").exists()
    assert not list((own_cache / "scratch").iterdir())


def test_mnn_may_have_the_executable_stack_that_new_glibc_denies():
    with launch("mnn") as launched:
        worker = launched.worker(print)
        worker.wait_until_ready()
        assert psutil.Process(worker._process.pid).environ()["GLIBC_TUNABLES"] == "glibc.rtld.execstack=2"


def test_a_crash_on_windows_is_named():
    assert death(3221225477) == "The process was killed by the exception 0xC0000005."


def test_missing_wheels_and_a_release_with_no_dependencies_are_refused_before_any_install(monkeypatch):
    monkeypatch.setenv("BISECT_MODEL_CACHE", "empty")
    done = command("targets", "install", "tflite==1.28.8")
    assert (done.returncode, "1.29 or later" in done.stderr, done.stdout) == (3, True, "")
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(SetupError, match="lacks wheels for Linux ARM"):
        environments.install(parse_target("tflite"))
    assert not Path("empty/environments").exists()


# adb as it is on Windows, with this machine's shell for a phone.
TEXT_ADB = """#!{python}
import os, subprocess, sys, threading
if sys.argv[1] == "devices":
    sys.exit(print("phone\\tdevice"))
shell = subprocess.Popen(["sh", "-c", sys.argv[-1]], stdin=-1, stdout=-1, bufsize=0, start_new_session=True)
def feed():
    while (data := os.read(0, 4096)) and shell.stdin.write(data.split(b"\\x1a")[0]) == len(data):
        pass
    shell.stdin.close()
threading.Thread(target=feed, daemon=True).start()
while data := shell.stdout.read(4096):
    os.write(1, data.replace(b"\\n", b"\\r\\n"))
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="this machine's shell stands for the phone's")
def test_bytes_survive_an_adb_that_carries_only_text(monkeypatch):
    for folder in ("bin", "phone", "job"):
        Path(folder).mkdir()
    Path("bin/adb").write_text(TEXT_ADB.format(python=sys.executable))
    Path("bin/adb").chmod(0o700)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(device, "ADB_CARRIES_BYTES", False)
    content = bytes(range(256)) + noise(5000).tobytes()
    Path("sent").write_bytes(content)
    phone = Device(parse_address(f"adb,folder={Path('phone').absolute()}"), Path("log").absolute())
    try:
        ending = phone.run(DeviceCommand(["cp", "in", "out"], Path("job"), {"in": Path("sent")}, {}, ["out"], 60))
    finally:
        phone.close()
    assert (ending.code, Path("job/out").read_bytes()) == (0, content)
