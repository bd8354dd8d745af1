"""Whether a wrong group accounts for the outputs: put its behaviour into the reference, and look for the baseline."""

from collections.abc import Collection, Iterator

from bisect_tool.compare.difference import distance, error_of
from bisect_tool.graph.model import Graph
from bisect_tool.graph.patterns import Site, repeats_of
from bisect_tool.graph.slicing import Tensors
from bisect_tool.graph.tensors import LazyTensors
from bisect_tool.reference.runtime import NOTHING, layered
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.probes.halving import in_halves
from bisect_tool.search.probes.probe import Probe, is_refused
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.probes.rounds import Round, changes_outputs, reaches_outputs, substituted
from bisect_tool.search.probes.side_by_side import in_turn
from bisect_tool.search.reduce.classify import error_changes, on_nudged_inputs
from bisect_tool.search.result import Answer
from bisect_tool.search.survey.replay import Replay
from bisect_tool.targets.contract import Capability
from bisect_tool.text import counted
from bisect_tool.thresholds import FAINTEST_EDIT, MOST_OF_IT, MOST_SITE_PROBES


def prove(round_: Round, culprit: Culprit, replay: Replay | None) -> bool:
    """Substitute the result that the culprit gave alone. False if the culprit's error reaches no output."""
    prober = round_.prober
    assert culprit.probe
    prober.journal.doing(f"Checking whether {named(culprit.nodes)} explains the outputs")
    wrong = culprit.probe.wrong(culprit.threshold)
    tail = set(prober.graph.downstream(replay.choices, round_.active) if replay else ())
    around_ties = [*(name for node in tail for name in node.reads), *(replay.step_inputs if replay else ())]
    alone = round_.substituted(wrong, also=around_ties)
    first_round = len(round_.active) == len(prober.graph.operators) and not round_.granted
    matters = changes_outputs(prober, alone) if alone is not None and first_round else reaches_outputs(prober, wrong)
    if not matters:
        prober.journal.record("prove", f"the error of {named(culprit.nodes)} reaches no output")
        culprit.add(Fact.REACHES_NO_OUTPUT)
        return False
    carriers = find_repeats(round_, culprit, replay)
    returns = not culprit.repeats and alone is not None and round_.reproduces(alone)
    ties = 0 if returns or replay is None else len(replay.fair_steps)
    if not returns and replay and tail and alone and not culprit.repeats and tail.isdisjoint(culprit.nodes):
        # Only what follows the ties needs running again.
        before = [n for n in (*around_ties, *round_.outputs) if n in alone and prober.graph.producer.get(n) not in tail]
        held = layered(replay.choices, LazyTensors(dict.fromkeys(before, alone)))
        returns = _is_baseline(replay, substituted(prober, tail, [*round_.outputs, *replay.step_inputs], held))
    elif not returns and replay and carriers and (culprit.repeats or replay.fair_steps):
        returns = explains(replay, *replay.errors_of(carriers))
    culprit.add(Fact.BASELINE_RETURNS if returns else Fact.CHANGES_OUTPUTS, count=ties)
    outcome = "explains the wrong outputs" if returns else "explains a part of the wrong outputs"
    prober.journal.record("prove", f"the error of {named(culprit.nodes)} {outcome}")
    return True


def prove_by_own_errors(replay: Replay, culprit: Culprit, tensors: Collection[str]) -> None:
    """Substitute the own errors that the survey shows in `tensors`."""
    share = Shares(replay).of(tensors)[0] if tensors else 0.0
    # A difference that barely passes the tolerance would come back within it from almost any error.
    if share >= MOST_OF_IT and explains(replay, *replay.errors_of(tensors)):
        culprit.add(Fact.BASELINE_RETURNS, count=len(replay.fair_steps))
    else:
        culprit.add(Fact.EXPLAINS_SHARE, value=share, count=len(tensors))
    if not replay.survey.faithful:
        culprit.add(Fact.LOOKING_CHANGED_OUTPUTS)
    replay.prober.journal.record("prove", f"the errors made at {counted(len(tensors), 'tensor')} explain {share:.0%}")


def blame_by_replay(replay: Replay, tensor: str, threshold: float) -> Culprit:
    """For nodes that cannot be run alone, so that the survey is all there is. Sites above `threshold` join in."""
    nodes, difference = tuple(replay.behind(tensor)), replay.own_difference(tensor)
    culprit = Culprit(replay.prober, nodes, differences=(difference,), seen=LazyTensors({tensor: replay.seen}))
    if len(replay.seen) == len(replay.round.outputs) and len(nodes) > 1:
        return culprit.add(Fact.SURVEY_IMPOSSIBLE)
    culprit.add(Fact.WRONG_ON_OWN_INPUTS, difference=difference, detail=replay.survey.how)
    if len(nodes) > 1:
        culprit.add(Fact.NOTHING_READ_BETWEEN, nodes=nodes)
    if replay.is_quantised:
        culprit.add(Fact.BEYOND_INT8_ROUNDING)
    culprit.repeats, carriers = surveyed_repeats(replay, culprit, threshold)
    prove_by_own_errors(replay, culprit, dict.fromkeys([tensor, *carriers]))
    return culprit


def explains(replay: Replay, replace: Tensors = NOTHING, offsets: Tensors = NOTHING) -> bool:
    """Whether these errors, with the target's choices at ties, bring back the baseline."""
    return _is_baseline(replay, replay.round.substituted(layered(replace, replay.choices), offsets, replay.step_inputs))


def _is_baseline(replay: Replay, values: Tensors | None) -> bool:
    prober = replay.prober
    if values is None or not replay.round.reproduces(values):
        return False
    return all(
        error_of(replay.seen[name], values[name], prober.tolerance) <= prober.gross for name in replay.step_inputs
    )


class Shares:
    """How much of the difference some of the target's errors cause, where an exact match cannot be expected."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._judged = list(dict.fromkeys([*replay.round.outputs, *replay.step_inputs]))
        self._start = replay.round.substituted(replay.choices, also=self._judged) or replay.prober.values
        self._whole = self._distance(self._start, replay.seen) or 1.0

    def of(self, tensors: Collection[str]) -> tuple[float, float]:
        """The share of the difference that these tensors' own errors explain, and the size of their effect."""
        replay = self._replay
        whole, offsets = replay.errors_of(tensors)
        values = replay.round.substituted(layered(whole, replay.choices), offsets, self._judged)
        if values is None:
            return 0.0, 0.0
        left, moved = self._distance(replay.seen, values), self._distance(self._start, values)
        return max(1 - left / self._whole, 0), moved / self._whole

    def _distance(self, first: Tensors, second: Tensors) -> float:
        return distance(self._judged, first, second, self._replay.prober.tolerance)


def surveyed_repeats(replay: Replay, culprit: Culprit, threshold: float) -> tuple[list[Site], list[str]]:
    """The other sites whose own error the survey shows, and the tensors that carry the error at all sites."""
    prober = replay.prober
    wrong = replay.plainly_wrong() if replay.is_quantised else replay.above(threshold)
    carriers: dict[object, list[str]] = {}
    for name in wrong:
        for node in replay.behind(name):
            carriers.setdefault(node, []).append(name)
    similar = repeats_of(prober.graph, culprit.nodes, replay.round.active, is_edited_model(prober))
    sites = [site for site in similar if any(node in carriers for node in site)]
    return sites, _carried_by(carriers, [culprit.nodes, *sites])


def _carried_by(carriers: dict[object, list[str]], sites: list[Site]) -> list[str]:
    return list(dict.fromkeys(name for site in sites for node in site for name in carriers.get(node, ())))


def is_edited_model(prober: Prober) -> bool:
    """Whether the target is another float model. An edit is made wherever its operator is, however little it shows."""
    return prober.can(Capability.SLICES) and not prober.can(Capability.CONVERTS) and prober.target.precision == "fp32"


def find_repeats(round_: Round, culprit: Culprit, replay: Replay | None) -> list[str]:
    """Fill in the sites that are wrong too. Returns the surveyed tensors that carry their errors."""
    prober, is_edited = round_.prober, is_edited_model(round_.prober)
    threshold = culprit.threshold or prober.tolerance.relative
    faintest = FAINTEST_EDIT if is_edited and not (replay and replay.is_quantised) else threshold
    if replay:
        candidates, carriers = surveyed_repeats(replay, culprit, faintest)
    else:
        candidates, carriers = repeats_of(prober.graph, culprit.nodes, round_.active, is_edited), []
    if candidates:
        prober.journal.doing(f"Trying {counted(len(candidates), 'other site')} of the same pattern")
        sinks = {site: prober.graph.sinks(site) for site in candidates}
        wrong, untried = _wrong_alone(round_, sinks, threshold, faintest)
        sites = [site for site in candidates if any(name in wrong for name in sinks[site])]
        rest = f"; {untried:,} could not be tried" if untried else ""
        prober.journal.record(
            "prove",
            f"{len(sites):,} of {counted(len(candidates), 'similar site')} are wrong too{rest}",
            Answer.BAD if sites else Answer.UNTESTABLE if untried else Answer.GOOD,
        )
        culprit.repeats = sites
    kept = set(culprit.all_nodes)
    return [name for name in carriers if replay and not kept.isdisjoint(replay.behind(name))]


def _wrong_alone(round_: Round, sinks: dict[Site, list[str]], threshold: float, faintest: float) -> tuple[Tensors, int]:
    """The sites' wrong outputs, and the number of sites that gave none. Many are converted at once."""
    prober = round_.prober

    def attempt(batches: list[list[Site]]) -> Iterator[Probe]:
        return in_turn(prober, (prober.alone([node for site in batch for node in site]) for batch in batches))

    tried = list(in_halves(_batches_apart(prober.graph, sorted(sinks)), attempt, is_refused, MOST_SITE_PROBES))
    wrong = [_plainly_or_steadily(prober, probe, threshold, faintest) for _, probe in tried if not probe.failure]
    return layered(*wrong), sum(len(batch) for batch, probe in tried if probe.failure)


def _plainly_or_steadily(prober: Prober, probe: Probe, threshold: float, faintest: float) -> Tensors:
    """The outputs that are off by more than `threshold`, and the fainter ones whose error is no rounding."""
    plain = probe.wrong(threshold)
    faint = [name for name in probe.wrong(faintest) if name not in plain]
    if not faint or not (moved := on_nudged_inputs(prober, probe, faint)):
        return plain
    steady = (name for name in faint if not error_changes([name], probe, moved))
    return LazyTensors(dict.fromkeys([*plain, *steady], probe.actual))


def _batches_apart(graph: Graph, sites: list[Site]) -> list[list[Site]]:
    """Sites that feed each other go into separate batches."""
    batches: list[list[Site]] = []
    taken: list[set[object]] = []
    for site in sites:
        neighbours = {each for node in site for each in (*graph.producers_of(node), *graph.consumers_of(node))}
        free = next((index for index, nodes in enumerate(taken) if nodes.isdisjoint(neighbours)), len(batches))
        if free == len(batches):
            batches.append([])
            taken.append(set())
        batches[free].append(site)
        taken[free].update(site)
    return batches
