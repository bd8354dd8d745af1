"""The search for one fault's cure: cheap tries on its reproducer, then the whole model."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, zip_longest

import onnx

from bisect_tool.graph.model import Graph
from bisect_tool.graph.slicing import Tensors
from bisect_tool.reference.runtime import Reference, ReferenceFailure, layered
from bisect_tool.repair.result import Attempt, Outcome
from bisect_tool.rewrite.equivalence import NotEquivalent
from bisect_tool.rewrite.invariants import Invariants, Place, key_of, places_of
from bisect_tool.rewrite.plans import Candidate, InvariantsOf, Plan, PlanStep, Site, apply_plan, steps_for
from bisect_tool.rewrite.rule import Declined
from bisect_tool.rewrite.rules.widen import WIDENINGS
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.search.result import Answer, Kind
from bisect_tool.targets.contract import FailureMode

MOST_PAIRS = 80  # Pairs grow with the square of the rewrites that fit, and each costs a conversion.
MOST_WHOLE_TRIES = 10  # Each costs a diagnosis of the whole model.
MOST_HANGS = 3  # Each costs a whole probe timeout.


class StillWrong(Exception):
    """The target does not get the rewritten model right either."""


@dataclass
class CureSearch:
    """Tries plans on one fault until the target gets the rewritten model right."""

    prober: Prober
    """Of the whole model. The culprit's own is that of the body that it lies in."""
    culprit: Culprit
    confirm: Callable[[Candidate], None]
    """Raises `NotEquivalent` or `StillWrong`."""
    attempts: list[Attempt] = field(default_factory=list)

    def __post_init__(self) -> None:
        prober, culprit, probe = self.prober, self.culprit, self.culprit.probe
        places = places_of(prober.graph)
        self._sites = [[places[node.label] for node in site] for site in (culprit.nodes, *culprit.repeats)]
        self._invariants_of = invariants_reader(
            prober, prober.reference.feeds, culprit.prober.values if culprit.outer else {}
        )
        self._invariants = Invariants(prober.graph, layered(prober.values, culprit.prober.values))
        self._small: tuple[Invariants, list[Site], InvariantsOf] | None = None
        site: list[Place] = [((), key_of(node.proto)) for node in culprit.nodes]
        # A reproducer in which an If was trimmed no longer holds the user's node.
        if probe and {key for _, key in site} <= set(map(key_of, probe.model.graph.node)):
            invariants_of = invariants_reader(prober, probe.feeds, {})
            self._small = invariants_of(probe.model), [site], invariants_of
        # Nothing around an operator helps a target that lacks it.
        self._barriers = not (culprit.kind is Kind.UNSUPPORTED and len(culprit.nodes) == 1)
        self._seen: set[int] = set()
        self._whole_tries = self._hangs = 0
        self._first_steps: list[tuple[PlanStep, Candidate]] = []

    def run(self) -> tuple[Plan, Candidate] | None:
        for plan in self._plans():
            if self._whole_tries >= MOST_WHOLE_TRIES or self._hangs >= MOST_HANGS:
                break
            name = ", then ".join(map(str, plan))
            self.prober.journal.doing(f"Trying {name}")
            try:
                candidate = self._try(plan)
            except (Declined, NotEquivalent, StillWrong) as reason:
                outcome = {Declined: Outcome.DECLINED, NotEquivalent: Outcome.NOT_EQUIVALENT}.get(
                    type(reason), Outcome.STILL_WRONG
                )
                if outcome is not Outcome.DECLINED or len(plan) == 1:
                    self.attempts.append(Attempt(name, outcome, str(reason)))
                continue
            self.attempts.append(Attempt(name, Outcome.CURED))
            self.prober.journal.record("fix", name, Answer.GOOD)
            return plan, candidate
        return None

    def _plans(self) -> Iterator[Plan]:
        for step in steps_for(self._invariants, self._sites[0], self._barriers):
            if step.rule not in WIDENINGS or self._may_be_precision():
                yield (step,)
        # A converter can be wrong about a rewrite's own nodes too, or fuse them into what they came from.
        pairs = (
            pair for turn in zip_longest(*map(self._second_steps, list(self._first_steps))) for pair in turn if pair
        )
        yield from islice(pairs, MOST_PAIRS)

    def _may_be_precision(self) -> bool:
        return self.culprit.kind in (Kind.PRECISION, Kind.OPERATOR) or self.prober.target.precision != "fp32"

    def _second_steps(self, start: tuple[PlanStep, Candidate]) -> Iterator[Plan]:
        assert self._small
        first, candidate = start
        invariants_of = self._small[2]
        invariants = invariants_of(candidate.model)
        for step in steps_for(invariants, candidate.sites[0], self._barriers):
            if step.rule is not first.rule and not step.rule.changes_readers:
                with suppress(Declined):
                    apply_plan((step,), invariants, candidate.sites, invariants_of)
                    yield first, step

    def _try(self, plan: Plan) -> Candidate:
        try:
            if self._small and not plan[0].rule.changes_readers:
                self._try_on_reproducer(plan)
            candidate = apply_plan(plan, self._invariants, self._sites, self._invariants_of)
        except ReferenceFailure:
            raise NotEquivalent("the reference cannot run it") from None
        self._require_new(candidate.model)
        self._whole_tries += 1
        self.confirm(candidate)
        return candidate

    def _try_on_reproducer(self, plan: Plan) -> None:
        probe = self.culprit.probe
        assert probe and self._small
        candidate = apply_plan(plan, *self._small)
        self._require_new(candidate.model, "reproducer")
        tried = self.culprit.prober.vary(probe, candidate.model)
        if tried.failure and tried.failure.how is FailureMode.HUNG:
            self._hangs += 1
        if wrong := what_is_wrong(tried, self.culprit.threshold):
            if len(plan) == 1:
                self._first_steps.append((plan[0], candidate))
            raise StillWrong(wrong)

    def _require_new(self, model: onnx.ModelProto, role: str = "model") -> None:
        fingerprint = hash((role, model.SerializeToString()))
        if fingerprint in self._seen:
            raise Declined("it gives a model that was tried already")
        self._seen.add(fingerprint)


def invariants_reader(prober: Prober, feeds: Tensors, inner: Tensors) -> InvariantsOf:
    def invariants_of(model: onnx.ModelProto) -> Invariants:
        graph = Graph(model, prober.graph.data_folder)
        reference = Reference(graph, feeds, prober.reference.scratch, prober.reference.memory // 2)
        return Invariants(graph, layered(reference.values, inner))

    return invariants_of
