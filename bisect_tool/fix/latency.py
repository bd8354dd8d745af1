"""What a model costs on the target, in time."""

import time
from collections.abc import Sequence
from dataclasses import replace

from bisect_tool.fix.result import Timing
from bisect_tool.targets.contract import Job, Target

ROUNDS = 3
ROUND_SECONDS = 0.4
MOST_REPEATS = 100


def time_jobs(target: Target, jobs: Sequence[Job]) -> list[Timing | None]:
    """Seconds to load each converted model and run it once. `target` must not answer from a cache.

    Repeats within one request are timed against a request without them, which takes our own overhead out.
    """

    def seconds(job: Job, repeats: int) -> float:
        began = time.perf_counter()
        target.run(replace(job, warmups=repeats))
        return time.perf_counter() - began

    runnable = [number for number, job in enumerate(jobs) if not target.run(job).failure]
    repeats = {number: min(MOST_REPEATS, 1 + int(ROUND_SECONDS / seconds(jobs[number], 0))) for number in runnable}
    rounds: dict[int, list[tuple[float, float]]] = {number: [] for number in runnable}
    for _ in range(ROUNDS):  # In turns, so that a busy moment hits both.
        for number in runnable:
            rounds[number].append((seconds(jobs[number], 0), seconds(jobs[number], repeats[number])))
    return [_timing(rounds[number], repeats[number]) if number in rounds else None for number in range(len(jobs))]


def _timing(rounds: list[tuple[float, float]], repeats: int) -> Timing:
    overhead = min(once for once, _ in rounds)
    times = [max(repeated - overhead, 0) / repeats for _, repeated in rounds]
    return Timing(min(times), max(times) - min(times))
