"""The repair loop, for a result that is an ONNX file."""

from collections.abc import Sequence
from dataclasses import replace

from bisect_tool.compare.judge import Judge
from bisect_tool.compare.rows import match_rows
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.fix.latency import time_models
from bisect_tool.fix.result import Repair
from bisect_tool.graph.protos import all_nodes
from bisect_tool.inputs.samples import Sample
from bisect_tool.repair.loop import repair
from bisect_tool.repair.result import Obstacle, Stuck
from bisect_tool.repair.task import Task
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import fault_text, finding_of, limit_lines
from bisect_tool.rewrite.equivalence import compare_models, seeded


def fixed(task: Task) -> Repair:
    done = repair(task, require_equal)
    if done.obstacle:
        changes = done.variant.changes if done.variant else ()
        return Repair(None, changes, obstacle=done.obstacle.text, attempts=done.obstacle.attempts)
    variant = done.variant
    assert variant
    result = _with_tie(Repair(None, variant.changes, tuple(filter(None, [variant.task.cut]))), variant)
    if variant.graph is task.graph:
        healthy = "The target gets the model right as it is now, so there is nothing to cure."
        return replace(
            result, obstacle="No node is at fault, so there is nothing to rewrite." if result.tie else healthy
        )
    old, new = (len(list(all_nodes(each.model))) for each in (task.graph, variant.graph))
    return replace(
        result,
        model=variant.graph.model,
        limits=limit_lines(variant),
        latent=tuple(fault_text(variant, [each]) for each in variant.faults),
        compared_on=len(_inputs(variant)) if variant.graph is not variant.task.graph else 0,
        nodes=(old, new),
        timings=time_models(Variant.of(task).prober, variant.prober),
    )


def require_equal(variant: Variant) -> None:
    run, graphs = variant.task.run, (variant.task.graph, variant.graph)
    if graphs[0] is graphs[1]:
        return
    run.journal.doing("Comparing the new model with the old one in the reference")
    judge, (old, new) = Judge(Tolerance.of("fp32"), skips_nan=True), map(seeded, graphs)
    judge = judge if run.tolerance.coarse else replace(judge, tolerance=run.tolerance)
    for sample in _inputs(variant):
        feeds = sample.load()
        if not (judgement := compare_models(run.reference(feeds, old), run.reference(feeds, new), judge)).agrees:
            raise Stuck(Obstacle(f"The rewritten model does not equal the original: {judgement}."))


def _inputs(variant: Variant) -> Sequence[Sample]:
    return [variant.task.samples[0], *variant.sought.inputs]


def _with_tie(result: Repair, variant: Variant) -> Repair:
    if not (tie := next(iter(variant.diagnosis.ties), None)):
        return result
    check, tolerance = tie.check, tie.check.judge.tolerance
    expected, actual = check.baseline.expected, check.baseline.actual
    rows = {name: match_rows(name, expected[name], actual[name], tolerance) for name in check.differing}
    unmatched = tuple(name for name, match in rows.items() if not match)
    found = finding_of(variant, tie.culprit)
    return replace(result, tie=found, rows=tuple(filter(None, rows.values())), unmatched=unmatched)
