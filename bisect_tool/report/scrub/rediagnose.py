"""Finds random values on which a fault still shows, and diagnoses the scrubbed model from scratch."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from bisect_tool.compare.difference import differs, error_of
from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.files import save_model
from bisect_tool.graph.protos import all_nodes
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import ReferenceFailure, run_reference
from bisect_tool.report.scrub.constants import keepable
from bisect_tool.report.scrub.rewrite import Scrubbed, scrubbed, side_by_side
from bisect_tool.report.scrub.values import Style
from bisect_tool.runs.folder import tolerance_of
from bisect_tool.runs.opening import open_run
from bisect_tool.runs.reopen import converting_spec_of, reproducer_of
from bisect_tool.runs.stored import reproducer_pair
from bisect_tool.search.result import Finding, Kind, Result
from bisect_tool.spec import RunSpec
from bisect_tool.targets.contract import Job, Target, spec_of
from bisect_tool.text import quoted
from bisect_tool.thresholds import ROUNDING

MODEL = "scrubbed.onnx"
MOST_DIAGNOSES = 3
MOST_CONSTANTS_TRIED = 16
PROBE_SECONDS = 60
NOTE = "This run is of a stand-in for a private model, with random weights, inputs and names."

Diagnose = Callable[[RunSpec, Path], Result]
"""The main job, into a folder."""


@dataclass(frozen=True)
class ScrubbedRun:
    """The run of a scrubbed model, which never saw the original, and the values that scrubbing left as they were."""

    result: Result
    kept: tuple[str, ...]


def scrub(result: Result, scratch: Path, diagnose: Diagnose, say: Callable[[str], None], **given: Any) -> ScrubbedRun:
    """Raises unless every finding comes back. `given` are keywords of the spec that the user repeats."""
    if not result.findings or not all(each.reproducer for each in result.findings):
        lack = "no finding" if not result.findings else "a finding without a reproducer"
        raise UsageError(f"--scrub needs a fault to keep, and this run has {lack}. Nothing was written.")
    scrubbers = [_Scrubber(result, finding, number) for number, finding in enumerate(result.findings, 1)]
    tolerance = min(scrubber.tolerance.relative for scrubber in scrubbers)
    lost, instead = None, ""
    spec = converting_spec_of(result, result.findings[0], **given)
    # A cached probe prints nothing for the log.
    again = replace(spec, model=scratch / MODEL, tolerance=tolerance, find_all=len(scrubbers) > 1, cache=False)
    with open_run(spec) as run:
        target = run.target
        say("Trying random weights, inputs and names on the target")
        candidates = [scrubber.candidates(target) for scrubber in scrubbers]
        for attempt in range(MOST_DIAGNOSES):
            parts = [next(each, None) for each in candidates]
            if None in parts:
                lost = lost or result.findings[parts.index(None)]
                break
            whole = side_by_side([part for part in parts if part])
            save_model(whole.model, scratch / MODEL)
            say("The symptom is still there. Diagnosing the scrubbed model")
            found = diagnose(replace(again, inputs=whole.feeds), scratch / f"run{attempt}")
            missing = [one for one in result.findings if not any(same_fault(one, each) for each in found.findings)]
            if not missing and found.complete:
                options = [f"--option {key}={value}" for key, value in result.target.options.items()]
                setup = replace(found.setup, inputs="random, from bundle --scrub")
                return ScrubbedRun(
                    replace(found, setup=setup, warnings=(NOTE, *found.warnings)), (*whole.kept, *options)
                )
            lost = (missing or result.findings)[0]
            kinds = " and ".join(each.kind for each in found.findings) or found.verdict
            instead = f"The scrubbed model's run gives: {(found.reason or kinds).removesuffix('.')}."
            if missing and any(each.kind is lost.kind for each in found.findings):
                instead = "The scrubbed model has a finding of that kind too, but its nodes, cause or proof differ."
        assert lost
        if not instead:
            shows = scrubbers[result.findings.index(lost)].shows_unscrubbed(target)
            instead = "It needs the model's own values." if shows else "Here, its reproducer alone does not show it."
    raise SetupError(_fault_lost_text(lost, instead))


def _fault_lost_text(lost: Finding, instead: str) -> str:
    where = f" at {quoted(lost.nodes[-1])}" if lost.nodes else ""
    return (
        f"The {lost.kind} finding{where} does not survive random weights and inputs, so nothing was written.\n"
        f"{instead} If the real values may be shared, leave out --scrub."
    )


def same_fault(original: Finding, found: Finding) -> bool:
    """Random values can bring out another fault of the same nodes, which must not pass for this one."""

    def marks(finding: Finding) -> tuple[object, ...]:
        # A call of a function has been renamed. A drift lists whichever nodes happened to round worst.
        operators = Counter(each.op_type for each in finding.operators if onnx.defs.has(each.op_type))
        wrong_shape = any(each.shape != each.target_shape for each in finding.differences)
        nodes = None if finding.kind is Kind.DRIFT else (len(finding.nodes), operators)
        return finding.kind, nodes, wrong_shape, _is_exact_tie(finding)

    def cures(finding: Finding) -> set[str]:
        settings = (each.text for each in finding.causes if each.kind in ("attribute", "switch"))
        return {name for text in settings for name in re.findall(r"(\w+)=", text)} | {
            each.option for each in finding.causes if each.option
        }

    def runs(finding: Finding) -> bool:
        return any(each.name == "reproducer" and each.outcome == "supports" for each in finding.experiments)

    return (
        marks(original) == marks(found)
        and cures(original) <= cures(found)
        and found.proved >= original.proved
        and runs(found) >= runs(original)
    )


def _is_exact_tie(finding: Finding) -> bool:
    """Equal values that are taken in another order, as against nearly equal ones that noise swaps."""
    return finding.tie is not None and finding.tie.gap == 0


class _Scrubber:
    """One finding's reproducer, and a quick check of whether a scrubbed form of it still goes wrong."""

    def __init__(self, result: Result, finding: Finding, number: int) -> None:
        case = reproducer_of(result, finding)
        self._model, self._feeds, self._number = case.graph.model, case.feeds, number
        self._styles = sorted(Style, key=lambda style: (style is Style.COARSE) != _is_exact_tie(finding))
        self._fails = finding.words is not None
        pairs = [pair for name in case.graph.outputs if (pair := reproducer_pair(result, finding, name))]
        self._finite = bool(pairs) and all(np.isfinite(pair.reference).all() for pair in pairs)
        self.tolerance = tolerance_of(result)
        # A faint fault passes the tolerance only where a model repeats it. Alone, it needs a finer one.
        error = max((error_of(pair.reference, pair.target, self.tolerance) for pair in pairs), default=0)
        # Nodes that magnify it in the reproducer may not do so with random values.
        error = min(error, max((each.error for each in finding.differences), default=0) or error)
        if 0 < error < 10 * self.tolerance.relative and finding.kind in (Kind.OPERATOR, Kind.FUSION):
            self.tolerance = self.tolerance.at(float(f"{max(error / 10, ROUNDING[result.target.precision]):.1g}"))
        names = {name for node in all_nodes(self._model) for name in (node.name, *node.input, *node.output)}
        names |= {*finding.nodes, *(each.tensor for each in result.outputs)}
        for key, value in result.target.options.items():
            if any(len(word) > 2 and word in names for word in re.split(r"""[\s,:"'\[\]{}]+""", value)):
                raise UsageError(f"--scrub cannot rename what --option {quoted(key)} names. Run again without it.")

    def candidates(self, target: Target) -> Iterator[Scrubbed]:
        """Those that keep the least come first."""
        allowed = keepable(self._model, self._feeds)
        extras = dict.fromkeys([(), allowed.integers, (*allowed.scalars, *allowed.integers)])
        for extra, style in product(extras, self._styles):
            keep = {*allowed.defining, *extra}
            if best := self._going_wrong(target, keep, style):
                for name in extra[:MOST_CONSTANTS_TRIED]:
                    if fewer := self._going_wrong(target, keep - {name}, style):
                        best, keep = fewer, keep - {name}
                yield best

    def _going_wrong(self, target: Target, keep: Collection[str], style: Style) -> Scrubbed | None:
        candidate = scrubbed(self._model, self._feeds, keep, style, self._number)
        return candidate if self._shows(target, candidate.model, candidate.feeds) else None

    def shows_unscrubbed(self, target: Target) -> bool:
        return self._shows(target, self._model, self._feeds)

    def _shows(self, target: Target, model: onnx.ModelProto, feeds: Tensors) -> bool:
        try:
            expected = run_reference(model, feeds)
        except ReferenceFailure:
            return False
        if self._finite and not all(np.isfinite(value).all() for value in expected.values()):
            return False
        outputs = [spec_of(name, value) for name, value in expected.items()]
        outcome = target.run(Job(model, feeds, outputs, timeout=PROBE_SECONDS))
        if outcome.failure:
            return self._fails
        wrong = any(differs(expected[name], value, self.tolerance) for name, value in outcome.values.items())
        return wrong and not self._fails
