"""Ties: a node that selects or steps chose fairly, and otherwise than the reference."""

import numpy as np

from bisect_tool.compare.choices import Effect, choice_of, contested
from bisect_tool.compare.difference import compare, error_of
from bisect_tool.compare.rows import only_reordered
from bisect_tool.graph.model import Node
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.reference.runtime import layered
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.rounds import Round, changes_outputs, reaches_outputs
from bisect_tool.search.prove.proof import explains
from bisect_tool.search.reduce.classify import classify
from bisect_tool.search.result import Answer, Kind, Tie
from bisect_tool.search.survey.replay import Replay
from bisect_tool.thresholds import MOST_VARIANTS


def tie_in(replay: Replay) -> Culprit | None:
    """The first fair choice that changes the outputs, unless its scores were already far off."""
    prober, round_ = replay.prober, replay.round
    for node in replay.fair_steps[:MOST_VARIANTS]:
        seen = [name for name in node.reads if name in replay.seen]
        if any(error_of(prober.values[name], replay.seen[name], prober.tolerance) > prober.gross for name in seen):
            return None
        choice = LazyTensors({name: replay.choices for name in node.writes if name in replay.choices})
        later = LazyTensors({choice_of(each): prober.values for each in replay.held_steps if each > node})
        if (
            later and changes_outputs(prober, round_.substituted(layered(choice, later)) or prober.values)
        ) or reaches_outputs(prober, choice):
            break
    else:
        return None
    exact = replay.knows_inputs_of(node)
    culprit = tie_at(round_, node, replay.seen, exact)
    if culprit.kind is Kind.TIE:
        culprit.repeats = [(each,) for each in _later_ties(replay, node) if each.op_type == node.op_type]
        if explains(replay):
            culprit.add(Fact.BASELINE_RETURNS)
        outcome = "explains the outputs" if culprit.proved else "explains only a part"
        prober.journal.record("prove", f"the target's choice at {named([node])} {outcome}")
    return culprit


def tie_at(round_: Round, node: Node, seen: Tensors, exact: bool) -> Culprit:
    """Describe a choice already judged fair. `exact` says that `seen` has the target's own inputs to the node."""
    prober, choice = round_.prober, choice_of(node)
    alone = prober.probe([node], [*prober.graph.used_outputs(node), choice])
    prober.journal.record("reduce", f"{named([node])} alone", alone.answer())
    if (
        alone.answer() is Answer.BAD
        and (real := classify(prober, alone, prober.tolerance.relative)).kind is not Kind.TIE
    ):
        return real

    inputs = prober.reference.inputs_of(node, prober.values)
    its_inputs = prober.reference.inputs_of(node, layered(seen, prober.values)) if exact else None
    found = contested(node, inputs, its_inputs, prober.values[choice], seen[choice])
    baseline = round_.baseline
    reordered = found.effect is Effect.ORDER and all(
        only_reordered(baseline.expected[name], baseline.actual[name], prober.tolerance) for name in baseline.wrong()
    )
    noise = None if its_inputs is None else _noise(inputs, its_inputs)
    culprit = Culprit(prober, (node,), alone if alone.answer() is Answer.BAD else None, effect=found.effect)
    culprit.tie = Tie(found.moved, found.choices, found.gap, noise, reordered, found.contests)
    culprit.seen = LazyTensors({name: seen for name in (*node.reads, *node.writes) if name in seen})
    outputs = (name for name in node.writes if name in seen)
    culprit.differences = tuple(compare(name, prober.values[name], seen[name], prober.tolerance) for name in outputs)
    culprit.add(Fact.FAIR_ON_OWN_INPUTS if exact else Fact.FAIR_WITHIN_TOLERANCE)
    if not alone.failure:
        culprit.add(Fact.SAME_CHOICE_ALONE if alone.answer() is Answer.GOOD else Fact.BREAKS_TIES_OTHERWISE)
    elif not alone.failure.is_unavailable:
        culprit.add(Fact.NOT_TRIED_ALONE, failure=alone.failure)
    return culprit


def _later_ties(replay: Replay, first: Node) -> list[Node]:
    """The other steps that are ties in their own right, and do not just follow from the earlier choices."""
    prober, choices = replay.prober, replay.choices
    if len(replay.fair_steps) == 1:
        return []
    nodes = prober.graph.downstream(choices, replay.round.active)
    due = {name: value for name, value in prober.reference.rerun(nodes, choices, tolerant=True) if name in choices}
    return [
        node
        for node in replay.fair_steps
        if node > first
        and not np.array_equal(due.get(choice_of(node), prober.values[choice_of(node)]), choices[choice_of(node)])
    ]


def _noise(inputs: list[np.ndarray], seen: list[np.ndarray]) -> float:
    with np.errstate(invalid="ignore"):
        gaps = [np.abs(a.astype(np.float64) - b) for a, b in zip(inputs, seen, strict=True) if a.shape == b.shape]
    return max((float(np.nan_to_num(gap).max(initial=0)) for gap in gaps), default=0.0)
