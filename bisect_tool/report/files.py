"""Every report of a run, written into its folder."""

from bisect_tool.graph.model import Graph
from bisect_tool.report.html import render_html
from bisect_tool.report.markdown import render_markdown
from bisect_tool.report.pages import HTML
from bisect_tool.runs.folder import replace_file, write_report
from bisect_tool.runs.stored import model_if_present
from bisect_tool.search.result import Result

MARKDOWN = "report.md"


def write_reports(result: Result, graph: Graph | None = None) -> None:
    """A caller that has the model's `graph` at hand saves reading it again."""
    assert result.folder
    write_report(result, result.folder)
    replace_file(result.folder / MARKDOWN, render_markdown(result).encode())
    replace_file(result.folder / HTML, render_html(result, graph or model_if_present(result)).encode())
