"""Why an application's outputs differ from the converted model's: the fewest usual mistakes that give them."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product

import numpy as np

from bisect_tool.compare.choices import STEPPING
from bisect_tool.compare.difference import compare, differs, distance
from bisect_tool.compare.rows import only_reordered
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.images import Preprocessing, channel_axis
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.evidence.mistakes import PADDING, ImagePipeline, Mistake, output_orders
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Answer
from bisect_tool.text import counted
from bisect_tool.thresholds import MISTAKE_GAIN, MOST_MISTAKES, MOST_OF_IT, MOST_RIVALS

BATCH_BYTES = 128 * 2**20  # Of inputs and outputs. Each batch costs one conversion.

Made = tuple[tuple[Mistake, str], ...]
"""Mistakes, each with the input or output that it is made in."""


@dataclass(frozen=True)
class Observed:
    """What the user's application got from the converted model. An output may have any shape that holds its values."""

    outputs: Tensors
    preprocessing: Preprocessing | None
    """The right one, if the input was an image. Otherwise it is guessed from the input's range."""
    other_fits: Mapping[str, Tensors] = field(default_factory=dict)
    """The inputs that the image gives with each other value of `--fit`."""


@dataclass(frozen=True)
class _Trial:
    """How close some mistakes bring the converted model's outputs to the observed ones."""

    mistakes: Made
    distance: float
    agrees: bool


def check_application(prober: Prober, baseline: Probe, observed: Observed) -> Culprit | None:
    """None if the application gets from the converted model what we get."""
    actual, tolerance = baseline.actual, prober.tolerance
    seen = {
        name: value.reshape(actual[name].shape if value.size == actual[name].size else value.shape)
        for name, value in observed.outputs.items()
    }
    other = [name for name, value in seen.items() if differs(actual[name], value, tolerance)]
    selects = any(node.op_type in STEPPING for node in prober.graph.nodes)
    if all(selects and only_reordered(actual[name], seen[name], tolerance) for name in other):
        prober.journal.record("observed", "the application's outputs are the converted model's", Answer.GOOD)
        prober.journal.note(Evidence(Fact.APPLICATION_AGREES, reordered=bool(other)))
        return None
    differences = tuple(compare(name, actual[name], value, tolerance) for name, value in seen.items())
    wrong = next(each for each in differences if each.differs)
    culprit = Culprit(prober, differences=differences).add(Fact.APPLICATION_DIFFERS, difference=wrong)
    search = _MistakeSearch(prober, baseline, observed)
    trials = search.trials()
    least = min(each.distance for each in trials)
    near = [each for each in trials if each.agrees] or [
        each for each in trials if each.distance <= MISTAKE_GAIN * least + tolerance.relative / 10
    ]
    fewest = min(len(each.mistakes) for each in near)
    best, *rivals = sorted((each for each in near if len(each.mistakes) == fewest), key=lambda each: each.distance)
    explained = max(1 - best.distance / distance(seen, actual, seen, tolerance), 0)
    text = f"the best of {counted(len(trials), 'combination')} of mistakes explains {explained:.0%}"
    prober.journal.record("observed", text, Answer.BAD)
    if not best.mistakes or not (best.agrees or explained >= MOST_OF_IT):
        return culprit.add(Fact.NO_MISTAKE_FITS, count=len(trials))
    for made in best.mistakes:
        culprit.add(Fact.MISTAKE, mistakes=(made,), detail=search.instead_of(*made))
    culprit.add(Fact.MISTAKES_REPRODUCE_IT if best.agrees else Fact.MISTAKES_EXPLAIN_SHARE, value=explained)
    for rival in rivals[:MOST_RIVALS]:
        culprit.add(Fact.RIVAL_MISTAKE, mistakes=rival.mistakes)
    return culprit


class _MistakeSearch:
    """Runs the converted model on wrongly prepared inputs, and reads each result in every wrong order too."""

    def __init__(self, prober: Prober, baseline: Probe, observed: Observed) -> None:
        self._prober, self._baseline, self._seen = prober, baseline, observed.outputs
        self._pipelines = {
            name: ImagePipeline(
                value,
                observed.preprocessing,
                {fit: each[name] for fit, each in observed.other_fits.items() if each[name].shape == value.shape},
            )
            for name, value in baseline.feeds.items()
            if channel_axis(value.shape) and value.size
        }
        self._orders = {
            name: [each for each in output_orders(baseline.actual[name].shape) if each[1].size == value.size]
            for name, value in self._seen.items()
        }
        self._fed = {(name, _digest(each.made_with(()))) for name, each in self._pipelines.items()}

    def trials(self) -> list[_Trial]:
        """No mistake in the input, then one, then two, then three, for as long as none gives the observed outputs."""
        baseline = self._baseline
        trials = [self._judged((), baseline.actual)]
        size = sum(each.nbytes for side in (baseline.feeds, baseline.actual) for each in side.values())
        for count in range(1, MOST_MISTAKES + 1):
            if any(each.agrees for each in trials):
                break
            # There are hundreds of triples, so only those are tried that extend the closest trials so far.
            closest = sorted(trials, key=lambda each: each.distance)[:MOST_RIVALS] if count > 2 else []
            inputs = self._wrong_inputs(count, [{mistake for mistake, _ in each.mistakes} for each in closest])
            while batch := dict(islice(inputs, max(BATCH_BYTES // max(size, 1), 1))):
                self._prober.journal.doing(f"Trying {counted(count, 'usual mistake')} in preparing an image")
                outcomes = zip(batch, self._prober.run_many(baseline, list(batch.values())), strict=True)
                trials += [self._judged(made, outcome.values) for made, outcome in outcomes if not outcome.failure]
        return trials

    def instead_of(self, mistake: Mistake, tensor: str) -> str:
        return self._pipelines[tensor].instead_of(mistake) if tensor in self._pipelines else ""

    def _wrong_inputs(self, count: int, extending: list[set[Mistake]]) -> Iterator[tuple[Made, Tensors]]:
        """An input that fewer mistakes, or more usual ones, have led to is not made again."""
        for name, pipeline in self._pipelines.items():
            for choice in product(*([None, *step] for step in reversed(pipeline.steps))):
                mistakes = [each for each in reversed(choice) if each]
                extends = not extending or any(len(each.intersection(mistakes)) == count - 1 for each in extending)
                if len(mistakes) == count and extends:
                    value = pipeline.made_with(mistakes)
                    if (key := (name, _digest(value))) not in self._fed:
                        self._fed.add(key)
                        yield tuple((each, name) for each in mistakes), {**self._baseline.feeds, name: value}

    def _judged(self, made: Made, outputs: Tensors) -> _Trial:
        tolerance, readings = self._prober.tolerance, {}
        for name, seen in self._seen.items():
            if outputs[name].shape != self._baseline.actual[name].shape:
                return _Trial(made, math.inf, False)
            least, misreading, readings[name] = math.inf, None, seen
            for mistake, order in self._orders[name]:
                value, filled = outputs[name].copy(), order != PADDING
                value.flat[order[filled]] = seen.ravel()[filled]
                if MISTAKE_GAIN * (gap := distance([name], outputs, {name: value}, tolerance)) < least:
                    least, misreading, readings[name] = gap, mistake, value
            made += ((misreading, name),) if misreading else ()
        agrees = not any(differs(outputs[name], value, tolerance) for name, value in readings.items())
        return _Trial(made, distance(readings, outputs, readings, tolerance), agrees)


def _digest(value: np.ndarray) -> bytes:
    return hashlib.sha256(value.tobytes()).digest()
