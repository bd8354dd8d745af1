"""The one rule for a tensor that was misread: its name holds another value than the one that its readers got.

Runtimes keep a name for the value after a fused activation, or in a layout of their own.
"""

from dataclasses import replace

import numpy as np

from bisect_tool.compare.difference import error_of
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.survey.inner_tensors import Survey
from bisect_tool.search.survey.replay import Replay
from bisect_tool.thresholds import CLOSER, MOST_UNREAD_NODES

FUSED_ACTIVATIONS = frozenset({"Clip", "Relu"})


def replay_of(round_: Round, survey: Survey) -> Replay:
    """The survey replayed, without the tensors that were misread.

    Such a tensor looks wrong, and makes the next one look wrong, which comes closer once it is left out.
    Of two neighbours that are both wrong, the second comes no closer.
    """
    seen = survey.values
    kept = {name: source for name, source in seen.sources.items() if not _may_hold_activation(round_, name, seen)}
    replay = Replay(round_, replace(survey, values=LazyTensors(kept)))
    wrong = replay.above(round_.prober.gross)
    misread, suspects = set[str](), dict[str, set[str]]()
    for name in wrong:
        before = {read for node in replay.behind(name) for read in node.reads if read in suspects} - misread
        # A layout of the runtime's own can last for several tensors in a row.
        suspects[name] = before.union(*(suspects[each] for each in before)) - misread
        tries = (each for each in (before, suspects[name]) if 0 < len(each) <= MOST_UNREAD_NODES)
        misread |= next((each for each in tries if _comes_closer(replay, name, misread | each)), set())
    return replay.without(misread)


def _comes_closer(replay: Replay, tensor: str, left_out: set[str]) -> bool:
    prober, nodes = replay.prober, replay.behind(tensor, left_out)
    known = LazyTensors(
        {name: replay.seen for node in nodes for name in node.reads if name in replay.seen and name not in left_out}
    )
    due = dict(prober.reference.rerun(nodes, known, tolerant=True)).get(tensor)
    return (
        due is not None and error_of(due, replay.seen[tensor], prober.tolerance.inside()) < CLOSER * replay.own[tensor]
    )


def _may_hold_activation(round_: Round, name: str, seen: Tensors) -> bool:
    """A second Relu changes nothing, so here the next tensor cannot tell. The two being the same does."""
    readers = round_.prober.graph.consumers.get(name, ())
    if name in round_.baseline.expected or len(readers) != 1 or readers[0].op_type not in FUSED_ACTIVATIONS:
        return False
    after = readers[0].writes[0]
    return after not in seen or np.array_equal(seen[name], seen[after])
