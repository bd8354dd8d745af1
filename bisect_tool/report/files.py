"""Every report of a run, written into its folder."""

from bisect_tool.report.markdown import render_markdown
from bisect_tool.runs.folder import replace_file, write_report
from bisect_tool.search.result import Result


def write_reports(result: Result) -> None:
    assert result.folder
    write_report(result, result.folder)
    replace_file(result.folder / "report.md", render_markdown(result).encode())
