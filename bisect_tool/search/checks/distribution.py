"""Whether the target's random nodes draw from the right distribution. Their values cannot be compared one by one."""

from collections.abc import Sequence

import numpy as np

from bisect_tool.graph.model import Node
from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Answer
from bisect_tool.thresholds import MOST_VARIANTS, OTHER_DISTRIBUTION, SAME_MOMENTS


def wrong_distribution(prober: Prober, nodes: Sequence[Node]) -> Culprit | None:
    for node in nodes[:MOST_VARIANTS]:
        probe, [name] = prober.alone([node]), node.writes
        if probe.failure:  # With no input, or on its own, many converters leave nothing to run.
            continue
        expected, actual = probe.expected[name], probe.actual[name]
        gap = _widest_gap(expected, actual) if expected.shape == actual.shape else np.inf
        wrong = gap > OTHER_DISTRIBUTION * (2 / max(expected.size, 1)) ** 0.5
        prober.journal.record("reduce", f"the distribution of {named([node])}", Answer.of(not wrong))
        if wrong and np.isfinite(gap) and _has_same_moments(expected, actual):
            prober.journal.note(Evidence(Fact.OTHER_SHAPE_OF_DISTRIBUTION, (node,), value=gap))
        elif wrong:
            culprit = Culprit(prober, (node,), differences=probe.differences(), seen=probe.actual)
            return culprit.add(Fact.OTHER_DISTRIBUTION, detail=_moments(actual), name=_moments(expected))
    return None


def _widest_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Between their cumulative distributions: the statistic of Kolmogorov and Smirnov."""
    sides = [np.sort(each, axis=None) for each in (first, second)]
    below = [np.searchsorted(side, np.concatenate(sides), "right") for side in sides]
    return float(np.abs(below[0] - below[1]).max(initial=0) / max(first.size, 1))


def _has_same_moments(expected: np.ndarray, actual: np.ndarray) -> bool:
    first, second = expected.astype(np.float64), actual.astype(np.float64)
    return bool(max(abs(first.mean() - second.mean()), abs(first.std() - second.std())) < SAME_MOMENTS * first.std())


def _moments(values: np.ndarray) -> str:
    return f"{values.astype(np.float64).mean():.2g} ± {values.astype(np.float64).std():.2g}"
