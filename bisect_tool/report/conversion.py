"""The page of a conversion, and the sentences that it shares with the terminal."""

from bisect_tool.convert.result import Conversion, write_conversion
from bisect_tool.report import locations, phrases, ship_readme
from bisect_tool.report.gpu_delegate_text import gpu_delegate_line
from bisect_tool.report.pages import HTML, render_page
from bisect_tool.report.redact import Redactor
from bisect_tool.runs.folder import replace_file
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.search.result import NOBODYS_FAULT, Result, Verdict

CHANGE_TITLES = {"setting": "Setting", "rewrite": "Rewrite", "limit": "Limit", "narrowing": "Narrowed"}


def conversion_headline(result: Conversion) -> str:
    if not result.ship:
        return f"{result.model} could not be made right on {result.target}"
    narrowed = "arithmetic" if result.float16_arithmetic else "weights"
    claims = {
        "fp16": f"with float16 {narrowed} stays within the tolerance on {result.target}",
        "int8": f"in int8 stays close to the original on {result.target}, for inputs like your samples",
    }
    return f"{result.model} {claims.get(result.precision, f'gives the same outputs on {result.target}')}"


def error_lines(result: Conversion) -> list[str]:
    if result.accuracy:
        return list(ship_readme.accuracy_lines(result.accuracy))
    granted = ", with the choices at ties granted" if any(each.reordered for each in result.checks) else ""
    worst = max((each.error for each in result.checks), default=0.0)
    measure = result.measure or ship_readme.USUAL_MEASURE
    return [f"{worst:.2g} at most{granted}, where the limit is {result.tolerance:g}. It is {measure}."]


def redactor_of(result: Conversion) -> Redactor:
    return Redactor(Result(Verdict.MATCH, folder=result.folder))


def write_conversion_reports(result: Conversion) -> None:
    """convert.json, and the page, which is made to be handed on and so holds no path."""
    write_conversion(result)
    page = render_page(
        "report/page/conversion.html.jinja",
        result=redactor_of(result).throughout(result, users=False),
        headline=conversion_headline,
        error_lines=error_lines,
        readme=ship_readme,
        gpu_delegate_line=gpu_delegate_line,
        phrases=phrases,
        locations=locations,
        change_titles=CHANGE_TITLES,
        nobodys_fault=NOBODYS_FAULT,
        has_script=lambda finding: (result.folder / finding.reproducer / SCRIPT).is_file(),
        has_file=lambda name: (result.folder / name).is_file(),
    )
    replace_file(result.folder / HTML, page.encode())
