"""From bounds on a model's free dims to bounds on its inner sizes, and back."""

import math
from collections.abc import Callable, Iterator

from bisect_tool.rewrite.sizes.expression import Size, Symbol, Varying, terms_of
from bisect_tool.rewrite.sizes.inference import Part, SymbolicSizes, Widest, Windows

Axis = tuple[str, int]


def least_sizes(sizes: SymbolicSizes, inputs: list[str]) -> dict[Axis, int]:
    """The axes of inputs that must be longer than 1 for every window to fit, as far as that can be worked out."""
    least: dict[Size, int] = {}
    for size in sizes.rooms:
        bound = 0
        while len(terms := [each for each in terms_of(size).items() if each[0]]) == 1:
            (symbol, *others), factor = terms[0]
            if others or factor < 0:
                break
            bound, size = -((terms_of(size).get((), 0) - bound) // factor), Varying.of(symbol)
            if not isinstance(origin := sizes.origins[size], Windows):
                least[size] = max(bound, least.get(size, 1))
                break
            rounds_up = isinstance(origin.rounding, tuple) and origin.rounding[1]
            size, bound = origin.room, (bound - 1) * origin.stride - (origin.stride - 1) * bool(rounds_up)
    return {axis: least[size] for axis, size in axes_of(sizes, inputs) if least.get(size, 1) > 1}


def axes_of(sizes: SymbolicSizes, names: list[str]) -> Iterator[tuple[Axis, Size]]:
    return (((name, axis), size) for name in names for axis, size in enumerate(sizes.shapes.get(name, ())))


def most_of(sizes: SymbolicSizes, size: Size, given: Callable[[Symbol], int]) -> int:
    """`given` bounds each symbol that follows from no others."""

    def of_symbol(symbol: Symbol) -> int:
        match sizes.origins[Varying.of(symbol)]:
            case Windows(room, stride):
                return -(-most_of(sizes, room, given) // stride) + 1
            case Part(whole):
                return most_of(sizes, whole, given)
            case Widest(parts):
                return max(most_of(sizes, each, given) for each in parts)
        return given(symbol)

    terms = terms_of(size).items()
    return sum(n * math.prod(of_symbol(each) if n > 0 else each.least for each in product) for product, n in terms)
