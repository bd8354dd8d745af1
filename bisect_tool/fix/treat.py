"""The search for one fault's cure: cheap tries on its reproducer, then the whole model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import onnx

from bisect_tool.fix.equivalence import NotEquivalent
from bisect_tool.fix.facts import Facts, Place, key_of, places_of
from bisect_tool.fix.plans import Draft, Move, Plan, Site, Study, carry_out, moves_for
from bisect_tool.fix.result import Attempt, Fate
from bisect_tool.fix.rewrites.widen import WIDENINGS
from bisect_tool.fix.rule import Declined
from bisect_tool.fix.symptom import complaint
from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import Reference, ReferenceFailure, layered
from bisect_tool.search.culprit import Culprit
from bisect_tool.search.prober import Prober
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import FailureMode

MOST_PAIRS = 80
MOST_WHOLE_TRIES = 10
MOST_HANGS = 3


class StillWrong(Exception):
    """The target does not get the rewritten model right either."""


@dataclass
class Search:
    prober: Prober
    """Of the whole model. The culprit's own is that of the body that it lies in."""
    culprit: Culprit
    confirm: Callable[[Draft], None]
    """Raises `NotEquivalent` or `StillWrong`."""
    attempts: list[Attempt] = field(default_factory=list)

    def __post_init__(self) -> None:
        prober, culprit, probe = self.prober, self.culprit, self.culprit.probe
        places = places_of(prober.graph)
        self._sites = [[places[node.label] for node in site] for site in (culprit.nodes, *culprit.repeats)]
        self._study = studying(prober, prober.reference.feeds, culprit.prober.values if culprit.outer else {})
        self._facts = Facts(prober.graph, layered(prober.values, culprit.prober.values))
        self._small: tuple[Facts, list[Site], Study] | None = None
        site: list[Place] = [((), key_of(node.proto)) for node in culprit.nodes]
        # A reproducer in which an If was trimmed no longer holds the user's node.
        if probe and {key for _, key in site} <= set(map(key_of, probe.model.graph.node)):
            study = studying(prober, probe.feeds, {})
            self._small = study(probe.model), [site], study
        self._seen: set[int] = set()
        self._whole_tries = self._hangs = 0
        self._leads: list[tuple[Move, Draft]] = []

    def run(self) -> tuple[Plan, Draft] | None:
        for plan in self._plans():
            if self._whole_tries >= MOST_WHOLE_TRIES or self._hangs >= MOST_HANGS:
                break
            name = ", then ".join(map(str, plan))
            self.prober.journal.doing(f"Trying {name}")
            try:
                draft = self._try(plan)
            except (Declined, NotEquivalent, StillWrong) as reason:
                fate = {Declined: Fate.DECLINED, NotEquivalent: Fate.NOT_EQUIVALENT}.get(type(reason), Fate.STILL_WRONG)
                if fate is not Fate.DECLINED or len(plan) == 1:
                    self.attempts.append(Attempt(name, fate, str(reason)))
                continue
            self.attempts.append(Attempt(name, Fate.CURED))
            self.prober.journal.record("fix", name, Answer.GOOD)
            return plan, draft
        return None

    def _plans(self) -> Iterator[Plan]:
        for move in moves_for(self._facts, self._sites[0]):
            if move.rule not in WIDENINGS or self._may_be_precision():
                yield (move,)
        # A converter can be wrong about a rewrite's own nodes too, or fuse them into what they came from.
        pairs = (pair for turn in zip_longest(*map(self._sequels, list(self._leads))) for pair in turn if pair)
        yield from islice(pairs, MOST_PAIRS)

    def _may_be_precision(self) -> bool:
        return self.culprit.kind in (Kind.PRECISION, Kind.OPERATOR) or self.prober.target.precision != "fp32"

    def _sequels(self, lead: tuple[Move, Draft]) -> Iterator[Plan]:
        assert self._small
        first, draft = lead
        study = self._small[2]
        facts = study(draft.model)
        for move in moves_for(facts, draft.sites[0]):
            if move.rule is not first.rule and not move.rule.reaches_on:
                with suppress(Declined):
                    carry_out((move,), facts, draft.sites, study)
                    yield first, move

    def _try(self, plan: Plan) -> Draft:
        try:
            if self._small and not plan[0].rule.reaches_on:
                self._try_on_reproducer(plan)
            draft = carry_out(plan, self._facts, self._sites, self._study)
        except ReferenceFailure:
            raise NotEquivalent("the reference cannot run it") from None
        self._require_new(draft.model)
        self._whole_tries += 1
        self.confirm(draft)
        return draft

    def _try_on_reproducer(self, plan: Plan) -> None:
        probe = self.culprit.probe
        assert probe and self._small
        draft = carry_out(plan, *self._small)
        self._require_new(draft.model, "reproducer")
        tried = self.culprit.prober.vary(probe, draft.model)
        if tried.failure and tried.failure.how is FailureMode.HUNG:
            self._hangs += 1
        if wrong := complaint(tried, self.culprit.threshold):
            if len(plan) == 1:
                self._leads.append((plan[0], draft))
            raise StillWrong(wrong)

    def _require_new(self, model: onnx.ModelProto, role: str = "model") -> None:
        fingerprint = hash((role, model.SerializeToString()))
        if fingerprint in self._seen:
            raise Declined("it gives a model that was tried already")
        self._seen.add(fingerprint)


def studying(prober: Prober, feeds: Tensors, inner: Tensors) -> Study:
    def study(model: onnx.ModelProto) -> Facts:
        graph = Graph(model, prober.graph.data_folder)
        reference = Reference(graph, feeds, prober.reference.scratch, prober.reference.memory // 2)
        return Facts(graph, layered(reference.values, inner))

    return study
