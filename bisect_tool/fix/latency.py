"""What a model costs on the target, in time."""

from collections.abc import Sequence
from statistics import median

from bisect_tool.fix.result import Timing
from bisect_tool.targets.contract import Job, Latency, Target

ROUNDS = 3  # The fewest that show how much the timing itself varies.
RUNS = 6  # One to warm up, and five for a median.


def time_jobs(target: Target, jobs: Sequence[Job]) -> list[Timing | None]:
    """Seconds for one run of each model, once it is loaded and warm. None for one that does not run."""
    rounds = [[target.time(job, RUNS) for job in jobs] for _ in range(ROUNDS)]  # In turns: a busy moment hits all.
    medians = (
        [median(each.runs[1:]) for each in timed if isinstance(each, Latency)] for timed in zip(*rounds, strict=True)
    )
    return [Timing(min(times), max(times) - min(times)) if times else None for times in medians]
