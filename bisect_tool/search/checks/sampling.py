"""Many samples through the reference and the target, to count those that diverge and to rank them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bisect_tool.compare.difference import distance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.sizes import shapes_of, size_text
from bisect_tool.inputs.specs import input_specs
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.search.checks.check import Check
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.result import Answer, Samples
from bisect_tool.text import counted, quoted

MOST_BATCH_BYTES = 64 * 2**20
MOST_BATCH_SAMPLES = 64
MOST_LISTED = 100


class SampleRefused(ReferenceFailure):
    """The reference cannot run one of the samples."""

    def __init__(self, failure: ReferenceFailure, feeds: Tensors) -> None:
        super().__init__(*failure.args)
        self.feeds = feeds


def rank_samples(
    first: Check, samples: Sequence[Sample], record: Callable[[Check], None]
) -> tuple[list[int], Samples, list[str]]:
    """The samples' numbers with the likeliest to show a fault first, their counts, and the sizes that they have.

    The largest error can be a harmless tie. So samples in which only the order changed come last, and each way to
    differ has its worst sample ahead of any way's second worst.
    """
    prober, specs = first.prober, input_specs(first.prober.graph)
    rows, sizes = [], dict[str, None]()
    for number, probe in enumerate(probes_of(first, samples)):
        check = replace(first, baseline=probe)
        record(check)
        gap = 0.0 if probe.failure else distance(probe.expected, probe.expected, probe.actual, prober.tolerance)
        severity = 3 if probe.failure else 0 if check.agrees else 1 if check.is_only_reordered else 2
        rows.append((-severity, -gap, number, tuple(check.differing)))
        sizes[size_text(probe.feeds, specs)] = None
    seen, ranked = Counter[object](), []
    for severity, gap, number, way in sorted(rows):
        seen[way] += 1
        ranked.append((severity, seen[way] if severity else 0, gap, number))
    order = [number for *_, number in sorted(ranked)]
    diverging = [samples[number].name for number in order[: sum(row[0] < 0 for row in rows)]]
    worst = samples[order[0]].name
    text = f"{len(diverging):,} of {counted(len(rows), 'sample')} off; the worst is {quoted(worst)}"
    prober.journal.record("samples", text, Answer.of(not diverging))
    return order, Samples(len(samples), len(rows), len(diverging), worst, tuple(diverging[:MOST_LISTED])), list(sizes)


def probes_of(first: Check, samples: Sequence[Sample]) -> Iterator[Probe]:
    """One for each sample, of which `first` is on the first."""
    prober, done = first.prober, 1
    reference = prober.reference.session()

    def probe_of(feeds: Tensors) -> Probe:
        try:
            return replace(first.baseline, feeds=feeds, expected=reference(feeds))
        except ReferenceFailure as failure:
            raise SampleRefused(failure, feeds) from None

    yield first.baseline
    for batch in _batches(samples[1:]):
        prober.journal.doing(f"Running samples: {done:,} of {len(samples):,}")
        like = probe_of(batch[0])
        for feeds, outcome in zip(batch, prober.on_sample(batch[0]).run_many(like, batch), strict=True):
            yield replace(like if feeds is batch[0] else probe_of(feeds), result=outcome)
        done += len(batch)


def _batches(samples: Sequence[Sample]) -> Iterator[list[Tensors]]:
    batch: list[Tensors] = []
    for feeds in (sample.load() for sample in samples):
        size = sum(value.nbytes for value in feeds.values())
        full = len(batch) >= MOST_BATCH_SAMPLES or size * len(batch) > MOST_BATCH_BYTES
        if batch and (full or shapes_of(feeds) != shapes_of(batch[0])):
            yield batch
            batch = []
        batch.append(feeds)
    yield batch
