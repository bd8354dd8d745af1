"""A finding's kind, and whether it is proved: computed from its evidence, here and nowhere else."""

from collections.abc import Sequence
from dataclasses import dataclass

from bisect_tool.search.evidence.facts import Evidence, Fact
from bisect_tool.search.result import Kind
from bisect_tool.targets.contract import FailureMode
from bisect_tool.thresholds import MOST_UNREAD_NODES

# The first kind with a fact present wins, so the more exact ones come first.
KINDS = {
    Kind.APPLICATION: {Fact.APPLICATION_DIFFERS},
    Kind.EXPORT: {Fact.EXPORT_DIFFERS, Fact.HOLDS_TRACED_SIZE},
    Kind.NONDETERMINISTIC: {Fact.DRAWS_RANDOM_NUMBERS, Fact.RIGHT_WHEN_REPEATED, Fact.OUTPUTS_CHANGE_WHEN_REPEATED},
    Kind.STATEFUL: {Fact.RIGHT_ON_FIRST_CALL},
    Kind.TIE: {Fact.FAIR_ON_OWN_INPUTS, Fact.FAIR_WITHIN_TOLERANCE, Fact.BREAKS_TIES_OTHERWISE},
    Kind.PRECISION: {
        *(Fact.RIGHT_IN_WIDER_TYPE, Fact.OVERFLOWS_FLOAT16, Fact.WRAPS_TO_32_BITS, Fact.REFERENCE_MOVES_AS_FAR),
        *(Fact.RESTORED_IN_FLOAT, Fact.WOULD_BE_RESTORED_IN_FLOAT, Fact.ONLY_WITH_STOCK_SETTINGS),
        Fact.WOULD_OVERFLOW_FLOAT16,
    },
    Kind.DRIFT: {Fact.WRONG_APART_TOO, Fact.ONLY_SMALL_ERRORS, Fact.ONLY_INT8_NOISE},
    Kind.CRASH: {Fact.CRASHES_ITS_NEIGHBOURS},
    Kind.UNSUPPORTED: {Fact.OPSET_REFUSED, Fact.NO_INPUTS_REFUSED},
}
# Each proof, and the facts that void it. A proof is the baseline's difference coming back or going, within tolerance.
PROOFS: dict[Fact, set[Fact]] = {
    Fact.BASELINE_RETURNS: {Fact.LOOKING_CHANGED_OUTPUTS, Fact.WOULD_BE_RESTORED_IN_FLOAT},
    Fact.RECOVERS_WHEN_CUT_OUT: set(),
    Fact.FAILURE_GONE_WHEN_CUT_OUT: set(),
    Fact.REST_IS_EXPLAINED: set(),
    Fact.REST_IS_SAME_FAULT: set(),
    Fact.RESTORED_IN_FLOAT: set(),
    Fact.HOLDS_TRACED_SIZE: set(),
    Fact.OPSET_REFUSED: set(),
    Fact.NO_INPUTS_REFUSED: set(),
    Fact.MISTAKES_REPRODUCE_IT: {Fact.RIVAL_MISTAKE},
    Fact.EXPORT_DIFFERS: {Fact.EXPORT_MAY_TIE},
}
# These say that what was proved is not the difference that the user has.
OTHER_BASELINE = {Fact.ONLY_FRESH_OTHER_OUTPUTS, Fact.STATE_ADDS_UP}
SHARES = (Fact.EXPLAINS_SHARE, Fact.MISTAKES_EXPLAIN_SHARE)


@dataclass(frozen=True)
class Conclusion:
    """What the evidence about some nodes amounts to."""

    kind: Kind
    proved: bool
    share: float | None
    """Of the outputs' difference, where a substitution brought back only a part."""


def conclude(evidence: Sequence[Evidence], nodes: int) -> Conclusion:
    facts = {each.fact: each for each in evidence}
    kind = _kind(facts, nodes)
    witnesses = sum(each.fact is Fact.WITNESS_FOR_TARGET for each in evidence)
    if kind is Kind.OPERATOR and witnesses > 1 and Fact.WITNESS_FOR_REFERENCE not in facts:
        kind = Kind.REFERENCE
    has_proof = any(proof in facts and doubts.isdisjoint(facts) for proof, doubts in PROOFS.items())
    proved = has_proof and kind is not Kind.UNEXPLAINED and OTHER_BASELINE.isdisjoint(facts)
    share = next((round(facts[each].value, 3) for each in SHARES if each in facts), None)
    return Conclusion(kind, proved, None if proved else share)


def _kind(facts: dict[Fact, Evidence], nodes: int) -> Kind:
    present = set(facts)
    if Fact.BEYOND_INT8_ROUNDING in present:  # A kernel that exists only in int8 can have a fault of its own.
        present.discard(Fact.RIGHT_IN_WIDER_TYPE)
    if kind := next((kind for kind, signs in KINDS.items() if signs & present), None):
        return kind
    if (alone := facts.get(Fact.FAILS_ALONE) or facts.get(Fact.FAILS_AT_EDGE)) and alone.failure:
        return Kind.UNSUPPORTED if alone.failure.how is FailureMode.REFUSED else Kind.CRASH
    located = Fact.WRONG_ON_OWN_INPUTS in present and nodes <= MOST_UNREAD_NODES
    if located or present & {Fact.WRONG_ALONE, Fact.WRONG_AT_EDGE, Fact.WRONG_BEFORE_NEG, Fact.OTHER_DISTRIBUTION}:
        return Kind.OPERATOR if nodes == 1 else Kind.FUSION
    return Kind.UNEXPLAINED
