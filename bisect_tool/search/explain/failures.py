"""Why a model does not convert or run: the nodes that the target refuses, or dies on."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np
import onnx

from bisect_tool.errors import SetupError, UsageError
from bisect_tool.graph.model import Graph, Node
from bisect_tool.graph.patterns import Signature, Site, repeats_of, signature_of
from bisect_tool.graph.protos import default_opset, one_node_model
from bisect_tool.search.bisect.axes import groups_with_axes, refused_axes
from bisect_tool.search.bisect.topology import Topology
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.halving import first_bad
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.probes.side_by_side import in_turn
from bisect_tool.search.reduce.classify import classify
from bisect_tool.search.reduce.nodes import Judge, ask_about, reduce
from bisect_tool.search.reduce.refine import refine
from bisect_tool.search.reduce.shrink import shrunk
from bisect_tool.search.result import Answer
from bisect_tool.targets.contract import Capability, Failure, FailureMode
from bisect_tool.text import counted, printable
from bisect_tool.thresholds import MOST_HINTS, MOST_SITE_PROBES, NEIGHBOURHOOD, NODES_AN_OPERATOR


def fails_like(graph: Graph, symptom: Failure, strictly: bool = True) -> Judge:
    """A slice can fail for reasons of its own, so only the baseline's way of failing counts as bad."""
    known = _vocabulary(graph, symptom.words)

    def judge(probe: Probe) -> Answer:
        failure = probe.failure
        if failure is None or failure.is_unavailable:
            return Answer.UNTESTABLE if failure else Answer.GOOD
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


def at_stage(judge: Judge, like: Probe) -> Judge:
    """A smaller form of a failing probe must fail in the same step: the converter, or the runtime."""
    stage = like.failure and like.failure.stage
    return lambda each: Answer.UNTESTABLE if each.failure and each.failure.stage != stage else judge(each)


def _vocabulary(graph: Graph, words: str) -> set[str]:
    """A message without the names and numbers that change from slice to slice."""
    parts = (part.strip(".:") for part in re.split(r"""[\s'"`(),=\[\]{}|;<>]+""", words))
    names = (graph.by_label, graph.producer, graph.inputs, graph.weights)
    return {part for part in parts if not re.search(r"[\d/]", part) and not any(part in each for each in names)}


@dataclass
class FailureSearch:
    """One round's search for the fewest nodes that fail as the baseline does."""

    round: Round
    hints: bool
    suspects: Callable[[], list[Node]] = list

    def find(self) -> Culprit:
        prober, symptom = self.round.prober, self.round.baseline.failure
        assert symptom
        if not prober.can(Capability.SLICES):
            return Culprit(prober).add(Fact.SURVEY_IMPOSSIBLE, failure=symptom)
        prober.hurried = symptom.how is FailureMode.HUNG
        judge = fails_like(prober.graph, symptom)
        topology = Topology(self.round)
        probe = self._from_hints(_hinted(self.round, symptom), topology, judge) if self.hints else None
        probe = probe or (self._from_operators(judge) if self.hints else None)
        probe = probe or self._from_topology(topology, judge)
        if symptom.how is FailureMode.REFUSED and (probe is None or len(probe.nodes) > MOST_SITE_PROBES):
            judge = fails_like(prober.graph, symptom, strictly=False)
            probe = self._from_topology(topology, judge) or probe
        prober.hurried = False
        if probe and symptom.how is FailureMode.HUNG:
            probe = prober.vary(probe)  # With the full time, in case it was merely slow.
        if probe is None or judge(probe) is not Answer.BAD:
            return Culprit(prober, tuple(self.suspects())).add(Fact.NO_PART_FAILS)
        culprit = self._wrong_shape_in(probe) or self._culprit(probe, judge)
        if culprit.probe and culprit.probe.failure and culprit.probe.failure.stage != symptom.stage:
            culprit.add(Fact.CRASHES_AT_OTHER_STAGE)
        return culprit

    def _from_hints(self, hinted: list[Node], topology: Topology, judge: Judge) -> Probe | None:
        """Converters often name the node or its operator, and then a few small conversions settle it."""
        prober = self.round.prober
        for probe in in_turn(prober, (prober.alone([node]) for node in hinted[:MOST_HINTS])):
            if ask_about(prober, probe, judge) is Answer.BAD:
                return probe
        before = {node for node in self.round.active if len(hinted) == 1 and not hinted[0] < node}
        if len(before) <= NEIGHBOURHOOD:  # Bisecting so few costs no more.
            return None
        topology.check_shapes(judge)
        return reduce(prober, hinted, before, judge, (), NEIGHBOURHOOD)

    def _from_operators(self, judge: Judge) -> Probe | None:
        """The first node of each operator, side by side. Those are few and small, where a bisected half is not."""
        prober, firsts = self.round.prober, dict[str, Node]()
        for node in (each for each in sorted(self.round.active) if not prober.graph.is_static(each)):
            firsts.setdefault(node.op_type, node)
        nodes = list(firsts.values())
        if len(nodes) * NODES_AN_OPERATOR > len(self.round.active) or prober.hurried:
            return None

        def ask(count: int, *_: int) -> Answer:
            return ask_about(prober, prober.alone(nodes[:count]), judge)

        if not nodes or ask(len(nodes)) is not Answer.BAD:
            return None
        probe = prober.alone([nodes[first_bad(0, len(nodes), ask)[1] - 1]])
        return probe if ask_about(prober, probe, judge) is Answer.BAD else None

    def _from_topology(self, topology: Topology, judge: Judge) -> Probe | None:
        self.suspects = lambda: topology.suspects
        boundary = topology.bisect(lambda probe: Answer.GOOD if self._gets_further(probe) else judge(probe))
        scope = set(boundary.probe.nodes)
        # A failure can need an inner tensor to be an output, as it was in the part that failed.
        for watch in ((), boundary.probe.expected):
            if probe := reduce(self.round.prober, boundary.suspects, scope, judge, watch, len(scope)):
                return probe
        return None

    def _gets_further(self, probe: Probe) -> bool:
        """A part that the converter took does not hold what the converter fails on, whatever the runtime then says."""
        symptom, failure = self.round.baseline.failure, probe.failure
        assert symptom
        return bool(
            symptom.stage == "convert" and failure and failure.stage == "run" and failure.how is FailureMode.REFUSED
        )

    def _wrong_shape_in(self, group: Probe) -> Culprit | None:
        """A node or a fusion that gives the wrong shape makes an innocent node fail further on."""
        prober, before = self.round.prober, group.nodes[:-1][:MOST_SITE_PROBES]
        parts = [*([node] for node in before), *(before[:count] for count in range(2, len(before) + 1))]
        probes = in_turn(prober, map(prober.alone, parts))
        part = next((each.nodes for each in probes if _misshapen(each) is Answer.BAD), None)
        if part is None:
            return None
        probe = reduce(prober, part, part, _misshapen, (), 0)
        culprit = classify(prober, probe, prober.tolerance.relative) if probe else None
        if culprit is None or culprit.is_noise:
            return None
        culprit.add(Fact.FAILS_LATER_NODES, nodes=group.nodes, failure=group.failure)
        refine(culprit)
        return culprit

    def _culprit(self, probe: Probe, judge: Judge) -> Culprit:
        prober, failure = self.round.prober, probe.failure
        assert failure
        if failure.how is FailureMode.CRASHED and (broken := self._only_broken_node(probe)):
            culprit = Culprit(prober, broken.nodes, probe)
            return culprit.add(Fact.CRASHES_ITS_NEIGHBOURS, nodes=probe.nodes, failure=failure)
        axes = refused_axes(prober, probe)
        sites = groups_with_axes(self.round, axes) if axes else []
        if group := next((site for site in sites if probe.nodes[0] in site), None):
            probe = whole if ask_about(prober, whole := prober.alone(group), judge) is Answer.BAD else probe
        culprit = Culprit(prober, probe.nodes, probe).add(Fact.FAILS_ALONE, failure=probe.failure)
        if axes:
            culprit.add(Fact.TOO_MANY_AXES, count=axes)
        elif len(probe.nodes) > 1:
            culprit.add(Fact.FAILS_ONLY_TOGETHER)
        if prober.target.precision == "int8" and prober.target.fresh:
            floating = prober.vary(probe, precision=prober.target.widest)
            culprit.add(Fact.FAILS_IN_FLOAT_TOO if floating.failure else Fact.RUNS_IN_FLOAT)
        if failure.how is not FailureMode.HUNG:
            others = [site for site in sites if site != probe.nodes] if probe.nodes in sites else []
            culprit.repeats = self._repeats(
                probe, judge, others or repeats_of(prober.graph, probe.nodes, self.round.active)
            )
            culprit.probe = shrunk(prober, probe, at_stage(judge, probe))
        return culprit

    def _only_broken_node(self, group: Probe) -> Probe | None:
        """A node that goes out of bounds may need neighbours to crash. Alone it then fails in some other way."""
        prober = self.round.prober
        singles = [prober.alone([node]) for node in group.nodes] if 1 < len(group.nodes) <= MOST_SITE_PROBES else []
        broken = [each for each in in_turn(prober, singles) if each.answer(prober.gross) is not Answer.GOOD]
        if len(broken) != 1:
            return None
        failure = broken[0].failure
        return broken[0] if failure is None or failure.stage == "run" else None

    def _repeats(self, probe: Probe, judge: Judge, candidates: list[Site]) -> list[Site]:
        """Sites with the same attributes, types and shapes share one probe."""
        prober = self.round.prober
        answers = {_signatures(prober, probe.nodes): Answer.BAD}
        new: dict[tuple[Signature, ...], Site] = {}
        for site in candidates:
            if (key := _signatures(prober, site)) not in answers and len(new) < MOST_SITE_PROBES:
                new.setdefault(key, site)
        for key, alone in zip(new, in_turn(prober, map(prober.alone, new.values())), strict=True):
            prober.journal.doing(f"Trying the same pattern at {named(new[key])}")
            answers[key] = judge(alone)
        sites = [site for site in candidates if answers.get(_signatures(prober, site)) is Answer.BAD]
        if candidates:
            prober.journal.record("prove", f"{len(sites):,} of {counted(len(candidates), 'similar site')} fail too")
        return sites


def _hinted(round_: Round, symptom: Failure) -> list[Node]:
    """The nodes that the error names, or else those whose operator it names, or the functions that raised it do."""
    prober = round_.prober
    nodes = [node for node in sorted(round_.active) if not prober.graph.is_static(node)]
    if by_name := [node for node in nodes if len(node.label) > 3 and node.label in symptom.words]:
        return by_name
    for text in (symptom.words, " ".join(symptom.raised_in)):
        said = set(re.findall(r"[a-z][a-z0-9]*", text.lower()))
        if by_operator := [node for node in nodes if node.op_type.lower() in said]:
            return _varied(prober, by_operator)
    return []


def _varied(prober: Prober, nodes: list[Node]) -> list[Node]:
    """The first node, then one of each other kind, those of the most axes first: converters lack those most often."""

    def ranks(node: Node) -> tuple[int, ...]:
        return tuple(prober.values[name].ndim for name in (*node.writes, *node.reads) if name in prober.values)

    kinds: dict[object, Node] = {}
    for node in nodes:
        kinds.setdefault((signature_of(node), ranks(node)), node)
    others = sorted(list(kinds.values())[1:], key=lambda node: -max(ranks(node), default=0))
    return list(dict.fromkeys([*nodes[:1], *others, *nodes]))


def _misshapen(probe: Probe) -> Answer:
    if probe.failure:
        return Answer.UNTESTABLE
    wrong = any(value.shape != probe.expected[name].shape for name, value in probe.actual.items())
    return Answer.BAD if wrong else Answer.GOOD


def _signatures(prober: Prober, site: Site) -> tuple[Signature, ...]:
    def tensor(name: str) -> Hashable:
        if name not in prober.values:
            return tuple(prober.graph.initializers[name].dims) if name in prober.graph.initializers else None
        return prober.values[name].shape, prober.values[name].dtype.name, name in prober.graph.static

    return tuple(signature_of(node, tensor) for node in site)


def _refuses_without_inputs(prober: Prober, relu: Probe) -> Culprit | None:
    model = onnx.ModelProto()
    model.CopyFrom(relu.model)
    del model.graph.input[:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in relu.feeds.items())
    if (constant := prober.vary(relu, model, {})).failure is None:
        return None
    return Culprit(prober, (), constant).add(Fact.NO_INPUTS_REFUSED)


def refuses_everything(prober: Prober, baseline: Probe) -> Culprit | None:
    """Before blaming a node, see that the target can run anything at all. Raises if it cannot."""
    if not prober.can(Capability.CONVERTS):
        return None
    source = prober.graph.model

    def trivial(ir_version: int, opset: int, **settings: object) -> Probe:
        value = np.array([[-1, 2, -3, 4]], np.float32)
        model = one_node_model("Relu", "before_relu", value, ir_version, opset)
        return prober.vary(baseline, model, {"before_relu": value}, **settings)

    prober.journal.doing("Checking that the target can run anything")
    opset = max(default_opset(source), 7)
    same = trivial(source.ir_version, opset)
    if same.failure is None:
        return None if baseline.feeds else _refuses_without_inputs(prober, same)
    said = printable(" ".join(same.failure.words.splitlines()), 400)
    if trivial(7, 13).failure is None:
        return Culprit(prober, (), same).add(Fact.OPSET_REFUSED, count=source.ir_version, total=opset)
    if prober.target.options and trivial(7, 13, options={}).failure is None:
        raise UsageError(
            f"The target fails on any model with these --option values: {said}\n"
            "`bisect-model targets` lists its options."
        )
    if (
        prober.target.precision != prober.target.widest
        and trivial(7, 13, precision=prober.target.widest).failure is None
    ):
        raise SetupError(f"The target cannot run any {prober.target.precision} model on this machine: {said}")
    raise SetupError(
        f"The target fails even on a model of one Relu, so its set-up or --probe-timeout is at fault: {said}"
    )
