"""What `--device` names."""

import platform
import re
from dataclasses import dataclass

from bisect_tool.errors import UsageError
from bisect_tool.text import quoted

# Each part starts with a letter or digit, so that adb and ssh can never take it for an option.
ADB = re.compile(r"adb(?::(?P<host>[a-z0-9][\w.:-]*))?", re.I | re.A)
SSH = re.compile(
    r"ssh://(?:(?P<user>\w[\w.-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<six>[0-9a-f:]+)\])(?::(?P<port>\d{1,5}))?/?",
    re.I | re.A,
)
ARM = re.compile(r"arm(?::(?P<host>[a-z0-9][\w.-]*))?", re.I | re.A)
SETTINGS = ("python", "folder")
WITH_FLOAT16 = "fp asimd fphp asimdhp asimdrdm asimddp"
# For each CPU that can be emulated, the part number and the features that Linux lists. The first is the default.
ARM_CPUS = {
    "cortex-a76": ("0xd0b", WITH_FLOAT16),
    "cortex-a53": ("0xd03", "fp asimd"),
    "cortex-a72": ("0xd08", "fp asimd"),
    "max": ("0xd0b", WITH_FLOAT16),
}


@dataclass(frozen=True)
class Address:
    """A device: the client that reaches it, its host, and its Python and folder."""

    program: str
    host: str | None
    """For adb the serial, and for arm the CPU, if one was given."""
    user: str | None = None
    port: str | None = None
    python: str = "python3"
    folder: str = ""

    def __str__(self) -> str:
        return f"ssh://{self.host}" if self.program == "ssh" else ":".join(filter(None, (self.program, self.host)))

    @property
    def is_emulated(self) -> bool:
        return self.program == "arm"


def parse_address(text: str) -> Address | None:
    """None if it is this machine."""
    place, *rest = (part.strip() for part in text.split(","))
    settings = {key.strip().lower(): value.strip() for key, _, value in (part.partition("=") for part in rest)}
    found = ADB.fullmatch(place) or SSH.fullmatch(place) or ARM.fullmatch(place.lower())
    fitting = all(key in SETTINGS and value.isprintable() and value[:1] not in "-" for key, value in settings.items())
    if not found or not fitting:
        raise UsageError(
            f"--device {quoted(text)} is not understood. Expected arm, arm:CPU, adb, adb:SERIAL or "
            "ssh://[USER@]HOST[:PORT], and after it, if need be, ,python=PATH or ,folder=PATH."
        )
    parts = found.groupdict()
    if found.re is ARM and parts["host"] not in (None, *ARM_CPUS):
        raise UsageError(f"--device {quoted(text)} names no CPU that can be emulated. Expected {', '.join(ARM_CPUS)}.")
    if place.lower() == "arm" and not settings and platform.machine().lower() in ("aarch64", "arm64"):
        return None
    return Address(
        place[:3].lower(), parts["host"] or parts.get("six"), parts.get("user"), parts.get("port"), **settings
    )
