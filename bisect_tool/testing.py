"""For the test suites of projects that ship converted models."""

import os
from typing import Any

from bisect_tool.api.bisect import bisect
from bisect_tool.report import phrases
from bisect_tool.search.result import Result, Verdict
from bisect_tool.text import printable

__all__ = ["assert_converts"]


def assert_converts(model: str | os.PathLike[str], target: str, *, allow_tie: bool = False, **arguments: Any) -> Result:
    """Fail with the finding unless `model` gives the same outputs on `target`. `arguments` are those of `bisect`.

    `allow_tie` accepts ties that only changed the order. A run that could compare nothing fails too.
    """
    __tracebackhide__ = True
    result = bisect(model, target, **arguments)
    if result.verdict is Verdict.MATCH or (allow_tie and result.only_order_changed):
        return result
    raise AssertionError("\n".join(printable(line, 1000) for line in _message(result)))


def _message(result: Result) -> list[str]:
    """pytest's short summary shows the first line alone."""
    lines = []
    for finding in result.findings:
        lines.append(f"{finding.kind}{'' if finding.proved else ', not proved'}: {finding.summary}")
        details = [*map(phrases.signature, finding.operators[:6]), *(finding.words or "").splitlines()[:4]]
        details += [*(cause.text for cause in finding.causes), finding.meaning, *finding.advice]
        lines += [f"  {each}" for each in details]
    lines += [f"{phrases.headline(result)}.", *(f"  {each}" for each in phrases.output_lines(result))]
    return [*lines, *(result.reason or "").splitlines(), f"Run folder: {result.folder}"]
