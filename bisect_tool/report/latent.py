"""Latent faults as findings, and what the check of operators covered, in words."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from bisect_tool.graph.model import Node
from bisect_tool.report.wording import REPORT, finding_of
from bisect_tool.search.evidence.facts import Fact
from bisect_tool.search.probes.culprit import Culprit, named
from bisect_tool.search.result import Finding
from bisect_tool.text import counted, printable, quoted

MEANING = "Another input can make the converted model's outputs wrong, if it brings such values to this node."
ADVICE = "`bisect-model convert` rewrites it, or states which inputs it is safe for."


def latent_finding(culprit: Culprit) -> Finding:
    if culprit.has(Fact.WOULD_OVERFLOW_FLOAT16):
        finding, target = finding_of(culprit), printable(culprit.prober.target.name, 60)
        return replace(finding, summary=f"{finding.summary} With its stock settings, {target} does so on a phone.")
    [node], evidence = culprit.nodes, culprit.has(Fact.WRONG_AT_EDGE, Fact.FAILS_AT_EDGE)
    assert evidence
    subject = f"its {printable(node.op_type, 60)} {quoted(node.label)}"
    what = f"fails at {subject}" if evidence.failure else f"gets {subject} wrong"
    when = f" for {evidence.name}" if evidence.name else ", which no output shows here"
    again = f" The same happens at {counted(len(culprit.repeats), 'more site')}." if culprit.repeats else ""
    target = printable(culprit.prober.target.name, 60)
    summary = f"Your model is right on this input, and {target} {what}{when}.{again}"
    return replace(finding_of(culprit), summary=summary, meaning=MEANING, advice=(ADVICE, REPORT))


def unchecked_lines(unchecked: Mapping[Node, str]) -> list[str]:
    by_reason = defaultdict(list)
    for node, reason in unchecked.items():
        by_reason[reason].append(node)
    return [f"The edges of {named(nodes)}: {reason}." for reason, nodes in by_reason.items()]
