"""Which samples an int8 model may be calibrated and tuned on, and which are kept back to check it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.targets.keys import hash_of
from bisect_tool.thresholds import HELD_OUT_SHARE, MOST_INT8_SAMPLES, MOST_LABELLED_SAMPLES


@dataclass(frozen=True)
class Split:
    """Positions among the samples. No two have the same values."""

    tuning: tuple[int, ...]
    """It starts with the first sample."""
    held_out: tuple[int, ...]
    _held_out_digests: frozenset[str]

    @classmethod
    def of(cls, samples: Sequence[Sample], is_for_accuracy: bool = False) -> "Split":
        """At random, and always the same, since the files of a folder can alternate in kind."""
        firsts: dict[str, int] = {}
        most = MOST_LABELLED_SAMPLES if is_for_accuracy else MOST_INT8_SAMPLES
        for position in [0, *(1 + np.random.default_rng(0).permutation(len(samples) - 1)).tolist()]:
            if len(firsts) < most:
                firsts.setdefault(_digest(samples[position].load()), position)
        cut, positions = len(firsts) - int(len(firsts) * HELD_OUT_SHARE), list(firsts.values())
        cut = min(cut, MOST_LABELLED_SAMPLES // 2)
        return cls(tuple(sorted(positions[:cut])), tuple(sorted(positions[cut:])), frozenset(list(firsts)[cut:]))

    def __len__(self) -> int:
        return len(self.tuning) + len(self.held_out)

    def holds_out(self, feeds: Tensors) -> bool:
        return _digest(feeds) in self._held_out_digests


def _digest(feeds: Tensors) -> str:
    return hash_of(*(part for name in sorted(feeds) for part in (feeds[name].shape, feeds[name])))
