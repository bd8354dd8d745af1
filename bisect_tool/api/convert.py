"""`convert`: cure a model, convert it, and deliver files that are shown to be right."""

import json
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from bisect_tool.api.bisect import diagnose
from bisect_tool.convert.delivery import Delivery
from bisect_tool.convert.result import FORMAT, Conversion
from bisect_tool.convert.ship_check import drawn_outputs
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import save_model
from bisect_tool.progress import Progress
from bisect_tool.repair.loop import OUT_OF_TIME, Allowed, Repairer, Stuck
from bisect_tool.repair.result import Change
from bisect_tool.repair.variant import Variant
from bisect_tool.report.ship_readme import ship_readme
from bisect_tool.report.wording import finding_of
from bisect_tool.runs.folder import new_folder
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.opening import check_free, open_run
from bisect_tool.search.checks.export import check_export
from bisect_tool.search.probes.journal import OutOfTime
from bisect_tool.search.result import Finding
from bisect_tool.spec import PathLike, RunSpec
from bisect_tool.targets.registry import BACKENDS, parse_target
from bisect_tool.text import listed, quoted

RESULT, SHIP, PARTIAL, LEFT = "convert.json", "ship", "partly-cured.onnx", "left"
LEFT_SECONDS = 300  # The first finding is in the cache, and the time of a user with no --timeout is not endless.


def convert(
    model: PathLike,
    target: str,
    *,
    out: PathLike | None = None,
    keep_dynamic: bool = False,
    cut_tail: bool = False,
    allow_tie: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> Conversion:
    """Write `out/ship`, with converted files that give the outputs of `model` on `target`, and a script that runs them.

    The arguments are the command's options, and `settings` are keywords of `bisect`, such as `inputs` and `timeout`.
    If nothing is shipped, the result's `ship` is None and `obstacle` says why. Raises `UsageError` for a bad argument.
    """
    spec = RunSpec.of(model=model, target=target, **settings)
    spec = replace(spec, precision=spec.precision or "fp32")
    _check(spec)
    if out is not None:
        check_free(Path(out))
    with open_run(spec, progress) as run:
        repairer = Repairer(run, finding_of, Allowed(settings=True, cut_ties=cut_tail, cut_tail=cut_tail))
        with suppress(OutOfTime), run.journal.keeping_time():
            repairer.first.prober.reference.outputs  # noqa: B018  # A model that cannot run leaves no folder.
        name = run.launched.choice.backend.name
        folder = new_folder(None if out is None else Path(out), f"{spec.model.stem}-{name}", RESULT).absolute()
        delivery = Delivery(repairer, folder / ".unchecked", keep_dynamic, allow_tie)
        result = _described(run, delivery, obstacle="It has not finished, or was stopped.")
        try:
            _store(result)
            result = _delivered(run, delivery)
        finally:
            shutil.rmtree(delivery.folder, ignore_errors=True)
            _store(result := replace(result, stats=run.journal.stats()))
    return result


def _check(spec: RunSpec) -> None:
    if spec.given or spec.observed or spec.device:
        raise UsageError(
            "convert makes files of its own, and checks them on this machine. To judge them elsewhere, "
            "give them to the main command with --converted and --device."
        )
    if (name := parse_target(spec.target or "").backend.name) not in (
        shipped := [n for n in BACKENDS if BACKENDS[n].ship]
    ):
        raise UsageError(
            f"convert cannot pack files for {name}. Expected {', '.join(shipped)}. "
            "`bisect-model fix` writes a cured ONNX model for any target."
        )
    if (name, spec.precision) == ("onnxruntime", "fp16"):
        raise UsageError("onnxruntime only simulates fp16, so there is no file to ship. Give --precision fp32 or int8.")


def _delivered(run: OpenRun, delivery: Delivery) -> Conversion:
    try:
        with run.journal.keeping_time():
            _check_export(run)
            package, checks = delivery.run()
    except (Stuck, OutOfTime) as reason:
        return _unfinished(run, delivery, str(reason) or OUT_OF_TIME)
    result = _described(run, delivery, ship=delivery.folder.with_name(SHIP), package=package, checks=checks)
    (delivery.folder / "README.md").write_text(ship_readme(result), encoding="utf-8")
    delivery.folder.rename(delivery.folder.with_name(SHIP))
    return result


def _check_export(run: OpenRun) -> None:
    if torch := run.source.torch:
        feeds = run.samples[0].load()
        if check_export(run.graph, feeds, next(iter(torch.run([feeds]))), run.journal):
            raise Stuck("The exported ONNX model differs from the torch model. The main command shows where.")


def _unfinished(run: OpenRun, delivery: Delivery, obstacle: str) -> Conversion:
    variant, result = delivery.repairer.variant, _described(run, delivery, obstacle=obstacle)
    if variant.graph is not run.graph:
        result = replace(result, partial=result.folder / PARTIAL)
        save_model(variant.graph.model, result.folder / PARTIAL, variant.graph.data_folder)
    uncured = tuple(each.finding for each in variant.fixes if not each.cure)
    return replace(result, left=_left(run, variant, result) or uncured)


def _left(run: OpenRun, variant: Variant, result: Conversion) -> tuple[Finding, ...]:
    """An ordinary run of what is left, in the time that is left, for its reproducers and reports."""
    seconds = run.journal.seconds_left()
    if seconds <= 0:
        return ()
    spec = replace(
        run.spec,
        model=result.partial or run.source.path,
        inputs=variant.prober.reference.feeds,
        options=variant.target.options,
        timeout=min(seconds, LEFT_SECONDS),
        find_all=True,
        feed={},
        steps=None,
        shapes={},
        ranges={},
        calibrate_on=None if variant.interface.floats else run.spec.calibrate_on,
        keep_float=[label for label in run.spec.keep_float if label in variant.graph.by_label],
    )
    run.journal.doing("Writing a reproducer for what is left")
    findings = diagnose(spec, result.folder / LEFT, launched=run.launched).findings
    return tuple(replace(each, reproducer=each.reproducer and f"{LEFT}/{each.reproducer}") for each in findings)


def _described(run: OpenRun, delivery: Delivery, **outcome: Any) -> Conversion:
    if run.converter is None:
        raise SetupError("The target has not started.")
    variant, why = delivery.repairer.variant, delivery.why_narrowed
    changes = [replace(each, reason=why) if each.kind == "narrowing" else each for each in variant.changes]
    changes += (Change("rewrite", f"{line}.", each.finding.summary) for each in variant.fixes for line in each.cure)
    random = ["The inputs were random numbers. A real --input is a better test."] if run.source.generated else []
    if drawn := drawn_outputs(variant.graph):
        random.append(
            f"{listed(map(quoted, sorted(drawn)))} depend on random numbers. Their values were compared in a "
            "conversion with fixed draws. In the shipped files they were only seen to be finite."
        )
    if (
        run.precision == "int8"
        and not run.criterion
        and any(each.error > run.tolerance.relative for each in outcome.get("checks", ()))
    ):
        random.append(
            "Quantisation noise takes a few values past the limit. Each output stays close as a whole, and each row "
            "keeps its clear winner. The evaluate command measures what that means on your data."
        )
    return Conversion(
        run.spec.model.name,
        f"{run.converter.backend.name} {run.converter.version}",
        run.precision,
        run.criterion.threshold if run.criterion else run.tolerance.relative,
        delivery.folder.parent,
        changes=tuple(changes),
        cuts=variant.cuts,
        packages=run.converter.packages,
        notes=(*random, *run.source.notes, *(variant.prober.baseline().outcome.notes if "ship" in outcome else ())),
        **outcome,
    )


def _store(result: Conversion) -> None:
    fields = msgspec.to_builtins(result, enc_hook=str)
    text = json.dumps({"format": FORMAT, **fields}, indent=1, allow_nan=False)
    (result.folder / RESULT).write_text(text + "\n", encoding="utf-8")
