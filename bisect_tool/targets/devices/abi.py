"""Whether a program fits a device."""

import re
from pathlib import Path

# By ELF's e_machine: its name among Android's ABIs, and the `uname -m` of the kernels that may run it.
MACHINES = {
    3: ("x86", r"i.86|x86_64|amd64"),
    40: ("armeabi-v7a", r"arm.*|aarch64"),
    62: ("x86_64", r"x86_64|amd64"),
    183: ("arm64-v8a", r"aarch64|arm64|armv8l"),
    243: ("riscv64", r"riscv.*"),
}


def wrong_abi(program: Path, machine: str, abis: str = "") -> str | None:
    """`abis` is Android's list of them, which also covers what a phone translates."""
    with program.open("rb") as file:
        header = file.read(20)
    known = MACHINES.get(int.from_bytes(header[18:], "little")) if header.startswith(b"\x7fELF") else None
    if not known or (known[0] in abis.split(",") if abis else re.fullmatch(known[1], machine)):
        return None
    return f"{program.name} is built for {known[0]}, and the device runs {abis or machine}. Use a build for that."
