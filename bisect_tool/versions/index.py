"""The releases of a package, as the index that uv installs from has them.

uv has no command that lists them. Asking it for the next one, again and again, honours the user's indexes,
credentials and certificates exactly as an install does, and passes over releases with no wheel for this machine.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from uv import find_uv_bin

from bisect_tool.errors import SetupError
from bisect_tool.text import printable

FLAGS = "--quiet --color never --no-deps --no-header --no-annotate --prerelease disallow"


def releases_from(package: str, version: str, newer: bool, python: Path, wheels_only: bool = True) -> Iterator[str]:
    """Those after or before `version` that suit this Python, the nearest first. Each takes a moment."""
    with tempfile.TemporaryDirectory() as folder:
        # With its dependencies declared here, uv reads the index's page and downloads nothing.
        Path(folder, "uv.toml").write_text(f'[[dependency-metadata]]\nname = "{package}"\n', encoding="utf-8")
        flags = [*FLAGS.split(), "--python", str(python), "--resolution", "lowest" if newer else "highest"]
        flags += ["--only-binary", ":all:"] * wheels_only
        if not (first := _resolve(package, [*flags, "--refresh-package", package], folder)).stdout:
            raise _unlisted(package, first)
        while True:
            wanted = f"{package}{'>' if newer else '<'}{version}"
            done = _resolve(wanted, [*flags, "--offline"], folder)
            done = done if done.stdout else _resolve(wanted, flags, folder)
            if "==" not in done.stdout:
                if "No solution found" not in done.stderr:
                    raise _unlisted(package, done)
                return
            version = done.stdout.partition("==")[2].split()[0]
            yield version


def _resolve(requirement: str, flags: list[str], folder: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [find_uv_bin(), "pip", "compile", "-", *flags],
        input=requirement,
        env={"UV_SYSTEM_CERTS": "1", **os.environ},
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )


def _unlisted(package: str, done: subprocess.CompletedProcess[str]) -> SetupError:
    said = printable(" ".join(done.stderr.split()), 500)
    return SetupError(
        f"The releases of {package} could not be listed. uv said: {said}\n"
        "This needs access to a package index. To use another one, set UV_DEFAULT_INDEX."
    )
