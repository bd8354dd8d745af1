"""`report.md`, which pastes into a GitHub issue as it is."""

from collections.abc import Iterator, Sequence

from bisect_tool.compare.difference import Difference
from bisect_tool.graph.describe import graph_text
from bisect_tool.report import phrases
from bisect_tool.report.environment import environment_rows
from bisect_tool.report.locations import place_text, sites_text, sources_of
from bisect_tool.report.markdown_text import bullets, cell, code, escaped, fenced, table
from bisect_tool.report.redact import Redactor
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.runs.stored import reproducer_graph, script_of
from bisect_tool.search.result import Finding, Result, Support
from bisect_tool.text import NAME_LIMIT, counted, printable

# GitHub takes 65,536 characters. We count bytes, which are never fewer, and leave room for a few words of the user's.
MOST_BYTES = 60_000
MOST_BLOCK_BYTES = 12_000
MOST_ROWS = 12
MOST_GRAPH_LINES = 60
CUT_SHORT = "Some of this report is too long for an issue. All of it is in `report.json` and the reproducers."
MARKS = {Support.SUPPORTS: "", Support.INCONCLUSIVE: "Inconclusive: ", Support.NOT_RUN: "Not run: "}


def render_markdown(result: Result) -> str:
    """Whole blocks are kept or left out, so that no fence or table is left open."""
    redact = Redactor(result)
    result = redact.messages(result)
    room, cut = MOST_BYTES - _size(CUT_SHORT), False

    def fitting(blocks: Iterator[str]) -> list[str]:
        nonlocal room, cut
        kept = []
        for block in blocks:
            if _size(block) <= min(room, MOST_BLOCK_BYTES):
                kept.append(block)
                room -= _size(block)
            else:
                cut = True
        return kept

    opening, closing = fitting(_opening(result)), fitting(_closing(result))
    findings: list[str] = []
    for number, finding in enumerate(result.causes, 1):
        blocks = list(_finding(result, number, finding, redact))
        if number > 1 and sum(map(_size, [*blocks, *_listed(result.causes[number:])])) > room:
            findings += fitting(_listed(result.causes[number - 1 :]))
            cut = True
            break
        findings += fitting(iter(blocks))
    findings += fitting(_latent(result))
    return "\n\n".join([*opening, *findings, *[CUT_SHORT] * cut, *closing]) + "\n"


def _listed(rest: Sequence[Finding]) -> Iterator[str]:
    if rest:
        yield f"## {counted(len(rest), 'more finding')}"
        yield bullets(f"{each.kind}: {each.summary}" for each in rest[:MOST_ROWS])


def _latent(result: Result) -> Iterator[str]:
    for finding in result.latent[:MOST_ROWS]:
        yield f"## Latent fault: {code(finding.operators[0].op_type)}" if finding.operators else "## Latent fault"
        yield escaped(f"{finding.summary} {finding.meaning}")
        yield from [_quotation(finding.words)] if finding.words else _values(finding)
        if finding.reproducer:
            yield f"The folder {code(finding.reproducer)} has the node as a model of its own, with inputs that show it."


def _size(block: str) -> int:
    return len(block.encode()) + 2


def _opening(result: Result) -> Iterator[str]:
    headline = phrases.headline(result)
    title = f"{phrases.target_name(result)}: {result.findings[0].summary}" if result.findings else headline
    yield f"# {escaped(printable(title.removesuffix('.'), 240))}"
    yield f"**{result.verdict}**: {escaped(headline)}."
    if line := phrases.checked_line(result):
        yield escaped(f"Checked: {line}")
    if line := phrases.samples_line(result):
        yield escaped(line)
    if result.outputs:
        yield bullets([*phrases.output_lines(result, MOST_ROWS), *filter(None, [phrases.metrics_line(result)])])
    elif result.reason and not result.findings:
        yield _quotation(result.reason)
    if result.words and not any(finding.words for finding in result.findings):
        yield f"The target said:\n\n{_quotation(result.words)}"


def _closing(result: Result) -> Iterator[str]:
    if result.quantisation:
        yield f"## Quantisation noise\n\n{table(*phrases.noise_table(result))}"
        yield from filter(None, [escaped(phrases.keep_float_line(result))])
    rows = (f"| {name} | {cell(value)} |" for name, value in environment_rows(result))
    yield "\n".join(["## Environment", "", "| | |", "| --- | --- |", *rows])
    if remarks := phrases.remarks(result):
        yield f"## Notes\n\n{bullets(remarks[:MOST_ROWS])}"


def _quotation(words: str) -> str:
    return fenced("\n".join(words.splitlines()[: 2 * MOST_ROWS]))


def _finding(result: Result, number: int, finding: Finding, redact: Redactor) -> Iterator[str]:
    which = f"Finding {number}" if len(result.causes) > 1 else "Finding"
    yield f"## {which}: {phrases.finding_title(finding)}"
    yield escaped(f"{finding.summary} {finding.meaning}")
    if operators := finding.operators[:MOST_ROWS]:
        rows = [[printable(o.node, NAME_LIMIT), phrases.signature(o), phrases.data_flow(o)] for o in operators]
        more = len(finding.nodes) - len(rows)
        yield table(["node", "operator", "tensors"], rows) + (f"\n\nAnd {counted(more, 'more node')}." * (more > 0))
    if sources := sources_of(finding):
        yield f"Source: {'; '.join(code(place_text(each)) for each in sources)}"
    if sites := sites_text(finding):
        yield escaped(sites)
    if finding.causes:
        yield bullets(cause.text for cause in finding.causes[:MOST_ROWS])
    if finding.contributors:
        yield escaped(phrases.contributors_text(finding))
    if finding.words:
        yield f"### What the target said\n\n{_quotation(finding.words)}"
    if graph := reproducer_graph(result, finding):
        lines = graph_text(graph.model, MOST_GRAPH_LINES)
        yield "### Minimal graph\n\n" + fenced("\n".join(printable(line, 180) for line in lines))
    yield from _values(finding)
    yield from _how_to_reproduce(result, finding, redact)
    if finding.releases:
        tried = [[each.version, each.answer, each.remark] for each in finding.releases.tried[: 3 * MOST_ROWS]]
        yield f"### Other releases\n\n{escaped(finding.releases.summary)}\n\n" + table(["release", "result", ""], tried)
    if finding.experiments:
        yield "### Experiments\n\n" + bullets(MARKS[each.outcome] + each.text for each in finding.experiments)


def _values(finding: Finding) -> Iterator[str]:
    if finding.tie:
        headings, rows = phrases.contest_table(finding)
        contests = f"\n\n{table(headings, rows[:MOST_ROWS])}" if rows else ""
        yield f"### Expected and actual\n\n{phrases.tie_facts(finding)}{contests}"
        return
    heading = "### Expected and actual\n\n"
    for difference in [each for each in finding.differences if each.differs][:3]:
        rows = worst_rows(difference)
        worst = f"\n\n{table(['index', 'expected', 'actual'], rows)}" if rows else ""
        yield f"{heading}{code(difference.tensor)}: {escaped(str(difference))}.{worst}"
        heading = ""


def worst_rows(difference: Difference) -> list[list[str]]:
    return [[str(list(each.index)), each.reference, each.target] for each in difference.worst[:MOST_ROWS]]


def _how_to_reproduce(result: Result, finding: Finding, redact: Redactor) -> Iterator[str]:
    if not finding.reproducer:
        return
    heading = f"### How to reproduce\n\nIn the attached folder {code(finding.reproducer)}"
    script = script_of(result, finding)
    if script is None:
        yield f"{heading}, convert `model.onnx`, run it on `inputs.npz`, and compare with `expected.npz`."
        return
    install = [line.strip() for line in script.splitlines() if "pip install" in line][:1]
    commands = fenced(redact.paths("\n".join([*install, f"python {SCRIPT}"])), "sh")
    yield f"{heading}:\n\n{commands}\n\nIt exits with an error for as long as the fault is there."
    # A script with a line cut short or a path taken out would not run, and the folder has it whole.
    if redact.paths(script) == script and (listing := fenced(script, "python")).count("…") == script.count("…"):
        yield f"<details><summary>{SCRIPT}</summary>\n\n{listing}\n\n</details>"
