"""The classes of `--data`'s samples, and the output that predicts them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from bisect_tool.compare.accuracy import classes_in, winner_of
from bisect_tool.errors import UsageError
from bisect_tool.inputs.data_sets import labels_of
from bisect_tool.reference.runtime import Session
from bisect_tool.runs.source import Source
from bisect_tool.spec import RunSpec
from bisect_tool.text import percent
from bisect_tool.thresholds import LEAST_LEAD_OVER_GUESSING, MOST_INT8_SAMPLES


@dataclass(frozen=True)
class Labelled:
    """A classifier's output, and the right class by each sample's name."""

    output: str
    classes: Mapping[str, int]
    note: str


def read_labels(spec: RunSpec, source: Source, reference: Session) -> Labelled | None:
    """None if there are none. With `--max-drop` that is an error, and so are labels that guessing does as well on."""
    data = source.data
    assert data
    # An image fills a fixed batch with copies of itself. Another sample's rows are not one sample's classes.
    outputs, is_image = reference(source.samples[0].load()), data.items[0].is_image
    counts = {name: n for name, y in outputs.items() if (n := classes_in(y)) > 1 and (is_image or y.size == n)}
    output = next(iter(counts), "")
    labels = labels_of(data, counts.get(output), spec.labels)
    if labels.numbers is None:
        if spec.max_drop is None:
            return None
        why = "No output has one score for each class." if not output else labels.note or "--data has none."
        raise UsageError(f"--max-drop needs a classifier, and samples in class folders or a list with labels. {why}")
    pairs = list(zip(source.samples, labels.numbers, strict=True))
    if spec.max_drop is not None:
        tried = pairs[:: -(-len(pairs) // MOST_INT8_SAMPLES)]
        right = sum(winner_of(reference(sample.load())[output]) == label for sample, label in tried) / len(tried)
        guessed = max(Counter(label for _, label in tried).values()) / len(tried)
        if right - guessed <= max(LEAST_LEAD_OVER_GUESSING * (1 - guessed), spec.max_drop / 100):
            raise UsageError(
                f"The original model gets {percent(right)} of --data right, and always naming its most common class "
                f"gets {percent(guessed)}, so --max-drop would pass a broken file. Check --labels, --mean and --scale."
            )
    return Labelled(output, {sample.name: label for sample, label in pairs}, labels.note)
