"""Latent faults: operators that the target gets wrong, in a model whose outputs it gets right on the user's input."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

from bisect_tool.graph.model import Node
from bisect_tool.inputs.limits import usual_limits
from bisect_tool.rewrite.invariants import Invariants
from bisect_tool.search.checks.float16 import first_overflow
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.operators.check import OperatorChecks, OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.search.probes.culprit import Culprit
from bisect_tool.search.probes.prober import Prober
from bisect_tool.search.result import Answer
from bisect_tool.text import counted
from bisect_tool.thresholds import MOST_SLOW_CONVERSIONS


@dataclass(frozen=True)
class Latent:
    """What running a model's operators alone has shown."""

    culprits: list[Culprit]
    covered: str
    unchecked: dict[Node, str]
    """Each with the reason."""


def screened(prober: Prober) -> tuple[OperatorChecks, Invariants]:
    """The part of `latent_faults` that takes the time. It records no step, so it can be done beside other checks."""
    check = OperatorChecks(math.inf if prober.target.converts_quickly else MOST_SLOW_CONVERSIONS)
    invariants = Invariants(prober.graph, prober.values, usual_limits(prober.graph, [prober.reference.feeds]))
    check.unchecked(prober, invariants)
    return check, invariants


def latent_faults(prober: Prober, check: OperatorChecks, invariants: Invariants) -> Latent:
    """For the prober of a model that is right on its sample."""
    alike: dict[object, list[OperatorFault]] = defaultdict(list)
    for suspect in check.faults(prober, invariants):
        if fault := check.in_context(prober, suspect):
            # A runtime without int64 has one fault, in every operator.
            alike[fault.family is Family.BEYOND_INT32 or (fault.nodes[0].op_type, fault.edge)].append(fault)
    covered = check.summary(prober, invariants)
    prober.journal.record("operators", f"{covered}: {counted(len(alike), 'latent fault')}", Answer.of(not alike))
    culprits = [_culprit(prober, faults) for faults in alike.values()]
    if prober.target.stock and prober.target.stock.hides_float16 and (overflow := first_overflow(prober)):
        culprits.append(overflow[0])
    return Latent(culprits, covered, check.unchecked(prober, invariants))


def _culprit(prober: Prober, faults: list[OperatorFault]) -> Culprit:
    fault, tried = faults[0], faults[0].trial.alone.node
    nodes = [node for each in faults for node in each.nodes]
    node = tried if tried in nodes else nodes[0]
    as_it_ran = replace(fault.trial.probes[next(iter(fault.wrong))], tolerance=fault.probe.tolerance)
    culprit = Culprit(prober, (node,), as_it_ran, fault.limit, repeats=[(each,) for each in nodes if each is not node])
    given = fault.edge or "the values that it gets from this input"
    if fault.failure:
        return culprit.add(Fact.FAILS_AT_EDGE, name=fault.edge, detail=given, failure=fault.failure)
    culprit.differences = tuple(each for each in fault.probe.differences() if each.differs)
    difference = next(iter(culprit.differences), None)
    return culprit.add(Fact.WRONG_AT_EDGE, name=fault.edge, detail=given, difference=difference)
