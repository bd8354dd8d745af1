"""What every task of one evaluation or suite is told."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from bisect_tool.compare.tolerance import DEFAULT_TOLERANCE, Tolerance
from bisect_tool.errors import UsageError
from bisect_tool.targets.environments import is_installed
from bisect_tool.targets.launch import Launch, launch
from bisect_tool.targets.registry import parse_target
from bisect_tool.text import quoted

SESSION = uuid.uuid4().hex


@dataclass(frozen=True)
class Setting:
    precision: str = "fp32"
    tolerance: float | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    python: str | None = None
    device: str | None = None
    session: str = SESSION
    """Tells our running targets from other users' on a cluster's worker."""

    def __post_init__(self) -> None:
        if self.precision not in DEFAULT_TOLERANCE:
            choices = " or ".join(DEFAULT_TOLERANCE)
            raise UsageError(f"--precision {quoted(self.precision)} is not available. Expected {choices}.")
        if self.tolerance is not None and not 0 < self.tolerance < float("inf"):
            raise UsageError(f"--tolerance is {self.tolerance:g}. Expected a number above 0.")

    @property
    def limit(self) -> Tolerance:
        return Tolerance.of(self.precision, self.tolerance)

    def launched(self, target: str, cleanup: ExitStack) -> Launch:
        return cleanup.enter_context(launch(target, Path(self.python) if self.python else None, self.device))


def named_target(text: str, setting: Setting, here: bool, announce: Callable[[str], None]) -> str:
    """The target as the results name it. A misspelt one is refused now, before any task is sent."""
    name = text.strip()
    if name.lower().endswith(".toml") and not here:
        return name  # A recipe is read where it runs.
    choice = parse_target(name)
    if here and not (setting.python or is_installed(choice)):
        announce(f"Installing {choice} into its own environment (first use only)")
    return name if choice.backend.recipe else "".join(name.lower().split())
