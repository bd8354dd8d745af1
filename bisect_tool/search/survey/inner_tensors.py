"""The target's inner tensors, got in one go, and whether looking at them changed the program."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bisect_tool.compare.choices import choice_of
from bisect_tool.compare.difference import distance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability, Outcome
from bisect_tool.text import counted
from bisect_tool.thresholds import ENOUGH_SURVEYED


@dataclass(frozen=True)
class Survey:
    """One look at the target's inner tensors."""

    values: LazyTensors
    """The target's value of each tensor that it kept, outputs included."""
    how: str
    faithful: bool
    """Whether the outputs were still the baseline's."""


def best_survey(round_: Round) -> Survey | None:
    """Of every tensor: read from the converted model if that leaves the outputs alone, or else exposed as outputs."""
    prober, tensors, inside = round_.prober, _computed(round_), None
    # Bisection is no way out for these, so any number of tensors will do.
    only_way = not prober.can(Capability.CONVERTS) or prober.target.precision == "int8"
    if prober.can(Capability.READS_INNER):
        inside = _take(round_, tensors, "read from the converted model", True, 0 if only_way else ENOUGH_SURVEYED)
    if (inside and (inside.faithful or only_way)) or not prober.can(Capability.SLICES):
        return inside
    return _take(round_, tensors, "exposed as outputs") or inside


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
        if tensors and (survey := _take(round_, list(dict.fromkeys(tensors)), "read where the model selects")):
            yield survey


def _take(
    round_: Round, tensors: Sequence[str], how: str, inside: bool = False, enough: float = ENOUGH_SURVEYED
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
    prober.journal.record("survey", f"{seen}; {'same outputs' if faithful else 'that changed the outputs'}")
    return Survey(LazyTensors(sources), seen, faithful)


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
