"""Many samples through the reference and the target, to count those that diverge and to find the worst."""

from collections.abc import Iterator, Sequence

from bisect_tool.compare.difference import distance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.reference.runtime import load_reference
from bisect_tool.search.diagnosis import Diagnosis
from bisect_tool.search.prober import Probe
from bisect_tool.search.result import Answer, Samples
from bisect_tool.targets.contract import Outcome
from bisect_tool.text import counted, quoted

MOST_BATCH_BYTES = 64 * 2**20
MOST_BATCH_SAMPLES = 64
MOST_LISTED = 100


def worst_of(samples: Sequence[Sample], judge: Diagnosis) -> tuple[Sample, Samples]:
    prober = judge.prober
    ranks: list[tuple[bool, bool, float]] = []
    for probe in _probes(samples, judge):
        gap = 0.0 if probe.failure else distance(probe.expected, probe.expected, probe.actual, prober.tolerance)
        ranks.append((not judge.agrees(probe), probe.failure is not None, gap))
        if probe.failure and (probe.failure.stage == "convert" or len(ranks) == 1):
            break  # It would fail again and again.
    order = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=True)
    diverging = [samples[each].name for each in order if ranks[each][0]]
    worst = samples[order[0]]
    text = f"{len(diverging):,} of {counted(len(ranks), 'sample')} off; the worst is {quoted(worst.name)}"
    prober.journal.record("samples", text, Answer.BAD if diverging else Answer.GOOD)
    return worst, Samples(len(samples), len(ranks), len(diverging), worst.name, tuple(diverging[:MOST_LISTED]))


def _probes(samples: Sequence[Sample], judge: Diagnosis) -> Iterator[Probe]:
    prober, done = judge.prober, 0
    reference = load_reference(prober.graph.model, prober.graph.data_folder)
    for batch in _batches(samples):
        prober.journal.doing(f"Running samples: {done:,} of {len(samples):,}")
        like = Probe(
            prober.graph.operators, prober.graph.model, batch[0], reference(batch[0]), Outcome(), prober.tolerance
        )
        for feeds, outcome in zip(batch, prober.run_many(like, batch), strict=True):
            expected = like.expected if feeds is batch[0] else reference(feeds)
            yield Probe(like.nodes, like.model, feeds, expected, outcome, prober.tolerance)
        done += len(batch)


def _batches(samples: Sequence[Sample]) -> Iterator[list[Tensors]]:
    """The first goes alone, to learn at little cost whether the model runs at all."""
    yield [samples[0].load()]
    batch: list[Tensors] = []
    for feeds in (sample.load() for sample in samples[1:]):
        size = sum(value.nbytes for value in feeds.values())
        full = len(batch) >= MOST_BATCH_SAMPLES or size * len(batch) > MOST_BATCH_BYTES
        if batch and (full or any(value.shape != batch[0][name].shape for name, value in feeds.items())):
            yield batch
            batch = []
        batch.append(feeds)
    yield batch
