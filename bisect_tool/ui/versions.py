"""What `versions` prints."""

from rich.console import Group, RenderableType
from rich.text import Text

from bisect_tool.search.result import Answer, Release, Result
from bisect_tool.text import printable
from bisect_tool.ui.tables import grid

WORDS = {Answer.GOOD: ("right", "green"), Answer.BAD: ("wrong", "red"), Answer.UNTESTABLE: ("skipped", "yellow")}


def release_line(result: Result, number: int, release: Release) -> Text:
    which = f"finding {number + 1}  " if len(result.findings) > 1 else ""
    word, colour = WORDS[release.answer]
    name = printable(f"{result.target.name} {release.version}")
    return Text.assemble(f"{which}{name:<22}", (f"{word:<9}", colour), (printable(release.remark), "dim"))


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
