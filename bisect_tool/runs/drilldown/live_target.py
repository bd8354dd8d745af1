"""The run's target, started when it is first needed, and the experiments that a user can ask of it."""

import itertools
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bisect_tool.errors import BisectError, SetupError
from bisect_tool.graph.model import Node
from bisect_tool.graph.nested import Entry, Scope
from bisect_tool.graph.slicing import inferred_shapes
from bisect_tool.graph.tensors import TemporaryFolder
from bisect_tool.inputs.read import read_inputs
from bisect_tool.inputs.specs import input_specs
from bisect_tool.runs.drilldown.measurements import ConvertedGraph
from bisect_tool.runs.folder import INPUTS, place_in, tolerance_of
from bisect_tool.runs.open_run import OpenRun
from bisect_tool.runs.opening import open_run, target_name
from bisect_tool.runs.reopen import spec_of
from bisect_tool.runs.reproducer import write_reproducer
from bisect_tool.search.explain.body_runs import bodies_of
from bisect_tool.search.probes.journal import Journal
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.reduce.classify import classify
from bisect_tool.search.reduce.reproducers import Reproducer
from bisect_tool.search.result import Answer, Kind, Result, Support
from bisect_tool.targets import environments
from bisect_tool.targets.converter import Converter
from bisect_tool.targets.registry import parse_target
from bisect_tool.text import printable

SAVED = "saved"


@dataclass(frozen=True, eq=False)
class Probed:
    """What some nodes gave when they were converted alone."""

    probe: Probe
    fair_choice: bool
    """It differs from the reference only in how it breaks a tie."""


@dataclass(frozen=True)
class Saved:
    """A reproducer that the user saved from the explorer."""

    folder: Path
    nodes: int
    shows_fault: bool
    has_script: bool


class LiveTarget:
    """The run's target again, never installed. For one thread at a time, but for `obstacle` and `cancel`."""

    def __init__(self, result: Result, **given: Any) -> None:
        """`given` are keywords of the spec that the user repeats."""
        self._result, self._given = result, given
        self._cleanup = ExitStack()
        self._journal = Journal()
        self._run: OpenRun | None = None
        self._probers: dict[Scope, tuple[Prober, str]] = {}
        self._converted: dict[Scope, ConvertedGraph] = {}

    def report_to(self, on_status: Callable[[str], None]) -> None:
        self._journal.on_status = on_status

    def obstacle(self, entry: Entry) -> str | None:
        """Why nothing can be run for this node, if that is known without trying."""
        if entry.scope is None:
            return "It needs the run's model. Name that with --model PATH."
        if entry.is_constant:
            return "A Constant is a weight, and there is nothing to run."
        assert self._result.folder
        if not (self._result.folder / (inputs := _inputs_of(entry.scope))).is_file():
            return f"It needs {printable(inputs, 80)}, which the run folder lacks."
        return self._missing_target

    @property
    def other_version(self) -> str | None:
        """The target's version, once it has started and if it is not the run's."""
        started = self._run.converter.version if self._run and self._run.converter else None
        return None if started == self._result.target.version else started

    def converted(self, scope: Scope, failing: list[Node]) -> ConvertedGraph:
        """If the target cannot run the whole graph, the rest of it without the `failing` nodes."""
        if scope not in self._converted:
            prober, where = self._prober(scope)
            self._journal.doing("Converting and running the model")
            converted = ConvertedGraph(prober, _whole(prober), where)
            if converted.baseline.failure and failing:
                rest = converted.round.without(prober.graph.by_label[node.label] for node in failing)
                where += ", with the reference in place of the failing nodes"
                converted = ConvertedGraph(prober, rest.baseline, where)
            self._converted[scope] = converted
        return self._converted[scope]

    def probe(self, entries: list[Entry]) -> Probed:
        """These nodes of one graph, converted by themselves and fed the reference's values."""
        assert entries[0].scope
        prober = self._prober(entries[0].scope)[0]
        self._journal.doing("Converting it alone")
        probe = prober.alone([prober.graph.by_label[entry.node.label] for entry in entries if entry.node])
        if probe.expected and probe.failure and probe.failure.is_unavailable:
            raise SetupError(f"It cannot be run alone, since {prober.target.title} cannot be cut there.")
        if not probe.expected:
            raise SetupError("It has no output that can be compared.")
        wrong = len(entries) == 1 and probe.answer() is Answer.BAD
        return Probed(probe, wrong and classify(prober, probe, prober.tolerance.relative).kind is Kind.TIE)

    def save(self, entries: list[Entry], title: str) -> Saved:
        probe, scope = self.probe(entries).probe, entries[0].scope
        assert scope
        prober = self._prober(scope)[0]
        if not isinstance(converter := prober.target, Converter):
            raise SetupError(f"No script can make {converter.title} again, so there is no reproducer.")
        self._journal.doing("Writing the reproducer and running it")
        shown = (probe.feeds, probe.expected, probe.actual, probe.failure, prober.tolerance.relative)
        draft = TemporaryFolder(converter.worker.scratch)  # So that quitting leaves no half-written folder.
        checked = write_reproducer(
            draft.path / "draft", Reproducer(probe.model, prober.graph.data_folder, *shown), converter
        )
        self._journal.check_clock()
        folder = self._free_folder(title)
        shutil.copytree(draft.path / "draft", folder, dirs_exist_ok=True)
        return Saved(folder, len(entries), probe.answer() is not Answer.GOOD, checked.outcome is Support.SUPPORTS)

    def cancel(self) -> None:
        """From any thread: make the experiment in progress, and every later one, end with an exception."""
        self._journal.deadline = 0
        if self._run and self._run.converter:
            self._run.converter.worker.stop()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _missing_target(self) -> str | None:
        try:
            spec = spec_of(self._result, **self._given)
            choice = parse_target(target_name(spec))
        except BisectError as error:
            return str(error)
        if spec.python or environments.is_installed(choice):
            return None
        return f"{choice} is not installed. Run `bisect-model targets install {choice}`, or give --python PATH."

    def _opened(self, scope: Scope) -> OpenRun:
        if self._run is None:
            self._journal.doing(f"Starting {printable(self._result.target.name, 40)}")
            shown = (each for each in self._result.findings if scope.reproducer and each.reproducer == scope.reproducer)
            self._run = self._cleanup.enter_context(open_run(spec_of(self._result, next(shown, None), **self._given)))
        return self._run

    def _prober(self, scope: Scope) -> tuple[Prober, str]:
        if scope not in self._probers:
            self._probers[scope] = self._body_prober(scope, scope.holder) if scope.holder else self._root_prober(scope)
        return self._probers[scope]

    def _root_prober(self, scope: Scope) -> tuple[Prober, str]:
        feeds = read_inputs(place_in(self._result, _inputs_of(scope)), input_specs(scope.graph))
        run = self._opened(scope)
        prober = replace(
            run.prober(run.reference(feeds, scope.graph)), journal=self._journal, tolerance=tolerance_of(self._result)
        )
        if any(cause.kind == "shapes" for finding in self._result.findings for cause in finding.causes):
            prober.dynamic_shapes = inferred_shapes(scope.graph)
        self._journal.doing("Running every node in the reference")
        prober.values  # noqa: B018  # Computed here, so that the status says so.
        return prober, "in the reproducer" if scope.reproducer else "in the whole model"

    def _body_prober(self, scope: Scope, holder: Entry) -> tuple[Prober, str]:
        """A loop's first wrong iteration, or else its first."""
        assert holder.scope and holder.node
        outer = self._prober(holder.scope)[0]
        first = None
        try:
            runs = bodies_of(outer, outer.graph.by_label[holder.node.label], untaken=True)
            for number, (text, graph, feeds) in enumerate(runs):
                if holder.op_type == "If" and not text.endswith(scope.name):
                    continue
                self._journal.doing(f"Converting {text} alone")
                prober = outer.around(graph, feeds, outer.tolerance.inside())
                prober.values  # noqa: B018  # Before it is shared with a thread that only reads.
                untaken = ", which these inputs do not take" if holder.op_type == "If" and number else ""
                found = prober, f"in {text.replace('its ', 'the ')} alone{untaken}"
                if holder.op_type == "If" or _whole(prober).answer() is not Answer.GOOD:
                    return found
                first = first or found
        except KeyError:
            raise SetupError("This body uses a value that cannot be fed, so it cannot be run by itself.") from None
        if first is None:
            raise SetupError("On these inputs this body never runs.")
        return first

    def _free_folder(self, title: str) -> Path:
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", title)[-60:].strip("_")
        parent = place_in(self._result, SAVED)
        parent.mkdir(exist_ok=True)
        number = next(each for each in itertools.count(1) if not any(parent.glob(f"{each}-*")))
        (folder := parent / f"{number}-{stem or 'node'}").mkdir()
        return folder


def _inputs_of(scope: Scope) -> str:
    return f"{scope.reproducer}/{INPUTS}" if scope.reproducer else INPUTS


def _whole(prober: Prober) -> Probe:
    graph = prober.graph
    return prober.baseline() if prober.untouched else prober.probe(graph.operators, graph.frontier(graph.operators))
