"""The one rule for a tensor that was misread: its name holds another value than the one that its readers got.

Runtimes keep a name for the value after a fused activation, or in a layout of their own.
"""

import math
from dataclasses import replace

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.replay import Replay
from bisect_tool.search.rounds import Round
from bisect_tool.search.survey import Survey
from bisect_tool.thresholds import CLOSER

FUSED_ACTIVATIONS = frozenset({"Clip", "Relu"})


def replay_of(round_: Round, survey: Survey) -> Replay:
    """The survey replayed, without the tensors that were misread.

    Such a tensor looks wrong, and makes the next one look wrong, which comes closer once it is left out.
    Of two neighbours that are both wrong, the second comes no closer.
    """
    seen = survey.values
    kept = {name: source for name, source in seen.sources.items() if not _may_hold_activation(round_, name, seen)}
    replay = Replay(round_, replace(survey, values=LazyTensors(kept)))
    wrong = set(replay.above(round_.prober.gross))
    suspects = wrong.intersection(read for name in wrong for node in replay.behind(name) for read in node.reads)
    trial = replay.without(suspects)
    closer = [name for name in wrong if trial.own.get(name, math.inf) < CLOSER * replay.own[name]]
    misread = suspects.intersection(made for name in closer for node in trial.behind(name) for made in node.writes)
    return trial if misread == suspects else replay.without(misread)


def _may_hold_activation(round_: Round, name: str, seen: Tensors) -> bool:
    """A second Relu changes nothing, so here the next tensor cannot tell. The two being the same does."""
    readers = round_.prober.graph.consumers.get(name, ())
    if name in round_.baseline.expected or len(readers) != 1 or readers[0].op_type not in FUSED_ACTIVATIONS:
        return False
    after = readers[0].writes[0]
    return after not in seen or np.array_equal(seen[name], seen[after])
