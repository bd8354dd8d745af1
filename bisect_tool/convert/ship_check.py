"""The last check of `convert`: the packed folder runs as its user will run it, against the user's own model."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from bisect_tool.compare.judge import Judge, Judgement, worst_of
from bisect_tool.compare.tolerance import Tolerance
from bisect_tool.convert.cost import load_stock_ahead
from bisect_tool.convert.packing import TAIL, pack
from bisect_tool.convert.preprocessing import preprocessing_of
from bisect_tool.convert.result import Accuracy, Comparison, Package, Top1
from bisect_tool.convert.running import Failed, Refused, run_folder
from bisect_tool.graph.files import save_model
from bisect_tool.graph.metadata import without_metadata
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.inputs.samples import Sample
from bisect_tool.inputs.sizes import shapes_of
from bisect_tool.inputs.values import varied
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.repair.result import FailedWhenResized, Obstacle, Stuck
from bisect_tool.repair.variant import Variant
from bisect_tool.repair.wording import finding_of
from bisect_tool.rewrite.equivalence import compare_models
from bisect_tool.search.checks.coverage import Sought
from bisect_tool.search.checks.float16 import is_slow_to_emulate
from bisect_tool.search.diagnosis import EarnedTie
from bisect_tool.search.result import Answer
from bisect_tool.targets.background import Background, Deferred
from bisect_tool.targets.contract import LEAST_TIMEOUT, allowance_for
from bisect_tool.targets.converter import Converter
from bisect_tool.text import listed, quoted, shape_text
from bisect_tool.thresholds import MOST_SAMPLES_SHIP_CHECKED, UNSEEN_INPUTS

UNSEEN = "unseen values"
REWRITTEN_TIE = "A node that selects or rounds meets nearly equal values, and can choose otherwise after a rewrite."


@dataclass(frozen=True)
class Case:
    """One call of run.py. `feeds` are as the task's graph takes them."""

    title: str
    feeds: Tensors
    expected: Tensors
    """Empty until the reference has run."""
    is_made_up: bool


@dataclass(frozen=True)
class Passed:
    """A folder that has passed."""

    package: Package
    comparisons: tuple[Comparison, ...]
    ties: tuple[str, ...]
    accuracy: Accuracy | None = None
    top_1: Top1 | None = None


class ShipCheck:
    """Fills `folder` and `beside` anew for each variant. `passed` is set once one has passed."""

    def __init__(self, folder: Path, beside: Path) -> None:
        self.folder, self.beside = folder, beside
        self.passed: Passed | None = None

    def __call__(self, variant: Variant) -> Sample | None:
        run, self.passed = variant.task.run, None
        _require_evidence(variant)
        package = self._packed(variant)
        load_stock_ahead(variant)
        run.journal.doing("Running the converted files with run.py")
        ran = self._ran(variant, _inputs(variant))
        ties = list(variant.diagnosis.ties)
        judged = [_judged(variant, *each, ties) for each in ran]
        if off := [case for (case, _), (judgement, _) in zip(ran, judged, strict=True) if not judgement.agrees]:
            samples = [Sample(case.title, dict(case.feeds).copy) for case in off]
            diagnosis = variant.diagnosis_on(samples, Sought()).run()
            if not diagnosis.is_right and diagnosis.shown:
                run.journal.record("ship", f"run.py is wrong on {off[0].title}", Answer.BAD)
                return next(
                    (each for each in samples if _is_on(variant, diagnosis.shown.feeds, each.load())), samples[0]
                )
            ties += diagnosis.ties
            judged = [_judged(variant, *each, ties) for each in ran]
        comparisons = []
        for (case, _), (judgement, is_tie) in zip(ran, judged, strict=True):
            if not judgement.agrees:
                raise _rejection(case, f"their outputs have: {judgement}.")
            comparisons.append(Comparison(case.title, shapes_of(_given(variant, case.feeds)), judgement.error, is_tie))
        # For each node, a tie that changes the selection says more than one that changes the order.
        culprits = sorted((tie.culprit for tie in reversed(ties)), key=lambda each: each.effect or "")
        on_sample = (replace(each, prober=variant.diagnosis.checks.first) for each in culprits)  # Its tensors are kept.
        findings = (finding_of(variant, each) for each in {each.nodes: each for each in on_sample}.values())
        told = [f"{each.summary} {each.meaning}" for each in findings]
        told = told or [REWRITTEN_TIE for each in comparisons if each.reordered]
        self._save_tail(variant)
        run.journal.record("ship", f"run.py on {len(comparisons)} sets of inputs", Answer.GOOD)
        self.passed = Passed(package, tuple(comparisons), tuple(dict.fromkeys(told)))
        return None

    def _save_tail(self, variant: Variant) -> None:
        if tail := variant.task.tail:
            save_model(without_metadata(tail), self.folder / TAIL, variant.task.graph.data_folder)

    def _packed(self, variant: Variant) -> Package:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        sample, original = _given(variant, variant.task.extremes[0]), variant.task.original
        where = (self.folder, self.beside)
        facts = (_losing_inf(variant), preprocessing_of(variant.task.run))
        return pack(variant.prober, variant.enforced, original, sample, variant.enforced_limits, *where, *facts)

    def _ran(self, variant: Variant, inputs: list[Case]) -> list[tuple[Case, Tensors]]:
        """Without the made-up inputs that the reference or run.py refuses, which lie outside the promise."""
        run, target, ran = variant.task.run, variant.target, list[tuple[Case, Tensors]]()
        assert isinstance(target, Converter)
        timeout = run.spec.probe_timeout or LEAST_TIMEOUT + allowance_for(variant.graph.model)
        feeds, most = [_given(variant, x.feeds) for x in inputs], 1 if is_slow_to_emulate(variant.prober) else None
        with closing(Background()) as helper:
            helper.start(expecting := Deferred(lambda: list(_with_expected(variant, inputs))))
            results = run_folder(target, self.folder, feeds[:most], timeout, run.journal)
            on_host = target.changed(on_host=True)
            results += run_folder(on_host, self.folder, feeds[len(results) :], timeout, run.journal)
            cases = expecting.result()
        if len(cases) < len(inputs):  # What the reference refuses may have spoilt the calls after it.
            return self._ran(variant, cases)
        for case, result in zip(cases, results, strict=True):
            if not isinstance(result, Failed | Refused):
                ran.append((case, result))
            elif isinstance(result, Failed) or not case.is_made_up:
                stuck = _rejection(case, f"run.py says: {result.message}")
                is_resized = any(shapes_of(each.feeds) != shapes_of(case.feeds) for each, _ in ran)
                raise FailedWhenResized(stuck.obstacle) if is_resized and isinstance(result, Failed) else stuck
        return ran


def judge_of(variant: Variant) -> Judge:
    """Against the user's model, whose own float16 rounding is then part of the error. The user's own limit stays."""
    run = variant.task.run
    if variant.interface.replaces_float16 and run.precision == "fp32" and not run.spec.tolerance:
        return replace(run.judge, tolerance=Tolerance.of("fp16"))
    return run.judge


def _inputs(variant: Variant) -> list[Case]:
    task, run = variant.task, variant.task.run
    random = np.random.default_rng([run.spec.seed, len(variant.rejected)])
    first, *own = task.samples[:: -(-len(task.samples) // MOST_SAMPLES_SHIP_CHECKED)]
    unseen = islice(varied(task.graph, task.extremes[0], random, variant.limits), UNSEEN_INPUTS)
    title = "generated" if run.source.generated else "yours"
    known = task.reference.outputs if task.graph is task.original else {}
    return [
        Case(title, first.load(), known, False),
        *(Case(title, each.load(), {}, False) for each in own),
        *(Case(x.name, x.load(), x.expected if x.graph is task.original else {}, True) for x in variant.sought.inputs),
        *(Case(each.name, each.load(), {}, True) for each in variant.rejected),
        *(Case(UNSEEN, feeds, {}, True) for feeds in unseen),
        Case("the first again, as the last call", task.extremes[0], known, False),
    ]


def _with_expected(variant: Variant, inputs: list[Case]) -> Iterator[Case]:
    run = variant.task.run
    session = run.reference({}, variant.task.original).session()
    for case in inputs:
        run.journal.check_clock()
        try:
            yield replace(case, expected=case.expected or session(_given(variant, case.feeds)))
        except ReferenceFailure:
            if not case.is_made_up:
                raise


def _judged(variant: Variant, case: Case, actual: Tensors, ties: list[EarnedTie]) -> tuple[Judgement, bool]:
    """Against the user's model, or else against that with the choices of an earned tie; and whether it took one."""
    task, run, drawn = variant.task, variant.task.run, drawn_outputs(variant.task.graph)
    judge = replace(judge_of(variant), skips_nan=case.is_made_up)

    def against(expected: Tensors) -> Judgement:
        def compared(name: str, value: np.ndarray) -> Judgement:
            if name not in drawn:
                return judge(expected[name].astype(value.dtype), actual[name])
            pair, is_finite = (value, actual[name]), np.isfinite(value).all()
            kinds = (np.array([x.ndim, np.isfinite(x).all() >= is_finite]) for x in pair)
            with_fixed_draws = variant.diagnosis.checks.coverage.worst.values()
            return worst_of([judge(*kinds), *(each for each in with_fixed_draws if each.agrees)])

        return worst_of(compared(name, value) for name, value in case.expected.items())

    if (plain := against(case.expected)).agrees:
        return plain, False
    cured = run.reference(variant.feeds(case.feeds), variant.graph)
    outputs = variant.interface.outputs(case.feeds, cured.outputs)
    if (
        variant.graph is not task.graph
        and not compare_models(run.reference(case.feeds, task.graph), cured, judge, outputs).agrees
    ):
        return plain, False
    granted = next((tie.granted for tie in ties if _is_on(variant, tie.check.feeds, case.feeds)), None)
    if granted is None and judge.worst(case.expected, outputs).agrees:
        return plain, False
    tied = against(variant.interface.outputs(case.feeds, granted) if granted else outputs)
    return (tied, True) if tied.agrees else (plain, False)


def _require_evidence(variant: Variant) -> None:
    """Outputs that were always empty or saturated show nothing, so the nodes behind them must have run alone."""
    graph, operators = variant.task.graph, variant.task.operators
    for blank in variant.sought.blank:
        behind = {node.label for node in graph.upstream([graph.producer[blank.output]], set(graph.nodes))}
        unchecked = operators.unchecked(variant.exact_prober, variant.invariants)
        if labels := sorted(behind.intersection(variant.origins[node.proto].label for node in unchecked)):
            state = "saturated" if blank.is_saturated else "empty"
            text = (
                f"{quoted(blank.output)} is {state} on the sample and on every input made from it, and "
                f"{listed(map(quoted, labels), 3)} could not be checked alone. Give an --input on which it is not."
            )
            raise Stuck(Obstacle(text))


def _losing_inf(variant: Variant) -> set[str]:
    graph, places = variant.graph, variant.task.operators.losing_inf(variant.exact_prober, variant.invariants)
    holders = {graph.producer[path[0][0] if path else key] for path, key in places}
    return _outputs_behind(graph, [name for node in holders for name in node.writes])


def drawn_outputs(graph: Graph) -> set[str]:
    """Those that depend on random numbers, which no two runtimes draw alike."""
    return _outputs_behind(graph, [name for node in graph.nodes if graph.is_random(node) for name in node.writes])


def _outputs_behind(graph: Graph, tensors: list[str]) -> set[str]:
    after = graph.downstream(tensors, set(graph.nodes))
    return {*tensors, *(name for node in after for name in node.writes)} & set(graph.outputs)


def _given(variant: Variant, feeds: Tensors) -> Tensors:
    return {**feeds, **variant.interface.values}


def _is_on(variant: Variant, own: Tensors, feeds: Tensors) -> bool:
    return all(np.array_equal(own[name], x, x.dtype.kind == "f") for name, x in variant.feeds(feeds).items())


def _rejection(case: Case, what: str) -> Stuck:
    sizes = listed((f"{quoted(name)} {shape_text(value.shape)}" for name, value in case.feeds.items()), 4)
    return Stuck(Obstacle(f"The converted files fail their check. On {sizes} ({case.title}), {what}"))
