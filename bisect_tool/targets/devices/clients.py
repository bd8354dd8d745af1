"""The users' own adb and ssh: how to call them, and what their complaints mean."""

import re
import shutil
import subprocess
from pathlib import Path

from bisect_tool.errors import SetupError
from bisect_tool.targets.devices.address import Address
from bisect_tool.text import listed, printable

ADB_SECONDS = 60
INSTALL = {"adb": "Android's platform tools", "ssh": "an OpenSSH client"}
SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=20", "ServerAliveInterval=10", "RemoteCommand=none")
SSH_CURES = {
    "Permission denied": "No password is asked for. Let your key in with ssh-copy-id, or load it with ssh-add.",
    "Host key verification failed": "Log in once by hand with ssh, and check the host's key.",
    "Could not resolve": "Check the host's name.",
}
ADB_CURES = {
    "unauthorized": "Unlock it, and accept its question about USB debugging. If it asks none, plug it in again.",
    "no permissions": "Add a udev rule for it, or join the plugdev group, and plug it in again.",
    "offline": "Plug it in again, or run: adb reconnect offline",
}


def reach(address: Address, again: bool = False) -> list[str]:
    """The command that, with one more argument, runs that in the device's shell."""
    program = shutil.which(address.program)
    if not program:
        raise SetupError(f"{address.program} is not on PATH. Install {INSTALL[address.program]}.")
    if address.program == "ssh":
        user, port = ["-l", address.user] if address.user else [], ["-p", address.port] if address.port else []
        options = [part for option in SSH_OPTIONS for part in ("-o", option)]
        return [program, "-T", *options, *user, *port, "--", str(address.host)]
    if again and re.search(r":\d+$", address.host or ""):  # Over a network, adb does not come back by itself.
        _adb(program, "connect", str(address.host))
    return [program, "-s", choose_serial(_adb(program, "devices"), address.host), "shell", "-T"]


def shared(command: list[str], socket: Path, master: bool) -> list[str]:
    """ssh's command over one connection that stays open, which saves a log-in for each step."""
    options = (f"ControlMaster={'yes' if master else 'no'}", f"ControlPath={socket}", "ControlPersist=no")
    return [command[0], *(part for option in options for part in ("-o", option)), *command[1:]]


def choose_serial(listing: str, wanted: str | None) -> str:
    """From what `adb devices` printed."""
    states = dict(line.split("\t", 1) for line in listing.splitlines() if "\t" in line)
    attached = listed(map(printable, states))
    if not states:
        raise SetupError("adb sees no device. Plug one in and turn on USB debugging, or run: adb connect HOST:PORT")
    if wanted and wanted not in states:
        raise SetupError(f"adb sees no device {wanted}. It sees {attached}: name one with --device adb:SERIAL.")
    if not wanted and len(states) > 1:
        raise SetupError(f"adb sees several devices: {attached}. Name one with --device adb:SERIAL.")
    serial = wanted or next(iter(states))
    if (state := states[serial].strip()) != "device":
        cure = next((cure for sign, cure in ADB_CURES.items() if sign in state), "Start it normally, and try again.")
        raise SetupError(f"adb lists {printable(serial)} as: {printable(state, 200)}. {cure}")
    if not serial[:1].isalnum():
        raise SetupError(f"The device's serial, {printable(serial)}, cannot be given to adb. Use: adb connect")
    return serial


def complaint(address: Address, said: str) -> str:
    cure = next((cure for sign, cure in SSH_CURES.items() if sign in said), None)
    by_hand = "adb shell true" if address.program == "adb" else f"ssh {address.host} true"
    said = printable(" ".join(said.split()), 400).rstrip(".") or "nothing"
    return f"{address.program} said: {said}. {cure or f'See that this works: {by_hand}'}"


def _adb(program: str, *arguments: str) -> str:
    try:
        done = subprocess.run(
            [program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=ADB_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SetupError("adb does not answer. Run: adb kill-server") from None
    if done.returncode and arguments == ("devices",):
        raise SetupError(f"adb cannot list devices: {printable(' '.join(done.stderr.split()), 400)}")
    return done.stdout
