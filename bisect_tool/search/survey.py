"""The target's inner tensors, got in one go, and whether looking at them changed the program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import distance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.result import Answer
from bisect_tool.search.rounds import Round
from bisect_tool.targets.contract import Outcome
from bisect_tool.text import counted

# Runtimes fold these into the node before, whose name then holds the value after them.
FUSED_ACTIVATIONS = frozenset({"Clip", "Relu"})
ENOUGH = 0.5  # Of the tensors. With fewer, bisection does better.


@dataclass(frozen=True)
class Survey:
    values: LazyTensors
    """The target's value of each tensor that it kept, outputs included."""
    how: str
    faithful: bool
    """Whether the outputs were still the baseline's."""


def full_surveys(round_: Round) -> Iterator[Survey]:
    """Each way to see every tensor, the least intrusive first."""
    if round_.prober.target.reads_inner and (survey := inner_survey(round_)):
        yield survey
    if survey := _take(round_, _computed(round_), "exposed as outputs"):
        yield survey


def inner_survey(round_: Round, enough: float = ENOUGH) -> Survey | None:
    survey = _take(round_, _computed(round_), "read from the converted model", inside=True, enough=enough)
    if survey is None:
        return None
    seen = survey.values
    kept = {name: source for name, source in seen.sources.items() if not _is_overwritten(round_, name, seen)}
    return replace(survey, values=LazyTensors(kept))


def _computed(round_: Round) -> list[str]:
    prober = round_.prober
    names = (name for node in sorted(round_.active) for name in prober.graph.used_outputs(node))
    return [
        name for name in names if name in prober.values and name not in prober.graph.static and prober.values[name].size
    ]


def tap_surveys(round_: Round) -> Iterator[Survey]:
    """Only the tensors around the nodes that select or step, which disturbs fusions far less."""
    prober = round_.prober
    outputs = [
        name for node in round_.steps for name in dict.fromkeys([choice_of(node), *prober.graph.used_outputs(node)])
    ]
    inputs = [name for node in round_.steps for name in node.reads if prober.graph.producer.get(name) in round_.active]
    inputs = [name for name in inputs if name not in prober.graph.static and name in prober.values]
    for tensors in ([*inputs, *outputs], outputs) if inputs else [outputs]:
        if tensors and (survey := _take(round_, list(dict.fromkeys(tensors)), "tapped where the model selects")):
            yield survey


def _take(
    round_: Round, tensors: Sequence[str], how: str, inside: bool = False, enough: float = ENOUGH
) -> Survey | None:
    prober, baseline = round_.prober, round_.baseline
    sources: dict[str, Tensors] = {}
    faithful = True
    for window in _windows(round_, [name for name in tensors if name not in baseline.expected]):
        prober.journal.doing(f"Survey: {counted(len(window), 'tensor')} to be {how}")
        outcome = (prober.look_inside if inside else prober.watch)(baseline, window) if window else baseline.outcome
        if outcome.failure:
            prober.journal.record("survey", f"with its tensors {how}, {outcome.failure}", Answer.UNTESTABLE)
            return None
        faithful = faithful and round_.reproduces(outcome.values)
        sources |= {name: _better_reading(round_, name, outcome) for name in outcome.values}
    if len(sources) < enough * len(tensors):
        prober.journal.record("survey", f"too few tensors can be {how}", Answer.UNTESTABLE)
        return None
    seen = f"{sum(name in sources for name in tensors):,} of {counted(len(tensors), 'tensor')} {how}"
    prober.journal.record("survey", f"{seen}; {'same outputs' if faithful else 'looking changed the outputs'}")
    return Survey(LazyTensors(sources), seen, faithful)


def _is_overwritten(round_: Round, name: str, seen: Tensors) -> bool:
    readers = round_.prober.graph.consumers.get(name, ())
    if name in round_.baseline.expected or len(readers) != 1 or readers[0].op_type not in FUSED_ACTIVATIONS:
        return False
    after = readers[0].writes[0]
    return after not in seen or np.array_equal(seen[name], seen[after])


def _windows(round_: Round, tensors: list[str]) -> Iterator[list[str]]:
    """The target holds all exposed tensors at once, so each run exposes no more than memory allows."""
    reference = round_.prober.reference
    budget = reference.memory // 4
    window: list[str] = []
    room = budget
    for name in tensors:
        size = reference.values[name].nbytes
        if window and size > room:
            yield window
            window, room = [], budget
        window.append(name)
        room -= size
    yield window


def _better_reading(round_: Round, name: str, outcome: Outcome) -> Tensors:
    """Taking the better of two layouts could hide a transposition, but a survey only names suspects."""
    if name not in outcome.alternatives:
        return outcome.values
    prober = round_.prober
    readings = (outcome.values, outcome.alternatives)
    return min(readings, key=lambda reading: distance([name], prober.values, reading, prober.tolerance.inside()))
