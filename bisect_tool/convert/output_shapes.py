"""The shape of each output for all inputs, with its free dims in the names of the inputs'."""

from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.rewrite.sizes.expression import Size, Varying, terms_of
from bisect_tool.rewrite.sizes.inference import SymbolicSizes
from bisect_tool.targets.worker.process import Json


def output_shapes(invariants: Invariants) -> dict[str, Json]:
    """By output, as model.json has them. What a model declares is not used, since that may be a traced size."""
    graph = invariants.graph
    sizes = None if invariants.fixed_shapes.issuperset(graph.outputs) else SymbolicSizes(invariants)
    shapes = {name: sizes.shapes[name] if sizes else invariants.values[name].shape for name in graph.outputs}
    return {
        name: {
            "shape": [None if isinstance(size, Varying) else int(size) for size in shape],
            "dims": [_formula(size, sizes) if sizes and isinstance(size, Varying) else None for size in shape],
        }
        for name, shape in shapes.items()
    }


def _formula(size: Size, sizes: SymbolicSizes) -> str | None:
    """As in `past + 2*new`. None unless all that it depends on is a named dim of an input."""
    terms = []
    for product, factor in sorted(terms_of(size).items(), key=lambda term: (not term[0], term)):
        names = [sizes.origins[Varying.of(symbol)] for symbol in product]
        if not all(isinstance(name, str) for name in names):
            return None
        number = [abs(factor)] if abs(factor) != 1 or not names else []
        terms.append(f"{'-' if factor < 0 else '+'} {'*'.join(map(str, [*number, *names]))}")
    return " ".join(terms).removeprefix("+ ")
