"""The text of a reproducer's script: the common frame around a target's own part."""

import re
from collections.abc import Mapping, Sequence
from string import Template

from bisect_tool.targets.backends.scripts import fill_template
from bisect_tool.targets.converter import Converter

TARGETS_PLACE = "\n\ndef run(model, inputs, expected): ...\n"


def script_for(
    converter: Converter,
    model: str,
    allowed: Sequence[float],
    remark: str | None = None,
    usage: Mapping[str, object] | None = None,
) -> str:
    """`allowed` has each output's absolute tolerance. No text from the model goes in: names stay in its files.

    `usage` sets those constants of the target's part that it has: `CALLS`, and the shapes it is `CONVERTED_AT`.
    """
    backend = converter.backend
    version = converter.version if re.fullmatch(r"\d+(\.\d+)*\w*", converter.version) else backend.version
    install = " ".join([*backend.install_flags, *(f'"{each}"' for each in backend.requirements(version))])
    frame = Template(fill_template("frame", ALLOWED=list(allowed)))
    head, tail = frame.substitute(model=model, install=install, remark=f"\n{remark or ''}".rstrip()).split(
        TARGETS_PLACE
    )
    part = backend.script(converter.options, converter.precision)
    for constant, value in (usage or {}).items():
        part = re.sub(rf"(?m)^{constant} = .*$", f"{constant} = {value!r}", part)
    imported = {line for line in head.splitlines() if line.startswith(("import ", "from "))}
    part = "\n".join(line for line in part.splitlines() if line not in imported)
    return re.sub(r"\n{4,}", "\n\n\n", f"{head}\n{part.strip()}\n{tail}")
