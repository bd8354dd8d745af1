"""Whether ties account for all of a difference, by the judge's own limit."""

from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.judge import Judge, Judgement, worst_of
from bisect_tool.graph.slicing import Tensors
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.survey.inner_tensors import best_survey, tap_surveys
from bisect_tool.search.survey.misread import replay_of
from bisect_tool.search.survey.replay import Replay


@dataclass(frozen=True)
class Grant:
    """The reference's outputs with the target's fair choices put in."""

    outputs: Tensors
    judgement: Judgement
    """The worst, of what went into those choices and of the target's outputs. The ties are earned if it agrees."""


def grant(replay: Replay, judge: Judge) -> Grant | None:
    """None unless some choices differ, and each was seen to be fair on the target's own inputs."""
    round_, steps = replay.round, replay.held_steps
    if not (steps and all(map(replay.knows_inputs_of, steps))):
        return None
    values = round_.substituted(replay.choices, also=replay.step_inputs)
    if values is None:
        return None
    outputs = {name: np.array(values[name]) for name in round_.outputs}
    judgements = [judge(values[name], replay.seen[name]) for name in replay.step_inputs]
    # An unsorted TopK's values are held with its indices, so nothing else would judge them.
    for node in (node for node in steps if node.attribute("sorted") == 0 and node.writes[0] in replay.seen):
        sides = replay.due(node.writes[0]), replay.seen[node.writes[0]]
        judgements.append(judge(*(np.sort(side, node.attribute("axis", -1)) for side in sides)))
    return Grant(outputs, worst_of([*judgements, judge.worst(outputs, round_.baseline.actual)]))


def replay_of_steps(round_: Round) -> Replay | None:
    """It asks for the same tapped model on every input, so that is converted only once."""
    round_.prober.prepare_slices()
    if not round_.steps:
        return None
    if (taps := next(tap_surveys(round_), None)) and taps.faithful:
        return Replay(round_, taps)
    return replay_of(round_, survey) if (survey := best_survey(round_)) and survey.faithful else None
