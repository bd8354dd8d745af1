"""The tutorial's commands, run in order, print what it says that they print."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PROGRAMS = {"python": [sys.executable], "bisect-model": [sys.executable, "-m", "bisect_tool"]}


def test_the_tutorial():
    Path("examples").mkdir()
    shutil.copy(ROOT / "examples/make_models.py", "examples")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(encoding="utf-8"), re.DOTALL)
    steps = [step.splitlines() for step in "".join(blocks).split("$ ")[1:]]
    assert len(steps) >= 5
    done = None
    for line, *promised in steps:
        if line == "echo $?":
            assert [str(done.returncode)] == promised
            continue
        program, *arguments = shlex.split(line)
        done = subprocess.run([*PROGRAMS[program], *arguments], capture_output=True, text=True, timeout=600)
        screen = " ".join(done.stdout.replace("│", " ").split())
        for each in promised:
            assert " ".join(each.split()) in screen, done.stderr
