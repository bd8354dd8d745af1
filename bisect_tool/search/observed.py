"""Why an application's outputs differ from the converted model's: the usual mistakes in preparing an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from bisect_tool.compare.choices import STEPPING, only_reordered
from bisect_tool.compare.difference import compare, differs, distance
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.images import Preprocessing, channel_axis
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.evidence import Evidence, Fact
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.result import Answer
from bisect_tool.text import counted, quoted
from bisect_tool.thresholds import MOST_OF_IT

IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), scale=(1 / 0.229, 1 / 0.224, 1 / 0.225))
USUAL = {
    "It feeds pixels from 0 to 1.": Preprocessing(),
    "It feeds pixels from 0 to 255.": Preprocessing(scale=(255,)),
    "It feeds pixels from -1 to 1.": Preprocessing(mean=(0.5,), scale=(2,)),
    "It applies ImageNet's mean and deviation.": IMAGENET,
}
AS_GOOD = 1.5  # A further mistake must bring the outputs this much closer to be believed.
BATCH = 8
Mistakes = tuple[str, ...]


@dataclass(frozen=True)
class Observed:
    """What the user's application got from the converted model."""

    outputs: Tensors
    preprocessing: Preprocessing | None
    """The right one, if the input was an image. Otherwise it is guessed from the input's range."""


def check_application(prober: Prober, baseline: Probe, observed: Observed) -> Culprit | None:
    """None if the application gets from the converted model what we get."""
    seen = observed.outputs
    other = [name for name, value in seen.items() if differs(baseline.actual[name], value, prober.tolerance)]
    selects = any(node.op_type in STEPPING for node in prober.graph.nodes)
    if all(selects and only_reordered(baseline.actual[name], seen[name], prober.tolerance) for name in other):
        prober.journal.record("observed", "the application's outputs are the converted model's", Answer.GOOD)
        prober.journal.note(Evidence(Fact.APPLICATION_AGREES, reordered=bool(other)))
        return None
    differences = tuple(compare(name, baseline.actual[name], value, prober.tolerance) for name, value in seen.items())
    culprit = Culprit(prober, differences=differences).add(Fact.APPLICATION_DIFFERS, difference=differences[0])
    (gaps, exact), whole = (
        _try_mistakes(prober, baseline, observed),
        distance(seen, seen, baseline.actual, prober.tolerance),
    )
    least = min(gaps.values(), default=whole)
    explained = max(1 - least / whole, 0)
    prober.journal.record(
        "observed", f"the best of {counted(len(gaps), 'mistake')} explains {explained:.0%}", Answer.BAD
    )
    if explained < MOST_OF_IT:
        return culprit.add(Fact.NO_MISTAKE_FITS, count=len(gaps))
    near = [mistakes for mistakes, gap in gaps.items() if gap <= AS_GOOD * least + prober.tolerance.relative / 10]
    best, *rivals = [mistakes for mistakes in near if len(mistakes) == min(map(len, near))]
    for text in best:
        culprit.add(Fact.MISTAKE, detail=text)
    culprit.add(Fact.MISTAKES_REPRODUCE_IT if best in exact else Fact.MISTAKES_EXPLAIN_SHARE, value=explained)
    for rival in rivals[:3]:
        culprit.add(Fact.RIVAL_MISTAKE, detail=" ".join(rival))
    return culprit


def _try_mistakes(prober: Prober, baseline: Probe, observed: Observed) -> tuple[dict[Mistakes, float], set[Mistakes]]:
    """How far each set of mistakes leaves the outputs from the observed ones, and those that are within tolerance."""
    gaps, exact, seen = {}, set(), observed.outputs
    several = sum(channel_axis(value.shape) is not None for value in baseline.feeds.values()) > 1
    for name, value in baseline.feeds.items():
        variants = _mistaken(value, observed.preprocessing)
        while batch := dict(pair for _, pair in zip(range(BATCH), variants, strict=False)):
            prober.journal.doing("Trying the usual mistakes in preparing an image")
            outcomes = prober.run_many(baseline, [{**baseline.feeds, name: each} for each in batch.values()])
            for mistakes, outcome in zip(batch, outcomes, strict=True):
                if not outcome.failure:
                    said = tuple(f"{text[:-1]}, in {quoted(name)}." if several else text for text in mistakes)
                    gaps[said] = distance(seen, seen, outcome.values, prober.tolerance)
                    if not any(differs(outcome.values[each], seen[each], prober.tolerance) for each in seen):
                        exact.add(said)
    return gaps, exact


def _mistaken(value: np.ndarray, right: Preprocessing | None) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """Each distinct wrong form of the input, with the fewest mistakes that lead to it."""
    if (axis := channel_axis(value.shape)) is None:
        return
    image = np.moveaxis(value, axis, -1).astype(np.float32)
    usual = {text: each for text, each in USUAL.items() if len(each.mean) in (1, image.shape[-1])}
    if right is None or value.dtype.kind != "f":
        right = next((each for each in usual.values() if _are_pixels(_pixels(image, each))), Preprocessing())
    pixels = _pixels(image, right)
    scalings = {
        "": (1, right),
        **{text: (1, each) for text, each in usual.items()},
        "It does not subtract the mean.": (1, Preprocessing(scale=right.scale)),
        "It does not apply the scale.": (1, Preprocessing(mean=right.mean)),
        "It does not divide the pixels by 255 before the mean and scale.": (255, right),
    }
    orders = {"": pixels}
    if image.shape[-1] > 1:
        orders["It swaps red and blue: BGR for RGB, or the reverse."] = pixels[..., [2, 1, 0, 3][: image.shape[-1]]]
    forms: list[tuple[tuple[str, ...], np.ndarray]] = []
    for (order, colours), (scaling, (factor, each)) in product(orders.items(), scalings.items()):
        form = (colours * factor - np.array(each.mean, np.float32)) * np.array(each.scale, np.float32)
        if not any(np.allclose(form, other, atol=1e-4) for _, other in forms):
            forms.append((tuple(filter(None, (order, scaling))), form))
    for mistakes, form in forms:
        for layout, arranged in _layouts(form, axis):
            if said := (*mistakes, *layout):
                yield said, (arranged if value.dtype.kind == "f" else arranged.round()).astype(value.dtype, order="C")


def _layouts(image: np.ndarray, axis: int) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
    """The converted model's input may have either layout, whichever the ONNX model's has."""
    yield (), np.moveaxis(image, -1, axis)
    if image.shape[-1] > 1:
        planar = np.moveaxis(image, -1, -3)
        yield ("It writes NHWC data into an NCHW input.",), np.moveaxis(image.reshape(planar.shape), -3, axis)
        yield ("It writes NCHW data into an NHWC input.",), np.moveaxis(planar.reshape(image.shape), -1, axis)


def _pixels(image: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    return image / np.array(preprocessing.scale, np.float32) + np.array(preprocessing.mean, np.float32)


def _are_pixels(values: np.ndarray) -> bool:
    return bool(values.min(initial=0) > -1e-4 and values.max(initial=0) < 1.001)
