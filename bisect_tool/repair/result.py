"""What the loop did to a model, and where it got stuck."""

from dataclasses import dataclass
from enum import StrEnum

from bisect_tool.search.result import Finding


@dataclass(frozen=True)
class Change:
    """Something that was done to a model, or to the target's settings."""

    kind: str
    """`setting`, `rewrite`, `limit` on the inputs' values, or `narrowing`, which fixes a size or an input."""
    text: str
    reason: str = ""
    option: str = ""
    """The target's option that a setting gives a value."""


@dataclass(frozen=True)
class Cut:
    """The end of a model that was taken off, for the application to compute."""

    before: tuple[str, ...]
    outputs: tuple[str, ...]
    """The new outputs, each with its type and shape."""
    dropped: tuple[str, ...]
    """The outputs that the application now has to compute."""
    removed_nodes: int


class Outcome(StrEnum):
    """Why a rewrite was not kept."""

    DECLINED = "declined"
    STILL_WRONG = "still wrong"


@dataclass(frozen=True)
class Attempt:
    """One plan that was tried on a fault, in vain."""

    plan: str
    outcome: Outcome
    reason: str


@dataclass(frozen=True)
class Obstacle:
    """Why a model is not right yet."""

    text: str
    nodes: tuple[str, ...] = ()
    """The user's nodes that nothing cures."""
    finding: Finding | None = None
    attempts: tuple[Attempt, ...] = ()
    is_noise: bool = False
    """It is int8's rounding, which a model of fewer inputs or sizes has too."""


class Stuck(Exception):
    """Nothing that is allowed cures what is left."""

    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle.text)
        self.obstacle = obstacle


class FailedOnHeldOut(Stuck):
    """An int8 model was too far off on the samples that it was not tuned on. `judgement` says how far."""

    def __init__(self, obstacle: Obstacle, judgement: str) -> None:
        super().__init__(obstacle)
        self.judgement = judgement


class FailedWhenResized(Stuck):
    """The loaded model ran at one size, and failed when it was then given another."""
