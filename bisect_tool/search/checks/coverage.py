"""Legal inputs that differ in kind from the user's samples, sought in the reference alone."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

import numpy as np

from bisect_tool.compare.judge import Judge
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.limits import FINITE, Limits, Range, sample_ranges
from bisect_tool.inputs.roles import ANY_DATA
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.sizes import FreeDim, Resizer, Sizes, larger, packed, shapes_of, smaller, uneven
from bisect_tool.inputs.values import Values
from bisect_tool.reference.runtime import Reference, ReferenceFailure
from bisect_tool.search.checks.goals import SQUASHING, Goal, Watcher
from bisect_tool.search.reduce.classify import nudged
from bisect_tool.text import counted, listed, quoted
from bisect_tool.thresholds import (
    CONDITION_NUDGE,
    FILLED_CACHE,
    IMAGE_STRIDE,
    LANES,
    MOST_SAMPLES_SURVEYED,
    MOST_SPARE_INPUTS,
    MOST_SPARES_FOR_WHERE,
)


@dataclass(frozen=True)
class SoughtInput(Sample):
    """An input of our own making. Its name is a short title, with nothing of the user's in it."""

    is_within: bool = True
    """Whether its values lie within the samples' own range, or it is the sample at another size."""
    is_resized: bool = False
    expected: Tensors = field(default_factory=dict, compare=False, repr=False)
    graph: Graph | None = field(default=None, compare=False, repr=False)
    """The model that it was sought on, whose outputs are `expected`."""


@dataclass(frozen=True)
class Blank:
    """An output that was empty, or saturated and the same, on every input, so that its comparison says nothing."""

    output: str
    is_saturated: bool
    nodes: tuple[str, ...]
    """The labels of those that make it so."""


@dataclass(frozen=True)
class Sought:
    """The inputs, and in a few words for people what they cover and what they leave out."""

    inputs: tuple[SoughtInput, ...] = ()
    covered: tuple[str, ...] = ()
    uncovered: tuple[str, ...] = ()
    blank: tuple[Blank, ...] = ()


def seek_inputs(
    reference: Reference,
    samples: Sequence[Sample],
    limits: Limits,
    *,
    only_within: bool = False,
    values: bool = True,
    sizes: bool = True,
) -> Sought:
    """Always the same for one model and samples. `reference` is on the first of them. Each input keeps the `limits`."""
    seeker = _Seeker(reference, samples, limits, only_within)
    if sizes:
        seeker.seek_sizes()
    if values:
        seeker.seek_values()
    return seeker.result()


class _Seeker:
    def __init__(self, reference: Reference, samples: Sequence[Sample], limits: Limits, only_within: bool) -> None:
        self._graph, self._sample, self._limits = reference.graph, reference.feeds, limits
        self._only_within = only_within
        self._watcher, self._resizer = Watcher(reference), Resizer(reference.graph, reference.feeds)
        self._first = self._watcher.run(self._sample)
        self._unmet = dict.fromkeys(self._watcher.goals)
        self._meet(self._first)
        others = [each.load() for each in samples[1 :: len(samples) // MOST_SAMPLES_SURVEYED + 1]]
        self._seen = sample_ranges([self._sample, *others])
        for feeds in others:
            if self._unmet and (run := self._run(feeds)):
                self._meet(run)
        self._found: list[SoughtInput] = []
        self._tried = [self._sample]
        self._left_out: list[str] = []
        self._unsteady: list[str] = []

    def seek_sizes(self) -> None:
        resizer = self._resizer
        if lengths := self._movable("a larger size", resizer.lengths):
            if any(dim.size >= IMAGE_STRIDE for dim in lengths) or len(lengths) > 1:  # Else the larger one was uneven.
                self._first_of("an uneven size", uneven(lengths))
            self._first_of("a smaller size", smaller(lengths, resizer.roles))
            for lanes in LANES if len(lengths) == 1 else ():  # A picture's sides are not packed.
                self._first_of("lengths that 4, 8 and 16 divide", [{dim: packed(dim.size, lanes) for dim in lengths}])
        if batches := self._movable("a larger batch", resizer.batches):
            self._first_of("a batch of one", [dict.fromkeys(batches, 1)])
        if caches := resizer.caches:
            longer = {dim: dim.size + FILLED_CACHE for dim in caches}
            if not self._first_of("a longer cache", [longer]):
                self._refused(caches)
            tokens = [dim for dim in lengths if any(self._sample[name].dtype.kind != "f" for name, _ in dim.axes)]
            self._first_of("one token after a cache", [longer | dict.fromkeys(tokens, 1)])
            self._first_of("an empty cache", [dict.fromkeys(caches, 0)])
        for dim in () if self._only_within else (*lengths, *batches):
            self._try("an empty input", resizer.at({dim: 0}), is_resized=True, is_within=False)

    def _movable(self, title: str, dims: Sequence[FreeDim]) -> list[FreeDim]:
        """Those that the reference takes larger: all together, or else those of one size, or else each alone."""
        if not dims or self._first_of(title, larger(dims)):
            return list(dims)
        if len(dims) == 1:
            if self._first_of("a smaller size", smaller(dims, self._resizer.roles)):
                return list(dims)
            self._refused(dims)
            return []
        alike = [list(group) for _, group in groupby(sorted(dims, key=lambda dim: dim.size), lambda dim: dim.size)]
        groups = alike if len(alike) > 1 else [[dim] for dim in dims]
        return [dim for group in groups for dim in self._movable(title, group)]

    def _refused(self, dims: Sequence[FreeDim]) -> None:
        names = listed(dim.name for dim in dims)
        self._left_out.append(f"Other sizes of {names}: onnxruntime refuses them. The export may have fixed one.")

    def _first_of(self, title: str, options: Iterable[Sizes]) -> bool:
        return any(self._try(title, self._resizer.at(sizes), is_resized=True, is_within=True) for sizes in options)

    def seek_values(self) -> None:
        values = Values(self._sample, self._resizer.roles, self._seen, self._limits, np.random.default_rng(0))
        for title, feeds in values.kinds():
            self._try(title, feeds, is_resized=False, is_within=self._is_within(feeds))
        spares = (each for each in values.spares() if self._is_new(each[1], self._is_within(each[1])))
        for tries, (title, feeds) in enumerate(islice(spares, MOST_SPARE_INPUTS) if self._unmet else ()):
            if all(goal.op_type == "Where" and tries >= MOST_SPARES_FOR_WHERE for goal in self._unmet):
                break
            self._try(title, feeds, is_resized=False, is_within=self._is_within(feeds), is_spare=True)

    def _is_within(self, feeds: Tensors) -> bool:
        return all(Range.of(value) <= replace(self._seen[name], fractions=True) for name, value in feeds.items())

    def _is_new(self, feeds: Tensors, is_within: bool) -> bool:
        """And one that was asked for."""
        changed = {name: value for name, value in feeds.items() if value is not self._sample[name]}
        is_allowed = all(self._limits.get(name, FINITE).holds(value) for name, value in changed.items())
        is_wanted = is_allowed and (is_within or not self._only_within)
        return is_wanted and not any(_are_equal(feeds, each) for each in self._tried)

    def _try(self, title: str, feeds: Tensors, is_resized: bool, is_within: bool, is_spare: bool = False) -> bool:
        """Keep the input if it is legal and well conditioned. A spare one must also meet a goal."""
        if not self._is_new(feeds, is_within):
            return False
        self._tried.append(feeds)
        run = self._run(feeds)
        if run is None or not self._watcher.is_legal(run, self._first):
            return False
        if is_spare and self._unmet.keys().isdisjoint(self._watcher.met(run, self._first)):
            return False
        outputs = {name: run[name] for name in self._graph.outputs if name in run}
        if all(each.dtype.kind == "f" and each.size and np.isnan(each).all() for each in outputs.values()):
            return False
        if not self._is_steady(feeds, run):
            self._unsteady.append(title)
            return is_resized
        self._meet(run)
        self._found.append(SoughtInput(title, lambda: dict(feeds), is_within, is_resized, outputs, self._graph))
        return True

    def _is_steady(self, feeds: Tensors, run: Tensors) -> bool:
        """Whether rounding leaves the reference's own outputs within the limit. A tie that flips is no such thing."""
        roles = self._resizer.roles
        data = {name: value for name, value in feeds.items() if roles[name] in ANY_DATA and value.dtype.kind == "f"}
        if not data or self._graph.has_random_nodes:
            return True
        again = self._run({**feeds, **nudged(data, CONDITION_NUDGE)})
        judge = Judge(Tolerance.of("fp32"), skips_nan=True)
        return again is not None and judge.worst(self._watcher.before_ties(run, again), again).agrees

    def _run(self, feeds: Tensors) -> Tensors | None:
        try:
            return self._watcher.run(feeds)
        except ReferenceFailure:
            return None

    def _meet(self, run: Tensors) -> None:
        for goal in self._watcher.met(run, self._first):
            self._unmet.pop(goal, None)

    def result(self) -> Sought:
        blank = tuple(
            Blank(name, nodes[0].op_type in SQUASHING, tuple(node.label for node in nodes))
            for name, nodes in self._watcher.blanking.items()
            if Goal("live", name) in self._unmet
        )
        titles = dict.fromkeys(each.name for each in self._found)
        return Sought(tuple(self._found), (*titles, *self._covered()), (*self._uncovered(blank),), blank)

    def _covered(self) -> Iterator[str]:
        open_nodes = {goal.name for goal in self._unmet}
        done = [goal for goal in self._watcher.goals if goal.name not in open_nodes]
        for op_type, words in (("If", "both branches"), ("Where", "both sides")):
            if count := len({goal.name for goal in done if goal.op_type == op_type}):
                yield f"{words} of {counted(count, f'{op_type} node')}"
        if any(goal.what == "many" for goal in done):
            yield "no detections and many"

    def _uncovered(self, blank: Sequence[Blank]) -> Iterator[str]:
        def names(*sorts: str) -> str:
            unmet = (goal.name for goal in self._unmet if goal.op_type in sorts or goal.what in sorts)
            return listed(map(quoted, dict.fromkeys(unmet)), 3)

        yield from dict.fromkeys(self._left_out)
        for sort, words in (("If", "The other branch of"), ("Where", "The other side of")):
            yield from [f"{words} {names(sort)}, which no input took."] if names(sort) else []
        ifs = [
            sum(node.op_type == "If" for node in nodes) for nodes in (all_nodes(self._graph.model), self._graph.nodes)
        ]
        if ifs[0] > ifs[1]:
            yield f"Whether both branches were taken at {counted(ifs[0] - ifs[1], 'If node')} inside bodies."
        for count in ("none", "many"):
            yield from [f"An input on which {names(count)} selects {count}."] if names(count) else []
        if blank:
            outputs = listed((quoted(each.output) for each in blank), 3)
            yield f"The values of {outputs}: every input left them empty or saturated."
        if self._unsteady:
            yield f"With {listed(dict.fromkeys(self._unsteady))}: rounding alone moves the reference past the limit."


def _are_equal(first: Tensors, second: Tensors) -> bool:
    if shapes_of(first) != shapes_of(second):
        return False
    return all(x is second[name] or np.array_equal(x, second[name], x.dtype.kind == "f") for name, x in first.items())
