"""The last check of an int8 folder: run.py on the samples that neither the quantiser nor a cure has seen."""

from collections.abc import Iterator, Sequence
from itertools import islice

from bisect_tool.compare.accuracy import Tally
from bisect_tool.compare.judge import worst_of
from bisect_tool.convert.result import Accuracy, Comparison, Measured
from bisect_tool.convert.ship_check import Case, Passed, ShipCheck
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.sizes import shapes_of
from bisect_tool.repair.quantised import Quantised
from bisect_tool.repair.result import Obstacle, Stuck
from bisect_tool.repair.variant import Variant
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.result import Answer
from bisect_tool.targets.backends.base import Int8
from bisect_tool.targets.converter import Converter
from bisect_tool.text import counted, quoted
from bisect_tool.thresholds import LEAST_INT8_SAMPLES, MOST_SAMPLES_SHIP_CHECKED


def why_not_int8(run: OpenRun) -> str:
    """What rules int8 out before anything is converted. If nothing does, it holds some of the run's samples out."""
    backend = run.launched.choice.backend
    if backend.int8 is Int8.NONE:
        return f"{backend.name} has no quantiser that can be installed. Give --precision fp16, for half the size."
    if (count := 0 if run.source.generated else len(run.hold_out())) >= LEAST_INT8_SAMPLES:
        return ""
    given = f"--input gives only {count}" if count else "there is no --input"
    return (
        f"int8 needs at least {LEAST_INT8_SAMPLES} different real samples, and {given}. Most are to calibrate on, and "
        "the rest to check the result. Give --input a folder of inputs like those that the model will get."
    )


class Int8Check(ShipCheck):
    """A failure is final. To cure it would be to tune the model on the samples that are to check it."""

    def __call__(self, variant: Variant) -> None:
        assert isinstance(variant, Quantised) and isinstance(variant.target, Converter) and variant.target.calibration
        task, self.passed = variant.task, None
        package, held_out = self._packed(variant), counted(len(task.held_out), "held-out sample")
        task.run.journal.doing("Running the converted files with run.py")
        checks, measured = [], []
        for title, samples in [(held_out, task.held_out), *((each.name, [each]) for each in variant.sought.inputs)]:
            if not (own := list(self._measured(variant, title, samples))):
                continue
            worst = worst_of(each.judgement for each in own)
            if not worst.agrees:
                name = next(each.output for each in own if each.judgement == worst)
                text = f"The int8 files fail their check. On {title}, {quoted(name)} has: {worst}."
                raise Stuck(Obstacle(f"{text} More samples would calibrate it better.", is_noise=title == held_out))
            measured = measured or own
            first = worst_of(each.judgement for each in measured)
            error = max(each.judgement.error for each in own if each.judgement.measure == first.measure)
            checks.append(Comparison(title, shapes_of(samples[0].load()), error))
        self._save_tail(variant)
        task.run.journal.record("ship", f"run.py on {held_out}", Answer.GOOD)
        sizes = sum((self.folder / name).stat().st_size for name in package.files), _size_of(variant)
        counts = len(variant.target.calibration.files), len(task.tuning), len(task.held_out)
        self.passed = Passed(package, tuple(checks), (), Accuracy(*counts, tuple(measured), *sizes))

    def _measured(self, variant: Quantised, title: str, samples: Sequence[Sample]) -> Iterator[Measured]:
        """Nothing for a made-up size that run.py refuses."""
        task, rest, is_made_up = variant.task, iter(samples), samples is not variant.task.held_out
        session = task.run.reference({}, task.original).session()
        tallies = {name: Tally(task.run.judge, use) for name, use in variant.uses.items()}
        while batch := [each.load() for each in islice(rest, MOST_SAMPLES_SHIP_CHECKED)]:
            cases = [Case(title, feeds, session({**feeds, **variant.interface.values}), is_made_up) for feeds in batch]
            for case, actual in self._ran(variant, cases):
                for name, tally in tallies.items():
                    tally.add(case.expected[name], actual[name])
        for name, tally in tallies.items():
            yield from (Measured(name, str(tally.use or ""), each) for each in tally.judgements())


def _size_of(variant: Variant) -> int:
    graph = variant.task.original
    return graph.model.ByteSize() + sum(
        each.stat().st_size for each in graph.serialised.external_files(graph.data_folder)
    )
