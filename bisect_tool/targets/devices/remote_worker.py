"""A worker that converts here and runs on a device: our own worker there, or a recipe's command."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from shlex import quote

from bisect_tool.errors import SetupError
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.targets.backends import base, recipe
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.backends.commands import Commands
from bisect_tool.targets.devices.abi import wrong_abi
from bisect_tool.targets.devices.device import TOOLS, CommandResult, Device, DeviceCommand
from bisect_tool.targets.worker import serve
from bisect_tool.targets.worker.process import (
    BACKENDS_FOLDER,
    QUIET,
    START_SECONDS,
    WORKER,
    Json,
    WorkerProcess,
    ask_beside_converter,
    lacks_a_package,
)
from bisect_tool.text import printable, quoted

REQUEST, RESULTS, PLUGIN = "request.json", "results.bin", "plugin.py"
CANNOT_START = (126, 127)


class _Ended(BaseException):
    """A recipe's command failed on the device. Not an Exception, which would be taken for a refusal."""


class RemoteWorker:
    """Runs models on a device. With no `local` worker, it converts there too."""

    def __init__(self, backend: Backend, device: Device, local: WorkerProcess | None, python: Path, log: Path) -> None:
        self.backend, self.device, self.local = backend, device, local
        self.python, self.log, self.scratch = python, log, log.parent
        self._variables = {**QUIET, **backend.environment}

    def environment(self) -> Json:
        here = self.local.environment() if self.local else self._there
        return {**here, "device": {**self._there, "machine": self.device.machine}}

    def wait_until_ready(self) -> None:
        if self.local:
            self.local.wait_until_ready()

    def stop(self) -> None:
        if self.local:
            self.local.stop()
        self.device.close()

    def ask(self, request: Json, timeout: float) -> Json:
        if request["stage"] == "convert" and self.local:
            return self.local.ask(request, timeout)
        if self.backend.recipe:
            return self._follow(self.backend.recipe, request, timeout)
        answer = ask_beside_converter(self._serve, self.local, request, timeout + self._there["seconds"])
        if lacks_a_package(answer):
            packages = " ".join(self.backend.requirements(self.backend.version))
            raise SetupError(
                f"{self._python} on {self.device.address} lacks a package: {printable(answer['refused'], 300)}. "
                f"Install there what runs a model of {packages}, or name another Python: --device ...,python=PATH"
            )
        return answer

    def run_script(
        self, script: Path, seconds: float, arguments: Sequence[str] = (), progress: Callable[[], int] = int
    ) -> tuple[int | None, str]:
        """No progress can be seen from here, so it gets the `seconds` for each file that it is to write."""
        folder, given = TemporaryFolder(self.scratch), {Path(each).name: self.scratch / each for each in arguments}
        files = {file.name: file for file in (*script.parent.iterdir(), *given.values()) if file.is_file()}
        made, command = [name for name in given if name not in files], [self._python, script.name, *given]
        seconds *= max(len(made), 1)
        ending = self.device.run(DeviceCommand(command, folder.path, files, {}, made, seconds, self._variables))
        for name in (each for each in made if (folder.path / each).exists()):
            (folder.path / name).replace(given[name])
        return ending.code, ending.said

    @cached_property
    def _python(self) -> str:
        address = self.device.address
        if found := self.device.find(address.python):
            return found
        raise SetupError(
            f"{address} has no {quoted(address.python)}, and {self.backend.name} runs there in Python. Name one "
            "with --device ...,python=PATH. For a device without Python, use a recipe: see docs/recipes.md."
        )

    @cached_property
    def _there(self) -> Json:
        """The device's packages, and how long their import takes, which is no part of a probe's time."""
        if self.backend.recipe:
            return {"packages": {}}
        folder = TemporaryFolder(self.scratch)
        answer = self._serve({"stage": "describe", "folder": str(folder.path)}, START_SECONDS)
        if "packages" not in answer:
            said = answer.get("unfit") or answer.get("refused") or self.log.read_text("utf-8", "replace")[-300:]
            raise SetupError(
                f"The {self.backend.name} worker cannot start with {self._python} on {self.device.address}: "
                f"{printable(said.strip(), 400)}\nIt needs Python 3.9 or newer, numpy and the runtime there. "
                "Name another Python with --device ...,python=PATH"
            )
        return answer

    def _serve(self, request: Json, seconds: float) -> Json:
        folder = Path(request["folder"])
        sent = {**request, "folder": ".", "results": RESULTS}
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
        for key in ("calibration", "traced"):
            sent[key] = [{name: Path(file).name for name, file in sample.items()} for sample in request.get(key, ())]
            files |= {Path(file).name: Path(file) for sample in request.get(key, ()) for file in sample.values()}
        (folder / REQUEST).write_text(json.dumps(sent), encoding="utf-8")
        tools = {file.relative_to(BACKENDS_FOLDER.parent).as_posix(): file for file in (WORKER, *self._sources)}
        tools |= {PLUGIN: Path(self.backend.source)} if self.backend.source else {}
        target = f"../{TOOLS}/{PLUGIN}" if self.backend.source else self.backend.name
        # A model that was converted there comes back, since the device's copy goes with the connection.
        made = self.backend.artifact.files(folder) if request["stage"] == "convert" and self.backend.artifact else ()
        command = [self._python, f"../{TOOLS}/worker/{WORKER.name}", target, REQUEST]
        files[REQUEST] = folder / REQUEST
        results = [serve.ANSWER, RESULTS, *made]
        ending = self.device.run(DeviceCommand(command, folder, files, tools, results, seconds, self._variables))
        if ending.code != 0 or not (folder / serve.ANSWER).exists():
            return {"hung": seconds} if ending.code is None else {"died": ending.code}
        answer = json.loads((folder / serve.ANSWER).read_text(encoding="utf-8"))
        (folder / serve.ANSWER).unlink()
        if (folder / RESULTS).exists():
            (folder / RESULTS).replace(request["results"])
        return answer

    @cached_property
    def _sources(self) -> list[Path]:
        return sorted(BACKENDS_FOLDER.rglob("*.py"))

    def _follow(self, steps_of: recipe.Recipe, request: Json, seconds: float) -> Json:
        def execute(steps: Commands) -> None:
            ending = self._run_command(steps, seconds)
            if ending.code is None or ending.code < 0:
                raise _Ended({"hung": seconds} if ending.code is None else {"died": ending.code})
            if ending.code:
                raise RuntimeError(f"{Path(self._command(steps)[0]).name} ended with exit code {ending.code}.")

        loaded = serve.Loaded(serve.task_of(base, request))
        try:
            start = lambda task: recipe.runner(recipe.commands_of(steps_of, task), execute)  # noqa: E731
            return serve.run(start, loaded, request)
        except _Ended as ended:
            return ended.args[0]
        except (RuntimeError, ValueError, EOFError) as error:  # The last two are numpy's, for an unreadable file.
            return {"refused": serve.words_of(error)}

    @staticmethod
    def _command(steps: Commands) -> list[str]:
        return steps.fill(steps.recipe["run"]["command"])

    def _run_command(self, steps: Commands, seconds: float) -> CommandResult:
        # A name with no folder is the device's own program.
        pushed = {text: Path(text) for text in steps.fill(steps.recipe["run"]["push"]) if Path(text).is_absolute()}
        command = self._command(steps)
        self._check(pushed, command[0])
        command = [f"../{TOOLS}/{pushed[text].name}" if text in pushed else text for text in command]
        names = [*steps.fill(steps.recipe["convert"]["makes"]), *(each["file"] for each in steps.inputs.values())]
        found = (file for name in names for file in (steps.folder / name, *(steps.folder / name).rglob("*")))
        files = {file.relative_to(steps.folder).as_posix(): file for file in found if file.is_file()}
        results = list(dict.fromkeys(Path(each["file"]).as_posix() for each in steps.outputs.values()))
        tools = {file.name: file for file in pushed.values()}
        ending = self.device.run(
            DeviceCommand(command, steps.folder, files, tools, results, seconds, steps.environment("run"))
        )
        if ending.code in CANNOT_START or "CANNOT LINK EXECUTABLE" in ending.said:
            raise SetupError(
                f"{quote(command[0])} cannot start on {self.device.address}: {printable(ending.said.strip(), 300)}\n"
                "Put a build for the device's system, and the libraries that it needs, on its PATH or in the "
                "recipe's `push`."
            )
        return ending

    def _check(self, pushed: Mapping[str, Path], program: str) -> None:
        if missing := [text for text, file in pushed.items() if not file.is_file()]:
            raise SetupError(f"The recipe pushes {quoted(missing[0])}, which is not a file. Correct its path.")
        if program in pushed and (fault := wrong_abi(pushed[program], self.device.machine, self._abis)):
            raise SetupError(printable(fault))

    @cached_property
    def _abis(self) -> str:
        return self.device.ask("getprop ro.product.cpu.abilist 2>/dev/null")
