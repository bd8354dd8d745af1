"""`report.md`, which pastes into a GitHub issue as it is."""

import re
from collections.abc import Iterable, Iterator, Sequence

import onnx

from bisect_tool.graph.describe import graph_text
from bisect_tool.report import phrases
from bisect_tool.runs.folder import place_in
from bisect_tool.runs.reproducer import SCRIPT
from bisect_tool.search.result import Finding, Result, Support
from bisect_tool.text import NAME_LIMIT, counted, printable

GITHUB_LIMIT = 65_536
FINDINGS_LIMIT = 48_000
MOST_ROWS = 12
MOST_GRAPH_LINES = 60


def render_markdown(result: Result) -> str:
    title = (
        f"{phrases.target_name(result)}: {result.findings[0].summary}" if result.findings else phrases.headline(result)
    )
    blocks = [f"# {escaped(printable(title, 240))}", f"**{result.verdict}**: {escaped(phrases.headline(result))}."]
    if result.outputs:
        blocks.append(_bullets(phrases.output_lines(result, MOST_ROWS)))
    elif result.reason and not result.findings:
        blocks.append(fenced(result.reason))
    room = FINDINGS_LIMIT
    for number, finding in enumerate(result.findings, 1):
        for block in _finding(result, number, finding):
            if (room := room - len(block) - 2) >= 0:
                blocks.append(block)
        if room < 0:
            blocks.append("The rest is too long for an issue. It is in `report.json`.")
            break
    blocks += ["## Environment", _environment(result)]
    if remarks := phrases.remarks(result):
        blocks += ["## Notes", _bullets(remarks[:MOST_ROWS])]
    text = ""
    for block in blocks:  # Whole blocks only, so that no fence is left open.
        text += f"{block}\n\n" if len(text) + len(block) + 2 <= GITHUB_LIMIT else ""
    return text.removesuffix("\n")


def escaped(text: str) -> str:
    """Text that stays text: no markup, and no link, mention or issue reference."""
    text = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", printable(text, 1000))
    # GitHub finds these after it has resolved escapes, so only a break in the text stops it.
    return re.sub(r"(@|\\#|\bwww|:)(?=[\w/.])(?<![\d]:)", r"\1<!-- -->", text)


def code(text: str) -> str:
    text = printable(text, 400).replace("|", "\\|")
    fence = "`" * (_longest_ticks(text) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text or ' '}`"


def fenced(text: str, language: str = "text") -> str:
    lines = [printable(line, 400) for line in text.splitlines()]
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return "\n".join([fence + language, *lines, fence])


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall(r"`+", text)), default=0)


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escaped(line)}" for line in lines)


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([code(cell) for cell in row] for row in rows[:MOST_ROWS])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _finding(result: Result, number: int, finding: Finding) -> Iterator[str]:
    yield f"## Finding {number}: {finding.kind}"
    yield f"{escaped(finding.summary)} {escaped(finding.meaning)}"
    if finding.operators:
        rows = [[printable(o.node, NAME_LIMIT), phrases.signature(o), phrases.data_flow(o)] for o in finding.operators]
        yield _table(["node", "operator", "tensors"], rows)
    if finding.causes:
        yield _bullets(cause.text for cause in finding.causes)
    if finding.contributors:
        yield escaped(phrases.contributors_text(finding))
    if finding.releases:
        yield f"### Other releases\n\n{escaped(finding.releases.summary)}"
        yield _table(["release", "result"], [[each.version, each.answer] for each in finding.releases.tried])
    if finding.words:
        yield "### What the target said\n\n" + fenced(finding.words)
    yield from _values(finding)
    marks = {Support.SUPPORTS: "", Support.INCONCLUSIVE: "Inconclusive: ", Support.NOT_RUN: "Not run: "}
    yield "### Experiments\n\n" + _bullets(marks[each.outcome] + each.text for each in finding.experiments)
    yield from _reproducer(result, finding)


def _values(finding: Finding) -> Iterator[str]:
    if finding.tie:
        yield f"### The contested values\n\n{phrases.tie_facts(finding)}"
        if finding.tie.contests:
            yield _table(*phrases.contest_table(finding))
    elif wrong := [each for each in finding.differences if each.differs][:3]:
        yield "### Expected and actual"
        for difference in wrong:
            yield f"{code(difference.tensor)}: {escaped(str(difference))}."
            if difference.worst:
                rows = [[str(list(each.index)), each.reference, each.target] for each in difference.worst]
                yield _table(["index", "expected", "actual"], rows)


def _reproducer(result: Result, finding: Finding) -> Iterator[str]:
    if not (finding.reproducer and result.folder):
        return
    folder = place_in(result, finding.reproducer)
    model = onnx.load(folder / "model.onnx", format="protobuf", load_external_data=False)
    yield "### Minimal graph\n\n" + fenced("\n".join(graph_text(model, MOST_GRAPH_LINES)))
    yield "### How to reproduce"
    if (folder / SCRIPT).exists():
        script = (folder / SCRIPT).read_text(encoding="utf-8")
        install = next(line.strip() for line in script.splitlines() if "pip install" in line)
        yield f"With the attached folder {code(finding.reproducer)}:\n\n" + fenced(f"{install}\npython {SCRIPT}", "sh")
        yield f"<details><summary>{SCRIPT}</summary>\n\n{fenced(script, 'python')}\n\n</details>"
    else:
        yield f"In {code(finding.reproducer)}, run `model.onnx` on `inputs.npz`, and compare with `expected.npz`."


def _environment(result: Result) -> str:
    target, setup = result.target, result.setup
    rows = [
        ["target", ", ".join(f"{name} {version}" for name, version in target.packages.items()) or target.name],
        ["precision", target.precision],
        ["options", " ".join(f"{key}={value}" for key, value in target.options.items()) or "none"],
        ["reference", setup.reference],
        ["platform", setup.platform],
        ["model", f"{phrases.model_name(result)}, {counted(result.model.nodes, 'node')}, opset {result.model.opset}"],
        ["inputs", setup.inputs],
        ["tolerance", f"{setup.tolerance:g}"],
        ["found by", f"{setup.tool}; {phrases.cost(result)}"],
    ]
    return "\n".join(["| | |", "| --- | --- |", *(f"| {name} | {code(value)} |" for name, value in rows)])
