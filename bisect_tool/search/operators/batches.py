"""Many small models side by side in one conversion, to find the few edges that deserve a closer look."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
import onnx.compose

from bisect_tool.graph.slicing import Slice, Tensors
from bisect_tool.search.operators.alone import Alone
from bisect_tool.search.operators.edges import Edge, Family
from bisect_tool.search.operators.errors import Compared, compared
from bisect_tool.search.probes.halving import in_halves
from bisect_tool.search.probes.probe import Probe, is_refused
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.side_by_side import each_in_turn, in_turn
from bisect_tool.targets.contract import Outcome
from bisect_tool.text import listed, printable
from bisect_tool.thresholds import MOST_TOGETHER, MOST_TOGETHER_ELEMENTS


@dataclass(eq=False)
class Trial:
    """A small model with its edges, and what is known of the target at each."""

    alone: Alone
    edges: list[Edge]
    errors: dict[Edge, float] = field(default_factory=dict)
    """Beside other models, where a large one is only a suspicion."""
    probes: dict[Edge, Probe] = field(default_factory=dict)
    """Of the model by itself, freshly loaded."""
    model: onnx.ModelProto | None = None
    """What the target gets in place of `alone`'s."""
    loses_inf: bool = False
    """At some edge the target gave NaN or its largest float for an Inf, which `errors` do not count."""

    def record(self, edge: Edge, actual: Tensors, limit: float) -> Compared:
        seen = compared(self.alone, edge, actual, limit)
        self.errors[edge], self.loses_inf = seen.error, self.loses_inf or seen.loses_inf
        return seen

    @property
    def part(self) -> Slice:
        return Slice(self.model or self.alone.part.model, self.alone.part.feeds)

    @property
    def elements(self) -> int:
        return sum(value.size for value in (*self.edges[0].feeds.values(), *self.edges[0].expected.values()))


def screen(
    prober: Prober, trials: Sequence[Trial], most_conversions: float = math.inf, give_up: float = math.inf
) -> None:
    """Fill in the trials' `errors`, as far as the conversions go. An ordinary error over `give_up` ends a batch."""
    batches = _batches(trials)
    batches = batches[: int(min(most_conversions, len(batches)))]

    def screened(trials: list[Trial]) -> Probe:
        batch = _Batch(prober, trials)
        if not (first := batch.probe({})).failure:
            batch.run_edges(first, give_up)
        return first

    attempt = partial(each_in_turn, prober, screened)
    for batch, first in in_halves(batches, attempt, is_refused, most_conversions - len(batches) - 1, _suspects_in):
        if first.failure and len(batch) == 1:
            batch[0].errors[batch[0].edges[0]], batch[0].probes[batch[0].edges[0]] = math.inf, first


def _suspects_in(trials: list[Trial], probe: Probe) -> list[Trial]:
    outputs = probe.failure.suspects if probe.failure else ()
    return [trial for place, trial in enumerate(trials) if any(name.startswith(_prefix(place)) for name in outputs)]


def _prefix(place: int) -> str:
    return f"n{place}_"


def _batches(trials: Sequence[Trial]) -> list[list[Trial]]:
    """Floats of up to four axes apart from the rest, which targets refuse far more often. Large tensors apart too."""
    batches: list[list[Trial]] = []
    open_batches: dict[object, list[Trial]] = {}
    for trial in trials:
        tensors = (*trial.edges[0].feeds.values(), *trial.edges[0].expected.values())
        is_large = trial.elements * MOST_TOGETHER > MOST_TOGETHER_ELEMENTS
        kind = (
            trial
            if trial.alone.has_body
            else (all(each.dtype == np.float32 and each.ndim <= 4 for each in tensors), is_large)
        )
        batch = open_batches.get(kind, [])
        if not 0 < len(batch) < MOST_TOGETHER or sum(each.elements for each in batch) > 4 * MOST_TOGETHER_ELEMENTS:
            batch = open_batches[kind] = []
            batches.append(batch)
        batch.append(trial)
    return batches


class _Batch:
    def __init__(self, prober: Prober, trials: list[Trial]) -> None:
        self.prober, self.trials = prober, trials
        self.prefix = {trial: _prefix(place) * (len(trials) > 1) for place, trial in enumerate(trials)}
        first = trials[0].part.model
        model = onnx.ModelProto(ir_version=first.ir_version, opset_import=first.opset_import)
        for trial in trials if len(trials) > 1 else ():
            graph = onnx.compose.add_prefix_graph(trial.part.model.graph, self.prefix[trial])
            for dim in (dim for value in (*graph.input, *graph.output) for dim in value.type.tensor_type.shape.dim):
                if dim.dim_param:
                    dim.dim_param = self.prefix[trial] + dim.dim_param
            model.graph.MergeFrom(graph)
        self.part = Slice(model if len(trials) > 1 else first, self._joined({}, "feeds"))

    def _joined(self, edges: Mapping[Trial, Edge], side: str) -> dict[str, np.ndarray]:
        """Those that are at no edge get their ordinary feeds."""
        sides = {trial: getattr(edges.get(trial, trial.edges[0]), side) for trial in self.trials}
        return {self.prefix[trial] + name: value for trial in sides for name, value in sides[trial].items()}

    def probe(self, edges: Mapping[Trial, Edge]) -> Probe:
        names = listed(dict.fromkeys(printable(trial.alone.node.op_type, 40) for trial in self.trials), 4)
        self.prober.journal.doing(f"Trying {names} alone")
        return self.prober.probe_of(self.part, self._joined(edges, "feeds"), self._joined(edges, "expected"))

    def run_edges(self, first: Probe, give_up: float) -> None:
        self._record({trial: trial.edges[0] for trial in self.trials}, first.outcome)
        if len(self.trials) == 1:
            self.trials[0].probes[self.trials[0].edges[0]] = first
        if all(trial.errors[trial.edges[0]] > give_up for trial in self.trials):
            return
        rounds = self._rounds(*(each for each in Family if each is not Family.ORDINARY and not each.resizes))
        samples = [self._joined(edges, "feeds") for edges in rounds]
        for edges, outcome in zip(
            rounds, self.prober.run_many(first, samples, caches_many=True) if rounds else (), strict=True
        ):
            if outcome.failure:
                self._run_apart(edges)
            else:
                self._record(edges, outcome)
        for family in (each for each in Family if each.resizes):
            for edges in self._rounds(family):
                self._run_apart(edges)

    def _rounds(self, *families: Family) -> list[dict[Trial, Edge]]:
        rounds: list[dict[Trial, Edge]] = []
        for trial in self.trials:
            for number, edge in enumerate(each for each in trial.edges if each.family in families):
                rounds += [{}] * (number == len(rounds))
                rounds[number][trial] = edge
        return rounds

    def _run_apart(self, edges: dict[Trial, Edge]) -> None:
        """A run that fails is tried again with half of the models at their edges, which takes no new conversion."""

        def attempt(groups: list[list[Trial]]) -> Iterator[Probe]:
            return in_turn(self.prober, (self.probe({trial: edges[trial] for trial in group}) for group in groups))

        for group, probe in in_halves([list(edges)], attempt, is_refused):
            self._record({trial: edges[trial] for trial in group}, probe.outcome)

    def _record(self, edges: Mapping[Trial, Edge], outcome: Outcome) -> None:
        for trial, edge in edges.items():
            names = {name: self.prefix[trial] + name for name in edge.expected}
            actual: Tensors = {name: outcome.values[full] for name, full in names.items() if full in outcome.values}
            trial.record(edge, actual, self.prober.gross)
