"""Reproducer scripts as templates: `frame.py`, and for each target the part that defines `run`.

A template is plain Python, so that the linter reads it. Its settings are constants of one line each, which
`fill_template` sets. Where the worker and the reproducer need the same function, the back end imports it from here.
"""

import re
from pathlib import Path

FOLDER = Path(__file__).parent


def fill_template(name: str, **constants: object) -> str:
    """A template's text with its constants set, and each `from ..module import` replaced by that module's text."""
    text = (FOLDER / f"{name}.py").read_text(encoding="utf-8")
    for constant, value in constants.items():
        start, end = re.split(rf"(?m)^{constant} = .*$", text)
        text = f"{start}{constant} = {value!r}{end}"
    return re.sub(r"(?m)^from \.\.([\w.]+) import .*$", lambda found: part_of(f"../{found[1].replace('.', '/')}"), text)


def part_of(name: str, **constants: object) -> str:
    """A filled template without its docstring, to go inside another."""
    return fill_template(name, **constants).split('"""', 2)[2]
