"""Known findings, kept in the user's repository, so that CI fails only on new ones."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from bisect_tool.errors import UsageError
from bisect_tool.inputs.formats import small_file
from bisect_tool.runs.folder import replace_file
from bisect_tool.search.result import Kind
from bisect_tool.suite.result import Entry
from bisect_tool.text import printable, quoted

FORMAT = 1
# These name suspects or contributors, which another CPU may rank otherwise.
UNSTEADY = (Kind.DRIFT, Kind.NONDETERMINISTIC, Kind.UNEXPLAINED)


@dataclass(frozen=True, order=True)
class KnownFinding:
    """A line of a baseline."""

    case: str
    target: str
    kind: str
    """A finding's kind, or `inconclusive`."""
    nodes: tuple[str, ...] = ()


def known_findings_of(entry: Entry) -> set[KnownFinding]:
    if not entry.findings:
        return {KnownFinding(entry.case, entry.target, entry.status)} if entry.is_trouble else set()
    return {
        KnownFinding(entry.case, entry.target, each.kind, () if each.kind in UNSTEADY else each.nodes)
        for each in entry.findings
    }


def read_baseline(path: Path) -> frozenset[KnownFinding]:
    shown = quoted(str(path))
    if not path.is_file():
        raise UsageError(f"The baseline {shown} does not exist. Write one with --save-baseline.")
    try:
        fields = json.loads(small_file(path))
        if fields["format"] > FORMAT:
            raise UsageError(f"{shown} was written by a newer bisect-model. Upgrade to use it.")
        return msgspec.convert(fields["known"], frozenset[KnownFinding])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else printable(str(error), 200)
        raise UsageError(f"{shown} is not a baseline: {cause}. Expected a file from --save-baseline.") from None


def write_baseline(path: Path, entries: Sequence[Entry], earlier: Iterable[KnownFinding]) -> None:
    """What is known of other cases and targets stays. A finding takes one line, which suits a review."""
    tried = {(each.case, each.target) for each in entries}
    known = {each for each in earlier if (each.case, each.target) not in tried}.union(*map(known_findings_of, entries))
    lines = ",\n".join(f"  {json.dumps(vars(each))}" for each in sorted(known))
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, f'{{"format": {FORMAT}, "known": [\n{lines}\n]}}\n'.encode())
