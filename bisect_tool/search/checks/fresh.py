"""The same search on a fresh float conversion, which can be sliced, set beside the user's file or an int8 model."""

from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.probe import Probe
from bisect_tool.search.probes.rounds import Round
from bisect_tool.search.result import Kind


def is_better_shown_fresh(own: Culprit, baseline: Probe, found: Culprit | None, fresh_baseline: Probe) -> bool:
    """Record how the two findings relate. True if the fresh conversion's is the one to report."""
    noise, title = own.has(Fact.ONLY_INT8_NOISE), own.prober.target.title
    if found is None:
        own.add(Fact.FLOAT_IS_RIGHT if noise or own.prober.target.precision == "int8" else Fact.FRESH_IS_RIGHT)
        return False
    runs = not (baseline.failure or fresh_baseline.failure)
    same_outputs = runs and Round(own.prober, frozenset(), baseline).reproduces(fresh_baseline.actual)
    if own.kind in (Kind.OPERATOR, Kind.FUSION, Kind.TIE) and not set(own.all_nodes).isdisjoint(found.all_nodes):
        found.add(Fact.SEEN_IN_BOTH, name=title)
    elif noise and found.is_fault and runs:
        found.add(Fact.SHOWN_IN_FLOAT)
    elif same_outputs or (own.kind is Kind.UNEXPLAINED and found.is_fault):
        found.add(Fact.ONLY_FRESH_SAME_OUTPUTS if same_outputs else Fact.ONLY_FRESH_OTHER_OUTPUTS, name=title)
    else:
        own.add(Fact.FRESH_HAS_OTHER_FINDING, nodes=found.nodes, name=found.kind)
        if own.is_fault and not found.is_fault:
            own.add(Fact.FRESH_LACKS_THIS_FAULT)
        return False
    return True
