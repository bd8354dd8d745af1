"""Why a model does not convert or run: the nodes that the target refuses, or dies on."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.describe import attributes_of
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.patterns import Site, repeats_of
from bisect_tool.graph.protos import declare, default_opset
from bisect_tool.search.classify import classify, refine
from bisect_tool.search.culprit import Culprit, named
from bisect_tool.search.prober import Probe, Prober
from bisect_tool.search.reduce import Judge, reduce
from bisect_tool.search.result import Answer, Kind
from bisect_tool.search.rounds import Round
from bisect_tool.search.shrink import shrunk
from bisect_tool.search.topology import Topology
from bisect_tool.targets.contract import Failure, FailureMode
from bisect_tool.text import counted, printable

MOST_HINTS = 3
MOST_SITE_PROBES = 16
LARGE_GROUP = 16


def fails_like(graph: Graph, symptom: Failure, strictly: bool = True) -> Judge:
    """A slice can fail for reasons of its own, so only the baseline's way of failing counts as bad."""
    known = _vocabulary(graph, symptom.words)

    def judge(probe: Probe) -> Answer:
        failure = probe.failure
        if failure is None:
            return Answer.GOOD
        # Corrupt memory kills a process whenever it happens to be used.
        if failure.how is not symptom.how or (
            failure.stage != symptom.stage and failure.how is not FailureMode.CRASHED
        ):
            return Answer.UNTESTABLE
        same_words = (
            failure.how is not FailureMode.REFUSED or not strictly or _vocabulary(graph, failure.words) <= known
        )
        return Answer.BAD if same_words else Answer.UNTESTABLE

    return judge


def _vocabulary(graph: Graph, words: str) -> set[str]:
    """A message without the names and numbers that change from slice to slice."""
    parts = (part.strip(".:") for part in re.split(r"""[\s'"`(),=\[\]{}|;<>]+""", words))
    names = (graph.by_label, graph.producer, graph.inputs, graph.weights)
    return {part for part in parts if not re.search(r"[\d/]", part) and not any(part in each for each in names)}


@dataclass
class FailureSearch:
    round: Round
    hints: bool
    suspects: Callable[[], list[Node]] = list

    def find(self) -> Culprit:
        prober, symptom = self.round.prober, self.round.baseline.failure
        assert symptom
        prober.hurried = symptom.how is FailureMode.HUNG
        judge = fails_like(prober.graph, symptom)
        probe = self._from_words(symptom, judge) if self.hints else None
        probe = probe or self._from_topology(judge)
        if symptom.how is FailureMode.REFUSED and (probe is None or len(probe.nodes) > LARGE_GROUP):
            judge = fails_like(prober.graph, symptom, strictly=False)
            probe = self._from_topology(judge) or probe
        prober.hurried = False
        if probe and symptom.how is FailureMode.HUNG:
            probe = prober.vary(probe)  # With the full time, in case it was merely slow.
        if probe is None or judge(probe) is not Answer.BAD:
            culprit = Culprit(Kind.UNEXPLAINED, prober, tuple(self.suspects()))
            culprit.unsettled("bisect", "The failure first shows at these nodes, but no part of the model fails alone.")
            return culprit
        return self._wrong_shape_in(probe) or self._culprit(probe, judge)

    def _from_words(self, symptom: Failure, judge: Judge) -> Probe | None:
        """Converters often name the node or its operator, and then one small conversion settles it."""
        prober = self.round.prober
        said = set(re.findall(r"[a-z][a-z0-9]*", symptom.words.lower()))
        nodes = [node for node in sorted(self.round.active) if not prober.graph.is_static(node)]
        by_name = [node for node in nodes if len(node.label) > 3 and node.label in symptom.words]
        for node in (by_name or [node for node in nodes if node.op_type.lower() in said])[:MOST_HINTS]:
            if probe := reduce(prober, [node], [node], judge, (), 0):
                return probe
        return None

    def _from_topology(self, judge: Judge) -> Probe | None:
        topology = Topology(self.round)
        self.suspects = lambda: topology.suspects
        boundary = topology.bisect(judge)
        scope = set(boundary.probe.nodes)
        # A failure can need an inner tensor to be an output, as it was in the part that failed.
        for watch in ((), boundary.probe.expected):
            if probe := reduce(self.round.prober, boundary.suspects, scope, judge, watch, len(scope)):
                return probe
        return None

    def _wrong_shape_in(self, group: Probe) -> Culprit | None:
        """A node or a fusion that gives the wrong shape makes an innocent node fail further on."""
        prober, before = self.round.prober, group.nodes[:-1][:LARGE_GROUP]
        parts = [*([node] for node in before), *(before[:count] for count in range(2, len(before) + 1))]
        part = next((each for each in parts if _misshapen(prober.alone(each)) is Answer.BAD), None)
        if part is None:
            return None
        probe = reduce(prober, part, part, _misshapen, (), 0)
        culprit = classify(prober, probe, prober.tolerance.relative) if probe else None
        if culprit is None or culprit.kind in (Kind.TIE, Kind.DRIFT):
            return None
        culprit.supported("together", f"Together with the nodes after it, {named(group.nodes)}, {group.failure}.")
        refine(culprit)
        return culprit

    def _culprit(self, probe: Probe, judge: Judge) -> Culprit:
        prober, failure = self.round.prober, probe.failure
        assert failure
        kind = Kind.UNSUPPORTED if failure.how is FailureMode.REFUSED else Kind.CRASH
        culprit = Culprit(kind, prober, probe.nodes, probe)
        culprit.supported("alone", f"Converted alone, it fails as the whole model does: {failure}.")
        if failure.how is FailureMode.CRASHED and (broken := self._only_broken_node(probe)):
            culprit.nodes, culprit.experiments = broken.nodes, []
            culprit.supported(
                "together", f"With {named(probe.nodes)} around it, {failure}. The others are right alone."
            )
            culprit.supported("alone", f"Alone, {broken.failure or 'it gives wrong values'}, as corrupt memory can.")
            return culprit
        if len(probe.nodes) > 1:
            culprit.supported("apart", "With any one of these nodes left out, it no longer fails that way.")
        if failure.how is not FailureMode.HUNG:
            culprit.repeats = self._repeats(probe, judge)
            culprit.probe = shrunk(prober, probe, judge)
        return culprit

    def _only_broken_node(self, group: Probe) -> Probe | None:
        """A node that goes out of bounds may need neighbours to crash. Alone it then fails in some other way."""
        prober = self.round.prober
        singles = [prober.alone([node]) for node in group.nodes] if 1 < len(group.nodes) <= LARGE_GROUP else []
        broken = [each for each in singles if each.answer(prober.gross) is not Answer.GOOD]
        if len(broken) != 1:
            return None
        failure = broken[0].failure
        return broken[0] if failure is None or failure.stage == "run" else None

    def _repeats(self, probe: Probe, judge: Judge) -> list[Site]:
        """Sites with the same attributes, types and shapes share one probe."""
        prober = self.round.prober
        answers = {_form(prober, probe.nodes): Answer.BAD}
        candidates = repeats_of(prober.graph, probe.nodes, self.round.active)
        for site in candidates:
            if _form(prober, site) not in answers and len(answers) <= MOST_SITE_PROBES:
                prober.journal.doing(f"Trying the same pattern at {named(site)}")
                answers[_form(prober, site)] = judge(prober.alone(site))
        sites = [site for site in candidates if answers.get(_form(prober, site)) is Answer.BAD]
        if candidates:
            prober.journal.record("prove", f"{len(sites):,} of {counted(len(candidates), 'similar site')} fail too")
        return sites


def _misshapen(probe: Probe) -> Answer:
    if probe.failure:
        return Answer.UNTESTABLE
    wrong = any(value.shape != probe.expected[name].shape for name, value in probe.actual.items())
    return Answer.BAD if wrong else Answer.GOOD


def _form(prober: Prober, site: Site) -> str:
    def tensor(name: str) -> object:
        if name not in prober.values:
            return list(prober.graph.initializers[name].dims) if name in prober.graph.initializers else None
        return prober.values[name].shape, prober.values[name].dtype.name, name in prober.graph.static

    return repr(
        [
            (node.label if prober.graph.has_body(node) else attributes_of(node.proto), [*map(tensor, node.reads)])
            for node in site
        ]
    )


def _refuses_without_inputs(prober: Prober, relu: Probe) -> Culprit | None:
    model = onnx.ModelProto()
    model.CopyFrom(relu.model)
    del model.graph.input[:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in relu.feeds.items())
    if (constant := prober.vary(relu, model, {})).failure is None:
        return None
    culprit = Culprit(Kind.UNSUPPORTED, prober, (), constant, proved=True)
    culprit.supported("trivial", "One Relu runs on an input, and fails on a constant.")
    return culprit


def refuses_everything(prober: Prober, baseline: Probe) -> Culprit | None:
    """Before blaming a node, see that the target can run anything at all. Raises if it cannot."""
    source = prober.graph.model

    def trivial(ir_version: int, opset: int, **settings: object) -> Probe:
        value = np.array([[-1, 2, -3, 4]], np.float32)
        node = onnx.helper.make_node("Relu", ["before_relu"], ["y"], name="relu")
        graph = onnx.helper.make_graph([node], "trivial", [declare(node.input[0], value)], [declare("y", value)])
        model = onnx.helper.make_model(
            graph, ir_version=ir_version, opset_imports=[onnx.helper.make_opsetid("", opset)]
        )
        return prober.vary(baseline, model, {node.input[0]: value}, **settings)

    prober.journal.doing("Checking that the target can run anything")
    opset = max(default_opset(source), 7)
    same = trivial(source.ir_version, opset)
    if same.failure is None:
        return None if baseline.feeds else _refuses_without_inputs(prober, same)
    said = printable(" ".join(same.failure.words.splitlines()), 400)
    if trivial(7, 13).failure is None:
        culprit = Culprit(Kind.UNSUPPORTED, prober, (), same, proved=True)
        culprit.supported(
            "trivial", f"One Relu fails at IR version {source.ir_version} and opset {opset}, and runs at 7 and 13."
        )
        return culprit
    if prober.target.options and trivial(7, 13, options={}).failure is None:
        raise UsageError(
            f"The target fails on any model with these --option values: {said}\n"
            "`bisect-model targets` lists its options."
        )
    if prober.target.precision != "fp32" and trivial(7, 13, precision="fp32").failure is None:
        raise SetupError(f"The target cannot run any {prober.target.precision} model on this machine: {said}")
    raise SetupError(
        f"The target fails even on a model of one Relu, so its set-up or --probe-timeout is at fault: {said}"
    )
