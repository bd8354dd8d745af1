"""report.md, as GitHub's own parser reads it."""

import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import example, given, settings
from hypothesis import strategies as st
from reported_runs import HOSTILE, fusion, healthy, hostile, refused, run_of, tie, wrong_operator

from bisect_tool.report.markdown import CUT_SHORT, render_markdown
from bisect_tool.report.markdown_text import bullets, escaped, fenced, table
from bisect_tool.search.result import Cause
from bisect_tool.text import printable

OUR_TAGS = set(re.findall(r"\w+", "h1 h2 h3 p ul li strong code pre table thead tbody tr th td details summary"))
# What GitHub makes a mention, a reference, a link, an emoji or a formula of, outside code.
MAGIC = re.compile(r"@|#\d|gh-\d|www\.|://|:\w+:|\$", re.I)
PIECES = [
    *"`'\\|*_~<>[]()!#@$&:-+=.1 a\n\t",
    "```",
    "www.a.com",
    "http://a.b",
    "GH-1",
    "&amp;",
    "1. ",
    "[ ] ",
    "a@b.co",
]
texts = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=12).map("".join)


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.parts, self._open = [], [], []
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, options=Options.CMARK_OPT_UNSAFE))
        assert self._open == []

    def handle_starttag(self, tag, _):
        self.tags.append(tag)
        self._open.append(tag)

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.parts.append((tuple(self._open), data))

    def within(self, *tags):
        return [text for around, text in self.parts if set(tags) <= set(around)]

    @property
    def prose(self):
        return "\n".join(text for around, text in self.parts if "code" not in around)


def page_of(result):
    return Page((result.folder / "report.md").read_text(encoding="utf-8"))


def test_it_holds_what_a_maintainer_needs():
    result = run_of(wrong_operator)
    page = page_of(result)
    assert "".join(page.within("h1")) == f"mnn {result.target.version}: Mod rest gives wrong values on right inputs"
    assert page.within("h3") == ["Minimal graph", "Expected and actual", "How to reproduce", "Experiments"]
    graph, commands, script = page.within("pre")
    assert "rest = Mod<fmod=1>(near, d)" in graph
    assert re.fullmatch(rf'pip install "MNN=={result.target.version}".*\npython reproduce.py\n', commands)
    assert script == (result.folder / "reproducers/1/reproduce.py").read_text()
    worst = result.findings[0].differences[0].worst[0]
    assert {worst.reference, worst.target, result.setup.platform, result.setup.reference} <= set(page.within("td"))


def test_a_tie_a_refusal_and_a_match():
    assert "0.75" in page_of(run_of(tie)).within("td")
    result = run_of(refused)
    assert result.findings[0].words + "\n" in page_of(result).within("pre")
    assert "gives the same outputs" in "".join(page_of(run_of(healthy)).within("h1"))


def test_a_hostile_name_stays_text():
    page = page_of(run_of(hostile))
    assert set(page.tags) <= OUR_TAGS
    assert HOSTILE in page.within("td", "code")
    assert not MAGIC.search(page.prose)


@settings(max_examples=600)
@given(texts)
@example("1. a")
@example("---")
@example("a_b _c_ 'd e'")
def test_any_text_stays_text(text):
    def letters(each):
        return re.sub(r"[' ]", "", each)  # The quotes around a name become its code span.

    for markdown, around in ((escaped(f"{text} x"), {"p"}), (bullets([text]), {"ul", "li"})):
        page = Page(markdown)
        assert set(page.tags) - {"code"} == around
        assert len(page.tags) - page.tags.count("code") == len(around)
        assert not MAGIC.search(page.prose)
    assert letters("".join(page.within("li"))) == letters(printable(text))
    assert Page(table(["a", "b"], [[f"x{text}", "end"]])).within("td") == [printable(f"x{text}"), "end"]
    assert Page(fenced(text) + "\n\nend").within("p") == ["end"]


@pytest.mark.parametrize("letter", ["a", "`", "\x00", "\U0001f600", "@ "])
def test_it_fits_in_an_issue_and_keeps_the_first_finding_and_the_versions(letter):
    result, long = run_of(fusion), letter * 20_000
    [finding] = result.findings
    bloated = replace(
        finding,
        summary=long,
        words=f"{long}\n" * 30,
        causes=(Cause("pattern", long),) * 30,
        operators=(replace(finding.operators[0], node=long, attributes={long: long}),) * 32,
    )
    text = render_markdown(replace(result, findings=(bloated,) * 200, warnings=(long,) * 30))
    assert len(text.encode()) < 65_536
    assert CUT_SHORT in text
    page = Page(text)
    assert set(page.tags) <= OUR_TAGS
    assert {"Minimal graph", "Expected and actual", "How to reproduce"} <= set(page.within("h3"))
    assert result.setup.platform in page.within("td")


def test_findings_that_do_not_fit_are_counted():
    result = run_of(fusion)
    titles = Page(render_markdown(replace(result, findings=result.findings * 50))).within("h2")
    whole = sum(title.startswith("Finding") for title in titles)
    assert titles[whole : whole + 2] == [f"{50 - whole} more findings", "Environment"]


def test_a_lost_reproducer_only_loses_its_graph():
    result = run_of(fusion)
    shutil.rmtree(result.folder / "reproducers")
    assert Page(render_markdown(result)).within("h3") == ["Expected and actual", "How to reproduce", "Experiments"]
