"""Two sets of inputs for a converter that tells free dims from fixed ones by running the model at two sizes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.sizes import FreeDim, Resizer, Sizes, larger, smaller
from bisect_tool.reference.runtime import ReferenceFailure, load_reference
from bisect_tool.thresholds import FILLED_CACHE


def two_sizes(graph: Graph, feeds: Tensors) -> list[Tensors]:
    """Neither has an empty cache. There are none if the reference takes no other size."""
    if not graph.has_dynamic_inputs:
        return []
    resizer = Resizer(graph, feeds)
    filled = {dim: dim.size or FILLED_CACHE for dim in resizer.caches}
    with suppress(ReferenceFailure):
        session = load_reference(graph.model, graph.data_folder, packs=False)
        for sizes in _other_sizes(resizer):
            with suppress(ReferenceFailure):
                session(second := resizer.at({dim: size + FILLED_CACHE for dim, size in filled.items()} | {**sizes}))
                return [resizer.at(filled), second]
    return []


def _other_sizes(resizer: Resizer) -> Iterator[Sizes]:
    """Doubled first, since a small step can vanish behind a stride."""
    groups: list[Sequence[FreeDim]] = [[*resizer.lengths, *resizer.batches], resizer.lengths, resizer.batches]
    for dims in dict.fromkeys(map(tuple, filter(None, groups))):
        more, doubled = larger(dims)
        yield from (doubled, *reversed(list(smaller(dims, resizer.roles))), more)
    yield from [{}] if resizer.caches else []
