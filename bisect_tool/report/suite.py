"""A suite as a page, and as JUnit XML."""

from pathlib import Path
from xml.etree import ElementTree

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from bisect_tool.errors import UsageError
from bisect_tool.report.pages import HTML, render_page
from bisect_tool.runs.folder import replace_file
from bisect_tool.suite.matrix import Matrix
from bisect_tool.suite.result import Entry, Status
from bisect_tool.text import printable, quoted


def write_page(matrix: Matrix, folder: Path) -> Path:
    replace_file(folder / HTML, render_page("report/page/suite.html.jinja", matrix=matrix).encode())
    return folder / HTML


def check_junit(path: Path) -> None:
    """An earlier JUnit file is replaced, as test runners do. Nothing else is."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        with path.open("rb") as file:
            _, root = next(ElementTree.iterparse(file, ("start",)))
        if root.tag in ("testsuites", "testsuite"):
            return
    except (OSError, ElementTree.ParseError):
        pass
    raise UsageError(f"--junit {quoted(str(path))} exists, and is no JUnit file. Name another.")


def write_junit(matrix: Matrix, folder: Path, path: Path) -> None:
    report = JUnitXml("bisect-model")
    for column, target in enumerate(matrix.targets):
        suite = TestSuite(printable(target))
        suite.add_testcases([_test(matrix, entry, folder) for row in matrix.rows.values() if (entry := row[column])])
        report.add_testsuite(suite)
    report.update_statistics()
    path.parent.mkdir(parents=True, exist_ok=True)
    report.write(str(path), pretty=True)


def _test(matrix: Matrix, entry: Entry, folder: Path) -> TestCase:
    test = TestCase(printable(entry.case), printable(entry.target), entry.seconds)
    if entry.status is Status.MATCH:
        return test
    lines = [printable(each, 1000) for each in entry.lines]
    kind = Skipped if not matrix.is_new(entry) else Error if entry.status is Status.INCONCLUSIVE else Failure
    outcome = kind(f"{matrix.label(entry)}: {' '.join(lines[:1])}", str(entry.word))
    outcome.text = "\n".join([*lines, *([f"Run folder: {printable(str(folder / entry.run))}"] if entry.run else [])])
    test.result = [outcome]
    return test
