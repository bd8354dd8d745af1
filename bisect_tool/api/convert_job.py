"""One conversion from start to end: the repair loop, the last check, and a valid folder however it ends."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bisect_tool.api.bisect import diagnose
from bisect_tool.convert.int8_check import Int8Check, why_not_int8
from bisect_tool.convert.labelled_check import LabelledCheck
from bisect_tool.convert.repeated import command_key, fetch_result, store_result
from bisect_tool.convert.result import RESULT, Conversion, write_conversion
from bisect_tool.convert.ship_check import ShipCheck
from bisect_tool.convert.summary import begun, declined, shipped, with_changes
from bisect_tool.graph.files import save_model
from bisect_tool.reference.runtime import Reference
from bisect_tool.repair.loop import OUT_OF_TIME, Repaired, repair
from bisect_tool.repair.result import Obstacle
from bisect_tool.repair.task import Options, Task
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import as_the_user_knows
from bisect_tool.report.conversion import write_conversion_reports
from bisect_tool.report.ship_readme import ship_readme
from bisect_tool.report.wording import finding_of
from bisect_tool.runs.folder import LEFT, new_folder
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.search.checks.export import check_export
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.result import Finding
from bisect_tool.targets.processor import Processor
from bisect_tool.thresholds import LEFT_SECONDS

SHIP, BESIDE, PARTIAL = "ship", "stock-inputs", "partly-cured.onnx"


def converted(run: OpenRun, out: Path | None, keep_dynamic: bool, cut_tail: bool, capacity: int | None) -> Conversion:
    run.options = {**_usual_options(run), **run.options}
    options = Options(
        ships=True, fixes_dims=not keep_dynamic, cuts_tail=cut_tail, cuts_ties=cut_tail, capacity=capacity
    )

    def folder() -> Path:
        return new_folder(out, f"{run.spec.model.stem}-{run.launched.choice.backend.name}", RESULT).absolute()

    if run.precision == "int8":
        _run_once(run, lambda: run.reference(run.samples[0].load()))
        if why_not := why_not_int8(run):
            write_conversion_reports(result := replace(declined(run, why_not), folder=folder()))
            return result
    result, key = begun(run), command_key(run, options)
    if key and (earlier := fetch_result(run, key, folder)):
        write_conversion_reports(result := replace(earlier, stats=run.journal.stats()))
        return result
    task = Task.of(run, options, finding_of)
    _run_once(run, lambda: task.reference)
    result = replace(result, folder=folder())
    check = (Int8Check if run.split else LabelledCheck)(result.folder / ".unchecked", result.folder / BESIDE)
    try:
        write_conversion(result)
        result = _finished(result, _repaired(task, check), check)
    except KeyboardInterrupt:
        kept = "The finished probes are cached, so the same command goes on from there." if run.spec.cache else ""
        result = replace(result, obstacle=f"It was interrupted, and nothing was shipped. {kept}".strip())
        run.journal.record("ship", result.obstacle)
        raise
    finally:
        for unshipped in [check.folder] if result.ship else [check.folder, check.beside]:
            shutil.rmtree(unshipped, ignore_errors=True)
        write_conversion_reports(result := replace(result, stats=run.journal.stats()))
    if key and result.ship:
        store_result(run, key, result)
    return result


def _run_once(run: OpenRun, reference: Callable[[], Reference]) -> None:
    """A model that the reference cannot run leaves no folder."""
    with suppress(OutOfTime), run.journal.keeping_time():
        reference().outputs  # noqa: B018


def _usual_options(run: OpenRun) -> dict[str, str]:
    """Float16 arithmetic is off, unless the device that was asked for really runs it."""
    backend, is_narrow = run.launched.choice.backend, run.precision == "fp16"
    is_run = (
        is_narrow and run.spec.device and Processor.of(run.launched.pool(run.announce).first.environment()).has_float16
    )
    return {
        **backend.ships_with.get(run.precision, {}),
        **(backend.float32_arithmetic if is_narrow and not is_run else {}),
    }


def _repaired(task: Task, check: ShipCheck) -> Repaired:
    try:
        with task.run.journal.keeping_time():
            if _is_export_wrong(task.run):
                text = "The exported ONNX model differs from the torch model. The main command shows where."
                return Repaired(None, Obstacle(text))
    except OutOfTime:
        return Repaired(None, Obstacle(OUT_OF_TIME))
    return repair(task, check)


def _is_export_wrong(run: OpenRun) -> bool:
    torch, feeds = run.source.torch, run.samples[0].load()
    return bool(torch and check_export(run.graph, feeds, next(iter(torch.run([feeds]))), run.journal))


def _finished(result: Conversion, done: Repaired, check: ShipCheck) -> Conversion:
    variant, obstacle = done.variant, done.obstacle
    result = with_changes(result, variant) if variant else result
    if obstacle is None:
        assert variant and check.passed
        result = replace(shipped(result, variant, check.passed), ship=result.folder / SHIP)
        (check.folder / "README.md").write_text(ship_readme(result), encoding="utf-8")
        check.folder.rename(result.folder / SHIP)
        return result
    again = " Run it again with more time and another --out: the probes that have finished are cached."
    result = replace(result, obstacle=obstacle.text + again * (obstacle.text == OUT_OF_TIME))
    if variant and (variant.task.cut or any(each.kind in ("rewrite", "narrowing") for each in variant.changes)):
        result = replace(result, partial=result.folder / PARTIAL)
        save_model(variant.graph.model, result.folder / PARTIAL, variant.graph.data_folder)
    has_fault = (obstacle.nodes or obstacle.finding) and not obstacle.is_noise
    return replace(result, left=_left(variant, result)) if variant and has_fault else result


def _left(variant: Variant, result: Conversion) -> tuple[Finding, ...]:
    """An ordinary run of what is left, in the time that is left, for its reproducers and reports."""
    run, wrong = variant.task.run, variant.wrong
    if (seconds := run.journal.seconds_left()) <= 0:
        return ()
    spec = replace(
        run.spec,
        model=result.partial or run.source.path,
        inputs=wrong.feeds if wrong and not wrong.prober.converted_at else variant.prober.reference.feeds,
        options=variant.target.options,
        data=None,
        labels=None,
        max_drop=None,
        timeout=min(seconds, LEFT_SECONDS),
        feed={},
        steps=None,
        shapes={},
        ranges={},
        calibrate_on=None if variant.interface.floats else run.spec.calibrate_on,
        keep_float=[label for label in run.spec.keep_float if label in variant.graph.by_label],
    )
    run.journal.on_status("Writing a reproducer for what is left")
    left = diagnose(spec, result.folder / LEFT, launched=run.launched, is_beyond_cures=True)
    findings = (as_the_user_knows(variant, each) for each in left.findings or left.latent)
    return tuple(replace(each, reproducer=each.reproducer and f"{LEFT}/{each.reproducer}") for each in findings)
