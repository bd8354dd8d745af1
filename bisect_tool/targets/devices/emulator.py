"""An ARM64 Python under qemu, made on first use from the distribution's packages and the runtime's wheels. No root."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from bisect_tool.errors import SetupError
from bisect_tool.targets.devices.address import ARM_CPUS
from bisect_tool.targets.environments import made_once, run_uv
from bisect_tool.targets.folders import cache_home
from bisect_tool.text import printable

QEMU = ("qemu-aarch64-static", "qemu-aarch64")
SYSTEM = ("python3", "libstdc++6", "libgomp1")
UBUNTU_PORTS = "deb http://ports.ubuntu.com/ubuntu-ports {0} main universe\n"
# The system's own hooks would clean its package cache, and fail without root.
NO_HOOKS = "".join(f"#clear APT::Update::{hook};\n" for hook in ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"))
OTHER_WAYS = (
    "Run bisect-model in a Debian container, or use a phone or board: --device adb, or --device ssh://HOST. "
    "On another Linux, install qemu-user and an aarch64 Python with numpy and the runtime, "
    "and name a script that starts it: --device arm,python=PATH"
)


def emulated_python(cpu: str, requirements: Sequence[str], announce: Callable[[str], None]) -> Path:
    """A program that takes Python's arguments. Runs share the system, and each set of `requirements` has a folder."""
    home = cache_home() / "environments"
    system = made_once(home / "arm.system", _fetch_system, "Installing an emulated ARM CPU (first use only)", announce)
    name = hashlib.sha256(repr((cpu, *requirements)).encode()).hexdigest()[:12]

    def build(folder: Path) -> None:
        _install_wheels(system, requirements, folder / "site")
        _write_launcher(system, cpu, folder)

    words = f"Installing {', '.join(requirements)} for the emulated {cpu} (first use only)"
    return made_once(home / f"arm.{name}", build, words, announce) / "python"


def _fetch_system(folder: Path) -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise SetupError(
            f"--device arm is set up from the packages of Debian or Ubuntu, which this is not. {OTHER_WAYS}"
        )
    _unpack("arm64", SYSTEM, folder / "root")
    _unpack(_run("dpkg", "--print-architecture").strip(), ["qemu-user-static"], every := folder / "emulators")
    programs = (file for name in QEMU if (file := every / "usr/bin" / name).is_file() and not file.is_symlink())
    next(programs).replace(folder / "qemu")
    shutil.rmtree(every)  # Those of thirty other processors.
    for name in ("lib", "bin"):  # Newer packages count on these links, which no package of ours makes.
        with suppress(FileExistsError):
            (folder / "root" / name).symlink_to(f"usr/{name}")


def _unpack(architecture: str, packages: Sequence[str], destination: Path) -> None:
    """With all that they depend on, by an apt that has its own lists and believes that nothing is installed."""
    state = destination.with_name("apt")
    for part in ("lists/partial", "archives/partial"):
        (state / part).mkdir(parents=True)
    (state / "status").touch()
    (state / "settings").write_text(NO_HOOKS, encoding="utf-8")
    settings = {"APT::Architecture": architecture, "APT::Architectures": architecture, "Dir::Cache": state}
    settings |= {"Dir::State::Lists": state / "lists", "Dir::State::status": state / "status"}
    if architecture == "arm64" and (release := platform.freedesktop_os_release().get("UBUNTU_CODENAME")):
        (state / "sources.list").write_text(UBUNTU_PORTS.format(release), encoding="utf-8")
        settings |= {"Dir::Etc::SourceList": state / "sources.list", "Dir::Etc::SourceParts": os.devnull}
    apt = ["apt-get", "-qq", "-c", str(state / "settings"), *(f"-o{key}={value}" for key, value in settings.items())]
    with suppress(SetupError):  # Some of the user's sources may have nothing for ARM.
        _run(*apt, "update")
    _run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages)
    for package in sorted(state.glob("archives/*.deb")):
        _run("dpkg-deb", "--extract", str(package), str(destination))
    shutil.rmtree(state)


def _run(*command: str) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        said = printable(" ".join(done.stderr.split()), 400)
        raise SetupError(f"The emulated ARM CPU could not be set up. {command[0]} said: {said}\n{OTHER_WAYS}")
    return done.stdout


def _python_of(system: Path) -> Path:
    return (system / "root/usr/bin/python3").resolve()


def _install_wheels(system: Path, requirements: Sequence[str], site: Path) -> None:
    library = next((system / "root").glob("**/aarch64-linux-gnu/libc.so.6")).read_bytes()
    glibc = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", library)))
    run_uv(
        *("pip", "install", "--no-deps", "--only-binary", ":all:", "--target", str(site), *requirements),
        *("--python", sys.executable),
        *("--python-version", _python_of(system).name.removeprefix("python")),
        *("--python-platform", f"aarch64-manylinux_2_{min(glibc, 40)}"),  # uv knows no later one.
        what=f"{', '.join(requirements)} for ARM",
        cure="It needs a release with wheels for aarch64 Linux, and access to a package index.",
    )


def _write_launcher(system: Path, cpu: str, folder: Path) -> None:
    """qemu looks for each file in `root` first. Runtimes read the processor's listing, and die on the host's."""
    (root := folder / "root").joinpath("proc").mkdir(parents=True)
    for name in ("lib", "usr"):
        (root / name).symlink_to(system / "root" / name)
    part, features = ARM_CPUS[cpu]
    fields = {"Features": features, "CPU implementer": "0x41", "CPU architecture": 8, "CPU variant": "0x0"}
    fields |= {"CPU part": part, "CPU revision": 1}
    listing = "".join(f"{key}\t: {value}\n" for key, value in fields.items())
    cores = (f"processor\t: {core}\n{listing}\n" for core in range(os.cpu_count() or 1))
    (root / "proc/cpuinfo").write_text("".join(cores), encoding="utf-8")
    # Without compiled bytecode, every start takes many seconds.
    variables = [
        "-E",
        f"PYTHONHOME={system}/root/usr",
        "-E",
        f"PYTHONPATH={folder}/site",
        "-U",
        "PYTHONDONTWRITEBYTECODE",
    ]
    qemu = [system / "qemu", "-cpu", cpu, "-L", root, *variables, "-0", folder / "python", _python_of(system), "-s"]
    # Its allocator can hold a lock across the worker's fork.
    script = f'#!/bin/sh\nG_SLICE=always-malloc exec {shlex.join(map(str, qemu))} "$@"\n'
    (folder / "python").write_text(script, encoding="utf-8")
    (folder / "python").chmod(0o755)
