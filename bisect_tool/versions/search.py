"""A run's reproducers on other releases of its target."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx
from packaging.version import Version

from bisect_tool.errors import BisectError, UsageError
from bisect_tool.graph.model import Graph
from bisect_tool.graph.protos import default_opset
from bisect_tool.progress import Progress
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.opening import open_run
from bisect_tool.runs.reopen import Case, converting_spec_of, reproducer_of
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Answer, Kind, Release, Releases, Result, Step
from bisect_tool.targets import environments
from bisect_tool.targets.registry import parse_target
from bisect_tool.text import printable
from bisect_tool.thresholds import CURED_BELOW, FAINTEST
from bisect_tool.versions.edges import find_edge, summary_of
from bisect_tool.versions.index import releases_from

NO_BUGS = (Kind.TIE, Kind.REFERENCE)


@dataclass(frozen=True)
class _Fault:
    """A reproducer, and how it goes wrong on the release of the run."""

    case: Case
    fails: bool
    threshold: float | None
    """For a fault that only passes the tolerance in the whole model, the error that shows it here."""


class ReleaseSearch:
    """Finds the releases on either side of the run's that get its reproducers right."""

    def __init__(self, result: Result, progress: Progress, **given: str | None) -> None:
        """`given` are keywords of the spec that the user repeats."""
        self._result, self._progress, self._given, self._started = result, progress, given, time.monotonic()
        self._faults: dict[int, _Fault] = {}
        self._answers: dict[str, dict[int, Release]] = {}

    def run(self) -> Result:
        """The result, with `releases` on each finding whose reproducer shows a fault of the target's."""
        result, bad = self._result, self._result.target.version
        cases = {
            number: reproducer_of(result, finding)
            for number, finding in enumerate(result.findings)
            if finding.reproducer and finding.kind not in NO_BUGS
        }
        if not cases:
            raise UsageError("This run has no reproducer of a fault in the target, so there is nothing to search for.")
        self._spec = converting_spec_of(result, result.findings[min(cases)], **self._given)
        if not (package := parse_target(str(self._spec.target)).backend.package):
            raise UsageError("The run's recipe names no package under `requirements`, so it has no releases.")
        with open_run(self._spec, self._progress) as run:
            python = run.launched.python or environments.python_of(run.launched.choice)
            self._faults = {n: found for n, case in cases.items() if (found := self._fault_of(case, run))}
            if not self._faults:
                raise UsageError(f"The reproducer is right on {bad} here. Run bisect-model again on this machine.")
            self._record(bad, self._judge_all(bad, run))
        self._progress.status(f"Listing the releases of {package}")
        wheels_only = ":none:" not in run.launched.choice.backend.install_flags  # TensorRT is published as source.
        later = list(releases_from(package, bad, True, python, wheels_only))
        findings = list(result.findings)
        for number in self._faults:
            ask = partial(self._ask, number)
            newer = find_edge(bad, later, ask)
            newest = [bad, *later][-1]
            older = find_edge(bad, releases_from(package, bad, False, python, wheels_only), ask)
            summary = summary_of(older, newer, (newest, ask(newest)))
            tried = tuple(self._answers[version][number] for version in sorted(self._answers, key=Version))
            findings[number] = replace(findings[number], releases=Releases(summary, tried))
        return replace(result, findings=tuple(findings))

    def _fault_of(self, case: Case, run: OpenRun) -> _Fault | None:
        """An old runtime refuses a newer IR version, so the oldest that still shows the fault is used."""
        for each in (_with_oldest_ir(case), case):
            try:
                probe = self._probe(each, run)
            except ReferenceFailure:
                if each is case:
                    raise
                continue
            if what_is_wrong(probe):
                return _Fault(each, probe.failure is not None, None)
            if probe.error > FAINTEST:
                return _Fault(each, False, probe.error * CURED_BELOW)
        return None

    def _ask(self, number: int, version: str) -> Answer:
        if version not in self._answers:
            try:
                with self._borrowed(version) as run:
                    answers = self._judge_all(version, run)
            except BisectError as error:
                said = printable(str(error).splitlines()[0], 200)
                answers = dict.fromkeys(self._faults, Release(version, Answer.UNTESTABLE, said))
            self._record(version, answers)
        return self._answers[version][number].answer

    def _record(self, version: str, answers: Mapping[int, Release]) -> None:
        self._answers[version] = dict(answers)
        for number, release in answers.items():
            which = f"finding {number + 1}: " if len(self._result.findings) > 1 else ""
            text = printable(f"{which}{self._result.target.name} {version} {release.remark}".strip())
            self._progress.step(Step("release", text, release.answer, round(time.monotonic() - self._started, 2)))

    @contextmanager
    def _borrowed(self, version: str) -> Iterator[OpenRun]:
        """Environments are large, so one that is made for this is removed again."""
        name = f"{str(self._spec.target).partition('==')[0]}=={version}"
        choice = parse_target(name)
        was_there = environments.is_installed(choice)
        self._progress.status(f"Trying {choice}")
        try:
            # For one short use, compiling every module would take most of the time.
            flags = (*choice.backend.install_flags, "--no-compile-bytecode")
            environments.install(replace(choice, backend=replace(choice.backend, install_flags=flags)))
            with open_run(replace(self._spec, target=name, python=None)) as run:
                yield run
        finally:
            if not was_there:
                environments.remove(choice)

    def _judge_all(self, version: str, run: OpenRun) -> dict[int, Release]:
        return {number: Release(version, *self._judge(each, run)) for number, each in self._faults.items()}

    def _judge(self, fault: _Fault, run: OpenRun) -> tuple[Answer, str]:
        probe = self._probe(fault.case, run)
        wrong = what_is_wrong(probe, fault.threshold)
        if not probe.failure:
            return Answer.BAD if wrong else Answer.GOOD, wrong
        said = f"{wrong}: {printable(' '.join(probe.failure.words.split()), 160)}"
        if not fault.fails:
            return Answer.UNTESTABLE, said
        if what_is_wrong(self._probe(_harmless_like(fault.case.graph.model), run)):
            return Answer.UNTESTABLE, f"it cannot run a single Relu of this opset either: {said}"
        return Answer.BAD, said

    def _probe(self, case: Case, run: OpenRun) -> Probe:
        prober = run.prober(run.reference(case.feeds, case.graph))
        return replace(prober.baseline(), tolerance=prober.tolerance.inside())


def _with_oldest_ir(case: Case) -> Case:
    model = onnx.ModelProto()
    model.CopyFrom(case.graph.model)
    needed = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    model.ir_version = min(model.ir_version, max(needed, 8 if model.functions else 4))
    return Case(Graph(model, case.graph.data_folder), case.feeds)


def _harmless_like(source: onnx.ModelProto) -> Case:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2, 4]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Relu", ["x"], ["y"])], "harmless", [x], [y])
    opsets = [onnx.helper.make_opsetid("", default_opset(source))]
    model = onnx.helper.make_model(graph, ir_version=source.ir_version, opset_imports=opsets)
    return Case(Graph(model), {"x": np.arange(-4, 4, dtype=np.float32).reshape(2, 4)})
