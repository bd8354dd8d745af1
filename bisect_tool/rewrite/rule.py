"""What a rewrite is, with the names that one is written with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bisect_tool.rewrite.builder import Builder
from bisect_tool.rewrite.views import Declined, NodeView, Sizes, Value, require

__all__ = ["Declined", "NodeView", "Replacement", "Rewrite", "Sizes", "Value", "require", "rewrite"]

# What takes the place of the node's outputs, in order; or of any tensors, by name.
Replacement = str | Value | Sequence[str] | Mapping[str, str]
Apply = Callable[[NodeView, Builder], Replacement]


@dataclass(frozen=True)
class Rewrite:
    """A way to replace a node with others that compute the same."""

    name: str
    summary: str
    operators: frozenset[str]
    """Empty for any operator."""
    apply: Apply
    """Builds the replacement, or raises `Declined`."""
    changes_readers: bool = False
    """It also changes nodes after the culprit, which a reproducer lacks."""
    contrib: bool = False
    """Its operators are onnxruntime's own, and not the standard's."""

    computes_sizes: bool = False
    """What it writes has arithmetic on shapes, which a plan folds as far as the sizes are fixed."""

    def matches(self, op_type: str) -> bool:
        return not self.operators or op_type in self.operators


def rewrite(
    name: str, summary: str, operators: str = "", changes_readers: bool = False, **flags: bool
) -> Callable[[Apply], Rewrite]:
    return lambda apply: Rewrite(name, summary, frozenset(operators.split()), apply, changes_readers, **flags)
