"""Runs a command on a device: copies there what has changed, brings the results back, and outlasts dropped links."""

import base64
import math
import os
import secrets
import shlex
import shutil
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

from bisect_tool.errors import SetupError
from bisect_tool.graph.files import file_hash
from bisect_tool.targets.devices.address import Address
from bisect_tool.targets.devices.connection import ANSWER_SECONDS, EDGE_BYTES, Connection, Dropped, in_shell
from bisect_tool.text import printable

T = TypeVar("T")
TOOLS = "tools"
MOST_DROPS = 3
PAUSES = (0, 1, 2, 4, 8, 15, 30, 30)  # Before each try to connect again. In all, time enough for a phone to restart.
SLOWEST_BYTES_A_SECOND = 100_000
PULL_SECONDS = 1800
# On Windows, `adb shell` carries text: it changes line ends, and stops at the byte 26. So archives go as base64.
ADB_CARRIES_BYTES = os.name != "nt"
LONGEST_SECONDS = 10**6


@dataclass(frozen=True)
class DeviceCommand:
    """A command for a device, with the files that it needs and gives."""

    command: Sequence[str]
    folder: Path
    """Here. The device has one of its name, which is the command's working folder and lasts as long as this one."""
    files: Mapping[str, Path]
    tools: Mapping[str, Path]
    """They go in a folder beside it, which is first on PATH and LD_LIBRARY_PATH."""
    results: Sequence[str]
    seconds: float
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    code: int | None
    """None if it hung. Negative if a signal ended it."""
    said: str


class Device:
    """A phone or board, and what has been copied to it."""

    def __init__(self, address: Address, log: Path) -> None:
        self.address, self._log, self._token = address, log, secrets.token_hex(4)
        self._connection: Connection | None = None
        self._there: dict[str, str] = {}
        self._folders: set[Path] = set()
        self._as_text = address.program == "adb" and not ADB_CARRIES_BYTES
        self._connect(again=False)

    @cached_property
    def machine(self) -> str:
        return self.ask("uname -m")

    def ask(self, script: str) -> str:
        return self._retried(lambda connection: connection.ask(script))

    def find(self, program: str) -> str | None:
        """A program's whole path, as the user would reach it after logging in."""
        whole = 'case $p in /*) ;; *) p="$PWD/$p";; esac'
        return self.ask(f'cd 2>/dev/null; p=$(command -v {in_shell(program)}) && {whole} && echo "$p"') or None

    def run(self, call: DeviceCommand) -> CommandResult:
        def attempt(connection: Connection) -> CommandResult:
            self._push(connection, call)
            ending = self._execute(connection, call)
            if ending.code is not None and call.results:  # A script that refuses one input has answered the others.
                self._pull(connection, call)
            return ending

        ending = self._retried(attempt)
        self._note(ending.said)  # Only now, so that no word of a lost attempt is quoted as the runtime's.
        return ending

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _connect(self, again: bool) -> Connection:
        self._connection = connection = Connection(self.address, self._token, again)
        self._there.clear()
        if self.address.program == "adb":  # Never another phone, should this one go away.
            self.address = replace(self.address, host=connection.command[2])
        return connection

    def _reconnect(self) -> Connection:
        for pause in PAUSES:
            time.sleep(pause)
            try:
                return self._connect(again=True)
            except SetupError as error:
                last = error
        raise SetupError(f"The connection dropped and did not come back, which says nothing of the model. {last}")

    def _retried(self, step: Callable[[Connection], T]) -> T:
        for _ in range(MOST_DROPS):
            try:
                return step(self._connection or self._reconnect())
            except Dropped as drop:
                last = drop
                self._note("--- the connection dropped\n")
                self.close()
        raise SetupError(
            f"The connection to {self.address} dropped {MOST_DROPS} times in the same step. That is not counted "
            f"against the model, but see whether the device restarts on it. {last}"
        )

    def _push(self, connection: Connection, call: DeviceCommand) -> None:
        files = {f"{TOOLS}/{name}": file for name, file in call.tools.items()}
        files |= {f"{call.folder.name}/{name}": file for name, file in call.files.items()}
        changed = {name: digest for name, file in files.items() if self._there.get(name) != (digest := file_hash(file))}
        stale = {folder for folder in self._folders if not folder.exists()}
        self._folders = self._folders - stale | {call.folder}
        if not changed and not stale:
            return
        with tempfile.TemporaryFile(dir=call.folder) as packed:
            with tarfile.open(fileobj=packed, mode="w", format=tarfile.GNU_FORMAT) as archive:
                for name in changed:
                    member = tarfile.TarInfo(name)
                    member.size, member.mode, member.mtime = files[name].stat().st_size, 0o700, 1
                    with files[name].open("rb") as content:
                        archive.addfile(member, content)
            size = packed.tell()
            packed.seek(0)
            tidy = shlex.join(["rm", "-rf", "--", *(folder.name for folder in stale)])
            decode, seconds = "base64 -d | " * self._as_text, ANSWER_SECONDS + size / SLOWEST_BYTES_A_SECOND
            script = f"{tidy}; {decode}tar -xof -; ending=$?; cat >/dev/null"  # tar may leave its padding unread.
            with (
                self._recoded(packed, base64.encode) as sent,
                connection.shell(script, seconds, sent) as (code, output),
            ):
                if code != "0":
                    raise SetupError(
                        f"Files cannot be copied to {self.address}: "
                        f"{printable(output.read(400).decode(errors='replace').strip())}. "
                        "It needs tar, and room in the folder: --device ...,folder=PATH"
                    )
        self._there |= changed
        self._note(f"--- pushed {len(changed)} of {len(files)} files, {size} bytes\n")

    def _execute(self, connection: Connection, call: DeviceCommand) -> CommandResult:
        """The device's own clock calls it a hang, so a slow link cannot."""
        seconds = math.ceil(min(max(call.seconds, 0), LONGEST_SECONDS))
        tools = shlex.quote(f"{connection.folder}/{TOOLS}")
        folders = {call.folder.name, *(f"{call.folder.name}/{PurePosixPath(name).parent}" for name in call.results)}
        settings = "".join(f"{key}={shlex.quote(value)} " for key, value in call.environment.items())
        script = (
            f"{shlex.join(['mkdir', '-p', '--', *folders])}; cd ./{shlex.quote(call.folder.name)}; "
            f"{shlex.join(['rm', '-f', '--', '.hung', *call.results])}; exec 3<&0; "
            f'PATH={tools}:"$PATH" LD_LIBRARY_PATH={tools}${{LD_LIBRARY_PATH:+:"$LD_LIBRARY_PATH"}} TMPDIR="$PWD" '
            f"{settings}{shlex.join(call.command)} </dev/null 3<&- & job=$!; "
            "(read gone <&3; kill -9 -$$; kill -9 $job) >/dev/null 2>&1 & guard=$!; "
            f"(sleep {seconds}; : >.hung; kill -9 $job) >/dev/null 2>&1 & timer=$!; "
            "wait $job 2>/dev/null; ending=$?; kill -9 $guard $timer 2>/dev/null; [ -e .hung ] && ending=hung"
        )
        with connection.shell(script, seconds + ANSWER_SECONDS) as (ending, output):
            said = output.read(EDGE_BYTES).decode(errors="replace")
        code = None if ending == "hung" else int(ending)
        return CommandResult(128 - code if code and 128 < code < 160 else code, said)

    def _pull(self, connection: Connection, call: DeviceCommand) -> None:
        pack = 'tar -cf .results "$@" && base64 .results' if self._as_text else 'tar -cf - "$@"'
        script = (
            f"cd ./{shlex.quote(call.folder.name)}; set --; for file in {shlex.join(call.results)}; "
            'do [ -f "$file" ] && set -- "$@" "$file"; done; '
            f"if [ $# = 0 ]; then ending=none; else {{ {pack}; }} 2>/dev/null; fi"
        )
        with connection.shell(script, PULL_SECONDS) as (code, output):
            if code == "none":
                return
            if code != "0":
                raise SetupError(f"Results cannot be copied from {self.address}: its tar ended with exit code {code}.")
            with self._recoded(output, base64.decode) as packed, tarfile.open(fileobj=packed, mode="r:") as archive:
                for member in archive:
                    if member.name in call.results and (content := archive.extractfile(member)):
                        with (call.folder / member.name).open("wb") as file:
                            shutil.copyfileobj(content, file)
                        self._there[f"{call.folder.name}/{member.name}"] = file_hash(call.folder / member.name)

    @contextmanager
    def _recoded(self, data: IO[bytes], recode: Callable[[Any, Any], None]) -> Iterator[IO[bytes]]:
        if not self._as_text:
            yield data
            return
        with tempfile.TemporaryFile(dir=self._log.parent) as recoded:
            recode(data, recoded)
            recoded.seek(0)
            yield recoded

    def _note(self, text: str) -> None:
        with self._log.open("a", encoding="utf-8") as log:
            log.write(text)
