"""The size and the latency of the shipped files, and of the same model in float32 on the same runtime."""

from contextlib import suppress
from dataclasses import replace

from bisect_tool.convert.result import Conversion, Cost
from bisect_tool.errors import SetupError
from bisect_tool.graph.metadata import without_metadata
from bisect_tool.repair.variant import Variant
from bisect_tool.search.probes.prober import Prober
from bisect_tool.targets.contract import Failure, Job, spec_of
from bisect_tool.targets.converter import Converter
from bisect_tool.thresholds import TIMED_RUNS


def with_costs(result: Conversion, variant: Variant) -> Conversion:
    variant.task.run.journal.doing("Timing the model, before and after")
    return replace(result, before=_cost(variant.exact_prober), after=_cost(variant.prober))


def _cost(prober: Prober) -> Cost | None:
    """None if the target fails or the time is up. The folder has passed by then, and ships without the figure."""
    target, reference = prober.target, prober.reference
    assert isinstance(target, Converter)
    outputs = [spec_of(*each) for each in reference.outputs.items()]
    job = prober.bounded(Job(without_metadata(prober.graph.model), reference.feeds, outputs))
    if job.timeout > 0:
        with suppress(SetupError):
            folder, shipping, conversions = target.shipping(job)
            prober.journal.count(conversions, len(job.model.graph.node))
            size = sum(file.stat().st_size for name in shipping.files if (file := folder / name).exists())
            if not isinstance(latency := target.time(job, TIMED_RUNS), Failure):
                return Cost(size, min(latency.runs))
    return None
