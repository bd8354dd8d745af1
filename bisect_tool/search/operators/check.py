"""What a target gets wrong, learnt by experiment: one node of each signature in a model runs alone, at its edges.

That finds every operator that blocks a conversion in one go, and those that are wrong only on inputs unlike the sample.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import or_
from pathlib import Path as FilePath

import onnx

import bisect_tool.thresholds
from bisect_tool.graph.model import Node
from bisect_tool.graph.patterns import Signature
from bisect_tool.graph.slicing import Slice, boundary_of
from bisect_tool.inputs.limits import Limits, Range
from bisect_tool.reference.runtime import ReferenceFailure
from bisect_tool.rewrite.invariants import Invariants, Path, Place
from bisect_tool.search.operators.alone import Alone, alone_of
from bisect_tool.search.operators.batches import Trial, screen
from bisect_tool.search.operators.context import is_wrong_in_model, neighbours_of
from bisect_tool.search.operators.edges import Edge, Family, edges_of
from bisect_tool.search.operators.sites import Site, sites_in
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.wording import what_is_wrong
from bisect_tool.targets.contract import Capability, Failure
from bisect_tool.targets.keys import hash_of
from bisect_tool.text import counted, listed

KINDS_OF_EDGE = {
    "both signs": "negative values",
    "zeros": "zeros",
    "small and large values": "values above",
    "Inf": "Inf",
    "NaN": "NaN",
    "negative indices": "negative indices",
    "large integers": "integers",
    "crowded boxes": "boxes",
    "other sizes": "size",
    "empty tensors": "empty",
}


@dataclass(frozen=True, eq=False)
class OperatorFault:
    """The nodes of one signature, which the target refuses or gets wrong."""

    signature: Signature
    sites: tuple[Site, ...]
    """Those whose ranges do not rule the fault out."""
    trial: Trial
    wrong: dict[Edge, Probe]
    """The edges that show it, which are all of one family."""
    limit: float

    @property
    def places(self) -> tuple[Place, ...]:
        return tuple(site.place for site in self.sites)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(site.node for site in self.sites)

    @property
    def alone(self) -> Slice:
        """One of the nodes as a small model, with its free dims and constants, and ordinary feeds."""
        return self.trial.alone.part

    @property
    def ranges(self) -> Limits:
        """Of `alone`'s inputs, over all nodes of the signature."""
        return self.trial.alone.ranges

    @property
    def family(self) -> Family:
        return next(iter(self.wrong)).family

    @property
    def edge(self) -> str:
        """Such as "negative values". Empty if it is refused outright, or wrong on the sample's own values."""
        return "" if self.family is Family.ORDINARY and self.failure else next(iter(self.wrong)).words

    @property
    def probe(self) -> Probe:
        return next(iter(self.wrong.values()))

    @property
    def failure(self) -> Failure | None:
        """Its `words` are the converter's or the runtime's own."""
        return self.probe.failure

    @property
    def error(self) -> float:
        """Infinite for a failure, another shape or integer, and a NaN or Inf out of place."""
        return max(self.trial.errors[edge] for edge in self.wrong)

    @property
    def alone_needs(self) -> Limits | None:
        """Ranges of `alone`'s inputs, and perhaps outputs, under which none of the wrong edges can occur."""
        needs: dict[str, Range] = {}
        for edge in self.wrong:
            tensors = {**edge.feeds, **edge.expected}
            if all(allowed.holds(tensors[name]) for name, allowed in needs.items()):
                if edge.needs is None:
                    return None
                needs |= {name: needs.get(name, Range()) & allowed for name, allowed in edge.needs.items()}
        return needs

    @property
    def needs(self) -> dict[tuple[Path, str], Range] | None:
        """The same at every site, for `Invariants.limits_for`. None if no range rules the fault out."""
        if (own := self.alone_needs) is None or len(self.trial.alone.nodes) > 1:
            return None
        needs: dict[tuple[Path, str], Range] = {}
        for site in self.sites:
            for name, allowed in _renamed(own, self.trial.alone.site, site).items():
                needs[site.body.path, name] = needs.get((site.body.path, name), Range()) & allowed
        return needs


@dataclass
class _Model:
    """What has been tried of one model, on one target."""

    trials: dict[Signature, Trial] = field(default_factory=dict)
    sites: dict[Signature, list[Site]] = field(default_factory=dict)
    unchecked: dict[Node, str] = field(default_factory=dict)


class OperatorChecks:
    """Asks a target about each signature once, however many models it is asked about."""

    def __init__(self, most_conversions: float = math.inf) -> None:
        """`most_conversions` is for each model. What they do not cover is `unchecked`."""
        self._most_conversions = most_conversions
        self._trials: dict[Hashable, Trial | None] = {}
        self._models: dict[tuple[Hashable, Invariants], _Model] = {}
        self._sites: tuple[Invariants, dict[Signature, list[Site]], list[Node]] | None = None
        self._real: dict[tuple[Trial, Family], OperatorFault | str] = {}

    def faults(self, prober: Prober, invariants: Invariants, limit: float | None = None) -> list[OperatorFault]:
        """Where the prober's target fails, or errs by more than `limit`: by default, more than rounding ever does."""
        prober, limit, last = _plain(prober), limit or prober.gross, prober.journal.conversions + self._most_conversions
        model, faults = self._model(prober, invariants), []
        for signature, trial in model.trials.items():
            is_suspect = max(trial.errors.values(), default=0) > limit
            if not trial.errors or (is_suspect and not trial.probes and prober.journal.conversions >= last):
                model.unchecked |= {site.node: "it would take too many conversions" for site in model.sites[signature]}
            elif wrong := _wrong_edges(prober, trial, limit):
                fault = OperatorFault(signature, tuple(model.sites[signature]), trial, wrong, limit)
                faults += [replace(fault, sites=sites)] if (sites := _open_sites(fault)) else []
        return [fault for fault in faults if not any(_explains(inner, fault) for inner in faults)]

    def problem(
        self, prober: Prober, fault: OperatorFault, model: onnx.ModelProto, limits: Limits | None = None
    ) -> str:
        """What the target gets wrong of `model`, a stand-in for `fault.alone`, on the same edges. Empty if nothing.

        `limits` narrow the inputs. Families of edges that have cures of their own are left to the next `faults`:
        huge floats, integers beyond int32, and those where the node was wrong too.
        """
        prober, alone, trial = _plain(prober), fault.trial.alone, fault.trial
        narrowed = replace(alone, ranges={name: r & (limits or {}).get(name, r) for name, r in alone.ranges.items()})
        edges = trial.edges if narrowed.ranges == alone.ranges else _edges(prober, narrowed)
        apart = {edge.family for edge, error in trial.errors.items() if error > fault.limit}
        if fault.family is Family.ORDINARY:  # It showed nothing about its other edges.
            apart = set()
        apart |= {Family.HUGE_FLOATS, Family.BEYOND_INT32}
        apart = {each for each in apart if each > max(fault.family, Family.VALUES)}
        first, *others = (edge for edge in edges if edge.family not in apart)
        # The reference judges nudged inputs by the node itself, so only the target gets the stand-in.
        stand_in = Trial(narrowed, [first, *others], model=model)
        screen(prober, [stand_in], give_up=fault.limit)
        for edge, probe in _wrong_edges(prober, stand_in, fault.limit, first_only=True).items():
            return what_is_wrong(probe) + (f", for {edge.words}" if edge.words else "")
        return ""

    def in_context(self, prober: Prober, fault: OperatorFault) -> OperatorFault | None:
        """The fault, unless it comes from cutting the node out of `prober`'s model. It may need neighbours to show."""
        key = fault.trial, fault.family
        if key not in self._real:
            self._real[key] = _in_context(prober, fault, self._most_conversions < math.inf)
        found = self._real[key]
        if isinstance(found, OperatorFault):
            return replace(found, sites=fault.sites)
        model = self._model(prober, fault.sites[0].body.invariants)
        model.unchecked |= dict.fromkeys(fault.nodes if found else (), found)
        return None

    def unchecked(self, prober: Prober, invariants: Invariants) -> dict[Node, str]:
        """The nodes that did not run at all their edges, each with the reason. `in_context` can add some."""
        return dict(self._model(prober, invariants).unchecked)

    def losing_inf(self, prober: Prober, invariants: Invariants) -> list[Place]:
        """The nodes at which the target can give NaN or its largest float for an Inf."""
        model = self._model(prober, invariants)
        return [site.place for key, trial in model.trials.items() if trial.loses_inf for site in model.sites[key]]

    def summary(self, prober: Prober, invariants: Invariants) -> str:
        """Such as "12 operator signatures alone, at their edges (both signs, zeros)"."""
        model = self._model(prober, invariants)
        trials = [each for key, each in model.trials.items() if model.sites[key][0].node not in model.unchecked]
        words = " ".join({edge.words for trial in trials for edge in trial.edges})
        kinds = listed((kind for kind, sign in KINDS_OF_EDGE.items() if sign in words), len(KINDS_OF_EDGE))
        return f"{counted(len(trials), 'operator signature')} alone" + (f", at their edges ({kinds})" if kinds else "")

    def _model(self, prober: Prober, invariants: Invariants) -> _Model:
        prober, target = _plain(prober), prober.target
        settings = target.precision, *sorted(target.options.items())
        if known := self._models.get((settings, invariants)):
            return known
        if len(self._models) > 8:  # Each holds a model and its tensors.
            del self._models[next(iter(self._models))]
        prober.journal.doing("Listing the model's operators")
        if not (self._sites and self._sites[0] is invariants):  # Other settings leave them as they are.
            self._sites = invariants, *sites_in(invariants, prober.reference)
        _, sites, left = self._sites
        model, new = _Model({}, sites, dict.fromkeys(left, "the sample gives it no tensors to run on")), {}
        for signature, group in sites.items():
            prober.journal.check_clock()
            site = min(group, key=lambda each: (not each.elements, each.elements))
            ranges = _ranges_over(group, site)
            is_inner = all(each.is_inner for each in group)
            key = (
                settings,
                signature,
                *ranges.values(),
                is_inner,
                site if site.body.graph.function_of(site.node) else None,
            )
            if key not in self._trials:
                self._trials[key] = trial = _trial(prober, alone_of(site, ranges), is_inner)
                if trial:
                    new[trial] = None if trial.alone.has_body else _question(key, trial)
            if trial := self._trials[key]:
                model.trials[signature] = trial
            else:
                model.unchecked |= {each.node: "it cannot be made into a small model" for each in group}
        for trial, question in list(new.items()):
            if question and len(answer := target.recall(question) or []) == len(trial.edges) + 1:
                trial.errors, trial.loses_inf = dict(zip(trial.edges, answer, strict=False)), bool(answer[-1])
                del new[trial]
        screen(prober, [trial for trial in model.trials.values() if not trial.errors], self._most_conversions)
        for trial, question in new.items():
            if question and trial.errors:
                errors = (trial.errors.get(edge, math.inf) for edge in trial.edges)
                target.remember(question, [*errors, float(trial.loses_inf)])
        self._models[settings, invariants] = model
        return model


def _explains(inner: OperatorFault, outer: OperatorFault) -> bool:
    """Whether a node with a body may be wrong only because a node inside it is."""
    holders = {(path[:depth], path[depth][0]) for path, _ in inner.places for depth in range(len(path))}
    return not holders.isdisjoint(outer.places) and (inner.failure is not None or outer.failure is None)


def _plain(prober: Prober) -> Prober:
    return replace(prober, converted_at=None, earlier=None) if prober.converted_at or prober.earlier else prober


def _question(key: Hashable, trial: Trial) -> str:
    """What a trial's errors are remembered by. A large one is only a suspicion, which is tried again."""
    shapes = [value.shape for value in (*trial.alone.part.feeds.values(), *trial.alone.constants.values())]
    return repr((key, shapes, [edge.words for edge in trial.edges], _version()))


@cache
def _version() -> str:
    """Other edges, or another way to judge them, make what was remembered worthless."""
    sources = sorted(FilePath(__file__).parent.glob("*.py"))
    return hash_of(*(file.read_bytes() for file in (*sources, FilePath(bisect_tool.thresholds.__file__))))


def _trial(prober: Prober, alone: Alone | None, is_inner: bool) -> Trial | None:
    alone = replace(alone, is_inner=is_inner) if alone else None
    try:
        edges = _edges(prober, alone) if alone else []
    except ReferenceFailure:
        return None
    return Trial(alone, edges) if alone and edges and edges[0].family is Family.ORDINARY else None


def _edges(prober: Prober, alone: Alone) -> list[Edge]:
    """In int8, a node is calibrated on its ordinary feeds, and other values leave that range."""
    return edges_of(alone, prober.can(Capability.RESIZES))[: 1 if prober.target.precision == "int8" else None]


def _renamed(ranges: Limits, source: Site, site: Site) -> dict[str, Range]:
    names = zip((*source.node.reads, *source.outputs), (*site.node.reads, *site.outputs), strict=True)
    return {theirs: ranges[ours] for ours, theirs in names if ours in ranges}


def _ranges(site: Site, names: Iterable[str]) -> dict[str, Range]:
    return {name: site.range_of(name) for name in names}


def _ranges_over(sites: Sequence[Site], like: Site) -> dict[str, Range]:
    each = [_renamed(_ranges(site, site.node.reads), site, like) for site in sites]
    return {name: reduce(or_, (ranges[name] for ranges in each)) for name in like.node.reads}


def _open_sites(fault: OperatorFault) -> tuple[Site, ...]:
    def is_ruled_out(site: Site, needs: Limits) -> bool:
        theirs = _renamed(needs, fault.trial.alone.site, site)
        return all(site.range_of(name) <= allowed for name, allowed in theirs.items())

    needs = fault.alone_needs
    return tuple(site for site in fault.sites if not (needs and is_ruled_out(site, needs)))


def _wrong_edges(prober: Prober, trial: Trial, limit: float, first_only: bool = False) -> dict[Edge, Probe]:
    """Those of the first family that has any. Each suspect runs again by itself, since a neighbour may be to blame."""
    for family in Family:
        wrong = {}
        for edge in _suspects(trial, family, limit):
            if edge not in trial.probes:
                trial.probes[edge] = prober.probe_of(trial.part, edge.feeds, edge.expected)
            probe = trial.probes[edge]
            if (seen := trial.record(edge, probe.actual, limit)).error > limit:
                outcome = replace(probe.outcome, values=seen.actual)
                wrong[edge] = replace(probe, nodes=trial.alone.nodes, result=outcome, tolerance=seen.tolerance)
                if first_only:
                    break
        if wrong:
            return wrong
    return {}


def _suspects(trial: Trial, family: Family, limit: float) -> Iterator[Edge]:
    """An edge that has not run is one. So are the ordinary feeds beside any other, to tell what the edge adds."""
    is_suspect = {edge: trial.errors.get(edge, math.inf) > limit for edge in trial.edges}
    is_suspect[trial.edges[0]] = any(is_suspect.values())
    return (edge for edge in trial.edges if edge.family is family and is_suspect[edge])


def _in_context(prober: Prober, fault: OperatorFault, sparing: bool) -> OperatorFault | str:
    """The real fault, or why the node's edges stay unchecked, which is empty if they were checked after all."""
    if fault.family in (Family.ANY_SIZE, Family.ANY_BATCH):  # The whole model at other sizes would show it.
        return "alone it runs at one size only"
    if fault.family is Family.EMPTY and any(each.reads_empty for each in fault.sites):
        return "only alone is it wrong on the empty tensors that the sample gives it"
    if fault.family is not Family.ORDINARY:
        return fault
    alone = "alone the target refuses it" if fault.failure else "it is wrong only alone"
    if sparing:
        return "it would take too many conversions"
    for trial in _other_ways(_plain(prober), fault):
        screen(_plain(prober), [trial], give_up=fault.limit)
        if not (wrong := _wrong_edges(_plain(prober), trial, fault.limit)):
            return ""
        if (together := replace(fault, trial=trial, wrong=wrong)).family is not Family.ORDINARY:
            return _in_context(prober, together, sparing)
    if fault.failure:
        return alone
    is_wrong = is_wrong_in_model(prober, fault.sites, fault.limit) if fault.trial.alone.is_own else None
    return alone if is_wrong is False else fault


def _other_ways(prober: Prober, fault: OperatorFault) -> Iterator[Trial]:
    """Inside a model, a converter may pad a shape with ones as it likes, and it takes layouts from the nodes around."""
    alone, probe = fault.trial.alone, fault.probe
    if not alone.is_inner and any(value.ndim > probe.expected[name].ndim for name, value in probe.actual.items()):
        yield Trial(replace(alone, is_inner=True), fault.trial.edges)
    if neighbours := neighbours_of(alone.site):
        ranges = _ranges(alone.site, boundary_of(sorted([alone.node, *neighbours])))
        if trial := _trial(prober, alone_of(alone.site, ranges, neighbours), is_inner=True):
            yield trial
