"""What earlier models showed of a target's version. It only orders what is tried: the judge still runs."""

from functools import cache
from pathlib import Path

from bisect_tool.rewrite import rules
from bisect_tool.rewrite.plans import Applied, Plan, PlanStep
from bisect_tool.search.operators.check import OperatorFault
from bisect_tool.search.operators.edges import Family
from bisect_tool.targets.contract import Failure, Target
from bisect_tool.targets.keys import hash_of


def remember_plan(target: Target, fault: OperatorFault, applied: Applied, depth: int, plan: Plan) -> None:
    if plan:
        target.remember(_about(fault, applied, depth), [[step.rule.name, step.op_type, step.nth] for step in plan])


def recalled_plan(target: Target, fault: OperatorFault, applied: Applied, depth: int) -> Plan:
    steps = target.recall(_about(fault, applied, depth)) or ()
    return tuple(PlanStep(rules.BY_NAME[name], op_type, nth) for name, op_type, nth in steps)


def _about(fault: OperatorFault, applied: Applied, depth: int) -> str:
    ranges = list(fault.ranges.values())
    return repr(("plan", fault.signature, ranges, fault.family, sorted(map(str, applied)), depth, _rules_version()))


@cache
def _rules_version() -> str:
    return hash_of(*(file.read_bytes() for file in sorted(Path(rules.__file__).parent.glob("*.py"))))


def remember_refusals(target: Target, faults: list[OperatorFault], whole: Failure | None) -> None:
    """The operators that are refused alone, and that the refusal of a whole model named."""
    for fault in faults:
        if whole and _is_refusal(fault) and (op_type := fault.nodes[0].op_type) in whole.words:
            target.remember(f"refuses {op_type}", [True])


def is_known_as_refused(target: Target, op_type: str) -> bool:
    return bool(target.recall(f"refuses {op_type}"))


def known_refusal(target: Target, faults: list[OperatorFault]) -> Failure | None:
    known = (each for each in faults if _is_refusal(each) and is_known_as_refused(target, each.nodes[0].op_type))
    return next((each.failure for each in known), None)


def _is_refusal(fault: OperatorFault) -> bool:
    return fault.failure is not None and fault.family is Family.ORDINARY
