"""The last check of an int8 folder: run.py on the samples that neither the quantiser nor a cure has seen."""

from collections.abc import Iterable

from bisect_tool.compare.accuracy import Tally
from bisect_tool.compare.judge import worst_of
from bisect_tool.convert.result import Accuracy, Comparison, Measured
from bisect_tool.convert.ship_check import Case, Passed, ShipCheck
from bisect_tool.graph.slicing import Tensors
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
        session = task.run.reference({}, task.original).session()

        def case(title: str, sample: Sample, is_made_up: bool = False) -> Case:
            feeds = sample.load()
            return Case(title, feeds, session({**feeds, **variant.interface.values}), is_made_up)

        # In batches, so that the outputs of a large model are never all in memory.
        starts = range(0, len(task.held_out), MOST_SAMPLES_SHIP_CHECKED)
        batches = ([case(held_out, x) for x in task.held_out[at : at + MOST_SAMPLES_SHIP_CHECKED]] for at in starts)
        measured = _measured(variant, (each for batch in batches for each in self._ran(variant, batch)))
        _require_agreement(measured, held_out, " More samples would calibrate it better.")
        if resized := [case(each.name, each, is_made_up=True) for each in variant.sought.inputs]:
            for each in self._ran(variant, [case("yours", task.tuning[0]), *resized])[1:]:
                _require_agreement(_measured(variant, [each]), each[0].title)
        check = Comparison(held_out, shapes_of(task.held_out[0].load()), worst_of(x.judgement for x in measured).error)
        self._save_tail(variant)
        task.run.journal.record("ship", f"run.py on {held_out}", Answer.GOOD)
        sizes = sum((self.folder / name).stat().st_size for name in package.files), _size_of(variant)
        counts = len(variant.target.calibration.files), len(task.tuning), len(task.held_out)
        self.passed = Passed(package, (check,), (), Accuracy(*counts, measured, *sizes))


def _measured(variant: Quantised, ran: Iterable[tuple[Case, Tensors]]) -> tuple[Measured, ...]:
    tallies = {name: Tally(variant.task.run.judge, use) for name, use in variant.uses.items()}
    for case, actual in ran:
        for name, tally in tallies.items():
            tally.add(case.expected[name], actual[name])
    return tuple(Measured(name, str(x.use or ""), each) for name, x in tallies.items() for each in x.judgements())


def _require_agreement(measured: Iterable[Measured], title: str, advice: str = "") -> None:
    if off := next((each for each in measured if not each.judgement.agrees), None):
        text = f"The int8 files fail their check. On {title}, {quoted(off.output)} has: {off.judgement}.{advice}"
        raise Stuck(Obstacle(text, is_noise=True))


def _size_of(variant: Variant) -> int:
    graph = variant.task.original
    weights = graph.serialised.external_files(graph.data_folder)
    return graph.model.ByteSize() + sum(each.stat().st_size for each in weights)
