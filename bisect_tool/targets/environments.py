"""One virtual environment for each version of each target, made by uv on first use."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from bisect_tool.errors import SetupError
from bisect_tool.targets.backends.base import Backend
from bisect_tool.targets.folders import cache_home
from bisect_tool.targets.registry import BACKENDS, TargetChoice
from bisect_tool.text import printable

FINISHED = "bisect-model-finished"  # Written last, so that a half-made environment is made again.
# Torch is no target. It only borrows the way in which their environments are made.
TORCH = replace(
    BACKENDS["onnxruntime"],
    name="torch",
    package="torch",
    requirements=lambda version: [f"torch=={version}", "onnx", "onnxscript", "numpy<3"],
)


def folder_of(choice: TargetChoice) -> Path:
    backend, name = choice.backend, f"{choice.backend.name}-{choice.version}"
    if backend.recipe:  # Its file may be edited, and another may have its name.
        name = (
            "recipe."
            + hashlib.sha256(repr((backend.python, backend.requirements(choice.version))).encode()).hexdigest()[:12]
        )
    return cache_home() / "environments" / name


def python_of(choice: TargetChoice) -> Path:
    if not choice.needs_environment:
        return Path(sys.executable)
    return folder_of(choice) / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def is_installed(choice: TargetChoice) -> bool:
    return not choice.needs_environment or ((folder_of(choice) / FINISHED).exists() and python_of(choice).exists())


def installed() -> list[TargetChoice]:
    names = (marker.parent.name.partition("-") for marker in sorted(cache_home().glob(f"environments/*/{FINISHED}")))
    return [TargetChoice(BACKENDS[name], version) for name, _, version in names if name in BACKENDS]


def this_system() -> str:
    processor = "ARM" if platform.machine().lower().startswith(("arm", "aarch")) else "x86-64"
    return f"{platform.system().replace('Darwin', 'macOS')} {processor}"


def obstacle(choice: TargetChoice) -> str | None:
    """Why it cannot be installed, where that is known without trying."""
    backend, cure = choice.backend, "name an environment of your own that has it: --python PATH"
    if choice.version == backend.version and this_system() in backend.no_wheels:
        return (
            f"{choice} cannot be installed here: it lacks wheels for {this_system()}. "
            f"Run bisect-model on x86-64 Linux, with --device if this machine is to run the model, or {cure}"
        )
    if backend.oldest != "0" and Version(choice.version) < Version(backend.oldest):
        return f"{choice} is too old for us to install with what it needs. Use {backend.oldest} or later, or {cure}"
    return None


def install(choice: TargetChoice, announce: Callable[[str], None] = lambda _: None) -> Path:
    """The target's Python, after making its environment if need be."""
    if is_installed(choice):
        return python_of(choice)
    if why := obstacle(choice):
        raise SetupError(why)
    words = f"Installing {choice} into its own environment (first use only)"
    made_once(folder_of(choice), partial(_build, choice), words, announce, partial(is_installed, choice))
    return python_of(choice)


def made_once(
    folder: Path,
    build: Callable[[Path], None],
    words: str,
    announce: Callable[[str], None],
    is_whole: Callable[[], bool] = lambda: True,
) -> Path:
    """The folder's real path, which installed scripts may hold, since a link on the way to it may not last."""

    def is_made() -> bool:
        return (folder / FINISHED).exists() and is_whole()

    if not is_made():
        from filelock import FileLock  # It imports asyncio, which most runs have no use for.

        folder.parent.mkdir(parents=True, exist_ok=True)
        announce(words)
        with FileLock(f"{folder}.lock"):
            if not is_made():  # Another run may have made it while we waited.
                shutil.rmtree(folder, ignore_errors=True)
                try:
                    build(folder.resolve())
                    (folder / FINISHED).touch()
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
    return folder.resolve()


def install_quantiser(backend: Backend, announce: Callable[[str], None] = lambda _: None) -> Path:
    """The Python of the back end's other quantiser."""
    tool = backend.other_quantiser
    assert tool
    name, package = tool.package.replace("-", "_"), tool.package
    own = replace(backend, name=name, package=package, version=tool.version, requirements=lambda v: [f"{package}=={v}"])
    return install(TargetChoice(replace(own, oldest="0")), announce)


def remove(choice: TargetChoice) -> bool:
    from filelock import FileLock

    folder = folder_of(choice)
    if not folder.exists():
        return False
    with FileLock(f"{folder}.lock"):
        (folder / FINISHED).unlink(missing_ok=True)
        shutil.rmtree(folder)
    return True


def _build(choice: TargetChoice, folder: Path) -> None:
    backend = choice.backend
    cure = (
        f"It needs Python {backend.python}, that release, and access to a package index. With those, run: "
        f"bisect-model targets install {choice}\nOr name an environment that has it: --python PATH"
    )
    uv = partial(run_uv, what=str(choice), cure=cure)
    uv("venv", "--no-project", "--python", backend.python, str(folder))
    # Without compiled bytecode, every start takes seconds longer where Python may not write it.
    flags = ["--compile-bytecode", "--only-binary", backend.package, *backend.install_flags]
    uv("pip", "install", "--python", str(folder), *flags, *backend.requirements(choice.version))


def run_uv(*arguments: str, what: str, cure: str) -> None:
    from uv import find_uv_bin

    environment = {"UV_SYSTEM_CERTS": "1", **os.environ, "PATH": _search_path()}
    environment.pop("UV_PYTHON", None)
    done = subprocess.run(
        [find_uv_bin(), "--quiet", "--color", "never", *arguments],
        env=environment,
        cwd=cache_home() / "environments",  # Away from the settings of whichever project the user is in.
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = printable(" ".join(done.stderr.split()), 500)
        raise SetupError(f"{what} could not be installed. uv said: {said}\n{cure}")


def _search_path() -> str:
    """PATH with pyenv's shims replaced by the Pythons behind them: uv gives up at a shim that is not active."""
    entries = []
    for entry in map(Path, os.get_exec_path()):
        versions = entry.parent / "versions"
        entries += sorted(versions.glob("3*/bin")) if entry.name == "shims" and versions.is_dir() else [entry]
    return os.pathsep.join(map(str, [Path(sys.base_prefix) / ("" if os.name == "nt" else "bin"), *entries]))
