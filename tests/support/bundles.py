"""Bundles, unpacked and searched."""

import io
import subprocess
import zipfile
from pathlib import Path

from bisect_tool.runs.folder import read_run
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target


def contents(archive):
    """Every file's name and bytes, with the archives inside it opened."""
    with zipfile.ZipFile(archive) as opened:
        for name in opened.namelist():
            data = opened.read(name)
            yield from contents(io.BytesIO(data)) if name.endswith(".npz") else ()
            yield name, name.encode() + b"\n" + (b"" if name.endswith(".npz") else data)


def found_in(archive, secrets):
    secrets = [each.encode() if isinstance(each, str) else each for each in secrets]
    return [(name, secret) for name, data in contents(archive) for secret in secrets if secret in data]


def unpacked(archive):
    with zipfile.ZipFile(archive) as opened:
        opened.extractall("elsewhere")
    return read_run(Path("elsewhere").absolute())


def reproduces(result, target, number=1):
    """In the converter's own environment, which has nothing of ours."""
    python = environments.python_of(parse_target(target))
    assert subprocess.run([python, "-I", "-c", "import bisect_tool"], capture_output=True).returncode == 1
    done = subprocess.run([python, f"reproducers/{number}/reproduce.py"], cwd=result.folder, capture_output=True)
    return done.returncode == 1 and b"DIFFERS" in done.stdout
