"""What `versions` prints."""

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.search.result import Answer, Result
from bisect_tool.text import printable
from bisect_tool.ui.tables import grid

WORDS = {Answer.GOOD: ("right", "green"), Answer.BAD: ("wrong", "red"), Answer.UNTESTABLE: ("skipped", "yellow")}


def releases_summary(result: Result) -> RenderableType:
    parts: list[RenderableType] = []
    for finding in result.findings:
        rows = [("Releases", "Not searched: it has no reproducer that shows a fault of the target's.")]
        if finding.releases:
            rows = [("Releases", finding.releases.summary)]
            for answer, (word, _) in WORDS.items():
                tried = [each.version for each in finding.releases.tried if each.answer is answer]
                rows += [(word.capitalize(), ", ".join(tried))] if tried else []
        parts += [Text(), Text(printable(finding.summary), "bold"), grid(rows)]
    return Group(*parts, grid([("Report", str(result.folder / "report.md"))] if result.folder else []))
