"""What a model costs on the target, in time."""

from statistics import median

from bisect_tool.fix.result import Timing
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.contract import Job, Latency, spec_of

ROUNDS = 3  # The fewest that show how much the timing itself varies.
RUNS = 6  # One to warm up, and five for a median.


def time_models(old: Prober, new: Prober) -> tuple[Timing | None, Timing | None]:
    """Seconds for one run of each model, once it is loaded and warm. None for one that does not run."""
    times: dict[Prober, list[float]] = {old: [], new: []}
    for prober in [old, new] * ROUNDS:  # In turns: a busy moment hits both.
        outputs = [spec_of(name, value) for name, value in prober.reference.outputs.items()]
        job = prober.bounded(Job(prober.graph.model, prober.reference.feeds, outputs))
        if job.timeout > 0 and isinstance(timed := prober.target.time(job, RUNS), Latency):
            times[prober].append(median(timed.runs[1:]))
    before, after = (Timing(min(each), max(each) - min(each)) if each else None for each in times.values())
    return before, after
