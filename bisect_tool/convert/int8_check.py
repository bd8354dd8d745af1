"""The last check of an int8 folder: run.py on the samples that neither the quantiser nor a cure has seen."""

from collections.abc import Iterable
from functools import partial

from bisect_tool.compare.judge import worst_of
from bisect_tool.convert.labelled_check import LabelledCheck, case_of, session_of, top_1_of
from bisect_tool.convert.result import Accuracy, Comparison, Measured
from bisect_tool.convert.ship_check import Passed
from bisect_tool.inputs.sizes import shapes_of
from bisect_tool.repair.int8 import step_of
from bisect_tool.repair.quantised import Quantised, Tallies
from bisect_tool.repair.result import FailedOnHeldOut, Obstacle, Stuck
from bisect_tool.repair.variant import Variant
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.result import Answer
from bisect_tool.text import counted, quoted
from bisect_tool.thresholds import LEAST_INT8_SAMPLES


def why_not_int8(run: OpenRun) -> str:
    """What rules int8 out before anything is converted. If nothing does, it holds some of the run's samples out."""
    if (count := 0 if run.source.generated else len(run.hold_out())) >= LEAST_INT8_SAMPLES:
        return ""
    flag = "--data" if run.spec.data else "--input"
    given = f"{flag} gives only {count}" if count else "there is no --input"
    return (
        f"int8 needs at least {LEAST_INT8_SAMPLES} different real samples, and {given}. Most are to calibrate on, and "
        f"the rest to check the result. Give {flag} a folder of inputs like those that the model will get."
    )


class Int8Check(LabelledCheck):
    """No setting is tuned on a failure, since these samples could then no longer check it."""

    def __call__(self, variant: Variant) -> None:
        assert isinstance(variant, Quantised)
        task, self.passed = variant.task, None
        package, held_out = self._packed(variant), counted(len(task.held_out), "held-out sample")
        task.run.journal.doing("Running the converted files with run.py")
        tallies = self._tallied(variant, variant.uses, task.held_out, held_out)
        clips = not variant.calibration.is_of_weights_alone
        if off := _first_off(measured := _measured(tallies)):
            advice = " More samples would calibrate it better." if clips else " Try --precision fp16."
            raise FailedOnHeldOut(_obstacle(off, held_out, advice), str(off.judgement))
        made = partial(case_of, variant, session_of(variant))
        if resized := [made(each, each.name, is_made_up=True) for each in variant.sought.inputs]:
            for case, actual in self._ran(variant, [made(task.tuning[0], "yours"), *resized])[1:]:
                (own := Tallies(task.run, variant.uses)).add(case.title, case.expected, actual)
                if off := _first_off(_measured(own)):
                    raise Stuck(_obstacle(off, case.title))
        check = Comparison(held_out, shapes_of(task.held_out[0].load()), worst_of(x.judgement for x in measured).error)
        self._save_tail(variant)
        task.run.journal.record("ship", f"run.py on {held_out}", Answer.GOOD)
        sizes = sum((self.folder / name).stat().st_size for name in package.files), _size_of(variant)
        counts = len(variant.calibration.files) * clips, len(task.tuning), len(task.held_out)
        accuracy = Accuracy(*counts, measured, *sizes, step_of(variant), clips)
        self.passed = Passed(package, (check,), (), accuracy, top_1_of(tallies))


def _measured(tallies: Tallies) -> tuple[Measured, ...]:
    return tuple(Measured(name, str(x.use or ""), each) for name, x in tallies.items() for each in x.judgements())


def _first_off(measured: Iterable[Measured]) -> Measured | None:
    return next((each for each in measured if not each.judgement.agrees), None)


def _obstacle(off: Measured, title: str, advice: str = "") -> Obstacle:
    text = f"The int8 files fail their check. On {title}, {quoted(off.output)} has: {off.judgement}.{advice}"
    return Obstacle(text, is_noise=True)


def _size_of(variant: Variant) -> int:
    graph = variant.task.original
    weights = graph.serialised.external_files(graph.data_folder)
    return graph.model.ByteSize() + sum(each.stat().st_size for each in weights)
