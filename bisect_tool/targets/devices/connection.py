"""A shell and a temporary folder on a device, for as long as one connection lasts.

adb and ssh mix their own exit codes with the device's. So every script ends by printing a mark, and an answer
without that mark is a dropped connection, whatever else it says.
"""

import os
import re
import secrets
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import IO

from bisect_tool.errors import SetupError
from bisect_tool.targets.devices.address import Address
from bisect_tool.targets.devices.clients import complaint, reach, shared
from bisect_tool.targets.worker.process import OWN_GROUP
from bisect_tool.text import printable

ANSWER_SECONDS = 60
EDGE_BYTES = 2**16


class Dropped(Exception):
    """The connection ended before the device had answered."""


class Connection:
    """One session with a device."""

    def __init__(self, address: Address, token: str, again: bool = False) -> None:
        """Folders that earlier connections with this `token` left behind are removed."""
        self.address, self._mark = address, secrets.token_hex(8)
        self.command = reach(address, again)
        with ExitStack() as cleanup:
            self._home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bm")))
            self.folder = self._keep(f"bisect-model-{token}", cleanup)
            self.close = cleanup.pop_all().close

    def ask(self, script: str) -> str:
        with self.shell(script, ANSWER_SECONDS) as (_, output):
            return output.read(EDGE_BYTES).decode(errors="replace").strip()

    @contextmanager
    def shell(self, script: str, seconds: float, data: IO[bytes] | None = None) -> Iterator[tuple[str, IO[bytes]]]:
        """Run `script` in our folder. Gives its exit code, or what it put in $ending, and what it printed.

        With no `data` its input stays open, so that it can tell when we are gone. Whatever it started ends with it.
        """
        folder, mark = quote(self.folder), self._mark
        whole = (
            f"cd {folder} || exit; echo {mark}; ending=; {{ {script}; }} 2>&1; code=$?; "
            f'trap "" PIPE; [ -d {folder} ] && echo "{mark} ${{ending:-$code}}"; kill -9 -$$ 2>/dev/null'
        )
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            with self._start(whole, data or subprocess.PIPE, output, errors) as client:
                try:
                    with suppress(subprocess.TimeoutExpired):
                        client.wait(seconds)
                finally:
                    client.kill()
            size = output.seek(0, os.SEEK_END)
            tail = output.seek(max(size - EDGE_BYTES, 0))
            ending = re.search(rf"{mark} (\w+)\r?\n".encode(), output.read())
            if not ending or self._keeper.poll() is not None:
                errors.seek(0)
                raise Dropped(complaint(self.address, errors.read(EDGE_BYTES).decode(errors="replace")))
            output.truncate(tail + ending.start())
            output.seek(0)
            while (line := output.readline()) and mark.encode() not in line:
                pass  # A log-in script may print too.
            yield ending[1].decode(), output

    def _keep(self, name: str, cleanup: ExitStack) -> str:
        """Start the shell that makes our folder, and removes it when we are gone, even if we were killed."""
        usual = "/data/local/tmp" if self.address.program == "adb" else "${TMPDIR:-/tmp}"
        parent = in_shell(self.address.folder) if self.address.folder else f'"{usual}"'
        script = (
            f'trap "" HUP PIPE; cd {parent} && rm -rf {name}-* && own="$PWD/{name}-{secrets.token_hex(4)}" && '
            f'mkdir -m 700 "$own" || {{ echo "{self._mark} "; exit; }}; '
            f'echo "{self._mark} $own"; read gone; rm -rf "$own"'
        )
        log = self._home / "said"
        with log.open("wb") as output:
            self._keeper = self._start(script, subprocess.PIPE, output, output, master=True)
        cleanup.callback(self._leave)
        deadline = time.monotonic() + ANSWER_SECONDS
        while True:
            over = self._keeper.poll() is not None or time.monotonic() > deadline
            said = log.read_text(encoding="utf-8", errors="replace")
            if found := re.search(rf"{self._mark} (.*)\n", said):
                break
            if over:
                raise SetupError(f"{self.address} cannot be reached. {complaint(self.address, said)}")
            time.sleep(0.01)
        if not found[1]:
            raise SetupError(
                f"No folder can be made on {self.address}: {printable(said.replace(self._mark, '').strip(), 300)}. "
                "Name one that you may write to: --device ...,folder=PATH"
            )
        return found[1]

    def _leave(self) -> None:
        with suppress(subprocess.TimeoutExpired, OSError):
            self._keeper.communicate(timeout=10)
        self._keeper.kill()
        self._keeper.wait()

    def _start(
        self, script: str, data: IO[bytes] | int, output: IO[bytes], errors: IO[bytes], master: bool = False
    ) -> subprocess.Popen[bytes]:
        shares = self.address.program == "ssh" and os.name == "posix"
        command = shared(self.command, self._home / "s", master) if shares else self.command
        # The user's own shell there may be any. In a session of its own, the client leaves Ctrl-C to us.
        line = [*command, f"exec sh -c {quote(script)}"]
        return subprocess.Popen(line, stdin=data, stdout=output, stderr=errors, **OWN_GROUP)


def in_shell(path: str) -> str:
    """A path on the device as one word, where only a leading ~ has a meaning."""
    return f'"$HOME"/{quote(path[2:])}' if path.startswith("~/") else quote(path)
