"""The hooks through which a caller follows a run."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bisect_tool.search.result import Result, Step


class Progress:
    """Override any of these to follow a run."""

    def status(self, text: str) -> None:
        """What is being done now."""

    def step(self, step: "Step") -> None:
        """A step of the search has ended."""

    def verdict(self, result: "Result") -> None:
        """The search has ended. Reproducers and reports are still to be written."""

    def count(self, done: int, total: int, text: str) -> None:
        """`evaluate` has compared more samples, or `suite` more cases."""

    def finished(self, result: Any) -> None:
        """`evaluate` or `suite` has written its report of this result. If it was stopped, the result is partial."""
