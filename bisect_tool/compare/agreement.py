"""What decides whether an output agrees with the reference's."""

from dataclasses import dataclass

import numpy as np

from bisect_tool.compare.difference import differs
from bisect_tool.compare.metrics import Criterion
from bisect_tool.compare.tolerance import Tolerance


@dataclass(frozen=True)
class Agreement:
    """The default metric at a tolerance, unless the user chose another criterion."""

    tolerance: Tolerance
    criterion: Criterion | None = None

    def differs(self, expected: np.ndarray, actual: np.ndarray) -> bool:
        if self.criterion:
            return not self.criterion.accepts(expected, actual)
        return differs(expected, actual, self.tolerance)
