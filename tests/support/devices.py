"""A real sshd on loopback, with its own keys and settings, and a recipe for the runtime that we have at hand."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import until

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
needs_sshd = pytest.mark.system


class Board:
    def __init__(self, home):
        self.home, self.folder = home, home / "a board's folder"
        self.folder.mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", home / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (home / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\n"
            "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"AllowUsers {getpass.getuser()}\nDisableForwarding yes\nPermitUserRC no\nSetEnv HOME={home}\n"
        )
        (home / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(home / 'host.pub').read_text()}")
        (home / "ssh_config").write_text(
            f"Host stranger\nIdentityFile {home}/host\nHost board\nIdentityFile {home}/user\n"
            f"Host *\nHostName 127.0.0.1\nPort {self.port}\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {home}/known_hosts\nGlobalKnownHostsFile none\n"
        )
        # ssh finds the user's settings through the password file, so only a flag can replace them.
        (home / "bin").mkdir()
        (home / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/ssh_config "$@"\n')
        (home / "bin/ssh").chmod(0o700)

    def address(self, python=sys.executable):
        return f"ssh://board,python={python},folder={self.folder}"

    def start(self):
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        self.server = subprocess.Popen([SSHD, "-D", "-f", self.home / "sshd_config", "-E", self.home / "sshd.log"])
        until(self._listens)

    def drop(self):
        """End the connections, as a pulled cable does."""
        _kill(self._sessions())

    def stop(self):
        if self.server.poll() is None:
            sessions = self._sessions()
            self.server.kill()
            self.server.wait()
            _kill(sessions)

    def is_clean(self):
        return not list(self.folder.iterdir()) and not self.programs()

    def programs(self):
        found = []
        for each in psutil.process_iter():
            with suppress(psutil.Error):
                found += [each] if each.cwd().startswith(str(self.folder)) else []
        return found

    def _sessions(self):
        return psutil.Process(self.server.pid).children(recursive=True)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def _kill(sessions):
    for each in sessions:
        with suppress(psutil.Error):
            if each.name().startswith("sshd"):
                each.kill()


@contextmanager
def running_board(home, monkeypatch):
    assert SSHD, "OpenSSH's server is not installed."
    board = Board(home)
    monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")
    board.start()
    try:
        yield board
    finally:
        board.stop()


# onnxruntime behind a command line like a vendor's: raw files, channel-last, and no int64.
RUNNER = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np, onnxruntime

feeds = {}
for item in sys.argv[2:]:
    name, file, shape, dtype = item.split(":")
    value = np.fromfile(file, dtype).reshape([int(size) for size in shape.split("x")])
    feeds[name] = value.transpose(0, 3, 1, 2) if value.ndim == 4 else value
    feeds[name] = feeds[name].astype("int64" if dtype == "int32" else dtype)
with open("out/all.raw", "wb") as file:
    for value in onnxruntime.InferenceSession(sys.argv[1]).run(None, feeds):
        value = value.transpose(0, 2, 3, 1) if value.ndim == 4 else value
        file.write(value.astype("int32" if value.dtype == "int64" else value.dtype).tobytes())
"""
RECIPE = f"""
format = 1
options = {{ python = "{sys.executable}", runner = "./runner.py" }}

[run]
command = ["$python", "$runner", "$model", "${{inputs.items}}"]
push = ["$runner"]

[inputs]
file = "in/$index.raw"
encoding = "raw"
channel_last = [4]
types = {{ int64 = "int32" }}
shape_separator = "x"
lists.items = {{ each = "$name:$file:$shape:$dtype" }}

[outputs]
file = "out/all.raw"
encoding = "raw"
channel_last = [4]
types = {{ int64 = "int32" }}
"""


def recipe(*edits, command=None):
    """Writes the recipe, with each (old, new) replaced."""
    text = RECIPE.replace('["$python", "$runner", "$model", "${inputs.items}"]', command) if command else RECIPE
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path("my tools").mkdir(exist_ok=True)
    Path("my tools/runner.py").write_text(RUNNER)
    Path("my tools/vendor.toml").write_text(text)
    return "my tools/vendor.toml"


def program_for(machine):
    """The start of an ELF file for that e_machine."""
    path = Path("foreign").absolute()
    path.write_bytes(b"\x7fELF\2\1\1" + bytes(9) + b"\2\0" + machine.to_bytes(2, "little") + bytes(44))
    path.chmod(0o700)
    return path
