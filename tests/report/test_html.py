"""report.html, in a real Chromium."""

from dataclasses import replace

import pytest
from helpers import build
from playwright.sync_api import expect
from reported_runs import HOSTILE, fusion, healthy, hostile, in_a_branch, refused, run_of, tie, wrong_operator

from bisect_tool.graph.model import Graph
from bisect_tool.report.files import write_reports
from bisect_tool.search.result import NodeError, Result, Verdict


def names_in_table(page):
    return page.locator("#nodes td.name button").all_text_contents()


def boxes(page, which=".node"):
    return sorted(page.locator(f"#where {which} > title").all_text_contents())


def test_the_verdict_comes_first_and_then_every_view(visit):
    page = visit(run_of(wrong_operator))
    sections = page.locator("main > [id]").evaluate_all("all => all.map(each => each.id)")
    assert sections == ["verdict", "errors", "where", "values", "search", "nodes", "environment"]
    expect(page.locator("#verdict")).to_contain_text("Mod 'rest' gives wrong values on right inputs")
    assert (boxes(page, ".marked"), {"near", "after"} <= set(boxes(page))) == (["rest"], True)
    assert page.locator("#values img").evaluate_all("all => all.map(each => each.naturalWidth)") == [6] * 6
    expect(page.locator("#search")).to_contain_text("the model as it is: 1 of 1 output off")


def test_the_table_filters_and_sorts_and_a_click_opens_a_node(visit):
    page = visit(run_of(wrong_operator))
    assert names_in_table(page)[0] == "rest"
    page.click("[data-sort=at]")
    assert names_in_table(page) == ["far", "near", "rest", "after", "y"]
    page.fill("#filter", "MOD")
    assert names_in_table(page) == ["rest"]
    page.click("#nodes tbody tr")
    for fact in ("fmod=1", "const float32[6]", "float32[1,3,4,6]", "Own error"):
        expect(page.locator("dialog[open]")).to_contain_text(fact)
    page.locator("dialog .link", has_text="near").click()
    expect(page.locator("dialog h2")).to_contain_text("Mul")
    page.click("dialog .close")
    page.locator("#where .node", has_text="Neg").click()
    expect(page.locator("dialog[open] .label")).to_have_text("after")


def test_the_chart_names_the_node_under_the_pointer_and_zooms(visit):
    page = visit(run_of(wrong_operator))
    plot = page.locator("#chart .u-over")
    plot.click()
    expect(page.locator("dialog[open] .label")).to_have_text("rest")
    page.keyboard.press("Escape")
    plot.hover(position={"x": 20, "y": 20})
    expect(page.locator("#pointed")).to_contain_text("Sin far: own")
    expect(page.get_by_text("Zoom out")).to_be_hidden()
    plot.drag_to(plot, source_position={"x": 100, "y": 50}, target_position={"x": 600, "y": 50})
    page.get_by_text("Zoom out").click()
    expect(page.get_by_text("Zoom out")).to_be_hidden()


def test_hostile_names_stay_text(visit):
    page = visit(run_of(hostile))
    expect(page.locator("#verdict h2")).to_contain_text(HOSTILE)
    assert (names_in_table(page)[0], boxes(page, ".marked")) == (HOSTILE, [HOSTILE])
    page.click("#nodes tbody tr")
    expect(page.locator("dialog .label")).to_have_text(HOSTILE)
    expect(page.locator("dialog")).to_contain_text("\\x1b[2J\\u202e\\n")
    expect(page.locator("#values")).to_contain_text("<img src=y onerror=alert(2)>")
    assert page.locator("[onerror], img:not([src^='data:']), a").count() == 0


@pytest.mark.parametrize("case", [hostile, tie, refused])
def test_nothing_sticks_out_on_a_phone(visit, case):
    page = visit(run_of(case), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_stands_out_from_a_light_page_and_a_dark_one(visit):
    def lightness(page, selector, part):
        colour = page.locator(selector).first.evaluate(f"each => getComputedStyle(each).{part}")
        return sum(map(int, colour[4:-1].split(","))) / 3

    result = run_of(tie)
    for scheme, sign in (("light", 1), ("dark", -1)):
        page = visit(result, color_scheme=scheme)
        ground = lightness(page, "body", "backgroundColor")
        for selector, part in (("h1", "color"), (".dim", "color"), (".meaning", "color"), (".drawing text", "fill")):
            assert sign * (ground - lightness(page, selector, part)) > 120


def test_a_bisected_fault_shows_its_probes_in_place_of_a_chart(visit):
    page = visit(run_of(fusion))
    assert (page.locator("#chart").count(), boxes(page, ".marked")) == (0, ["add", "conv", "relu"])
    expect(page.locator("#search .bar.bad").first).to_be_visible()


def test_a_fault_in_a_body_is_drawn_and_leads_to_its_if(visit):
    page = visit(run_of(in_a_branch))
    assert (boxes(page, ".marked"), {"x", "kept"} <= set(boxes(page))) == (["padded", "pooled"], True)
    page.locator("#where .marked").first.click()
    page.locator("dialog dt:text('Inside') + dd .link").click()
    expect(page.locator("dialog h2")).to_contain_text("If")


def test_a_refusal_a_match_and_a_run_that_never_began(visit, tmp_path):
    result = run_of(refused)
    assert result.words.splitlines()[0] in visit(result).inner_text("#verdict")
    page = visit(run_of(healthy))
    assert ("gives the same outputs" in page.inner_text("h1"), names_in_table(page)) == (True, ["a", "y"])
    write_reports(nothing := Result(Verdict.INCONCLUSIVE, False, reason="No <b>target</b>\udcff.", folder=tmp_path))
    expect(visit(nothing).locator("#verdict")).to_contain_text("No <b>target</b>\\udcff.")


def test_with_the_model_gone_the_reproducer_is_drawn(visit):
    result = run_of(fusion)
    for file in (result.folder / ".error").glob("*.reference.npy"):
        file.write_bytes(b"damaged")
    write_reports(replace(result, model=replace(result.model, sha256="another")))
    page = visit(result)
    assert (boxes(page), page.locator("#where .edge").count()) == (["add", "conv", "relu"], 4)


def test_a_page_of_40_000_nodes_is_small_and_keeps_its_peaks(visit):
    result, count = run_of(wrong_operator), 40_000
    steps = " ".join(f"h{step + 1} = Sin(h{step})" for step in range(count))
    model = build(f"g (float[4] h0) => (float[4] h{count}) {{ {steps} }}")
    for node in model.graph.node:
        node.name = "/a/long/path/of/modules" * 8 + node.name
    model.graph.node[30_000].name, model.graph.node[12_345].name = "rest", "peak"
    survey = tuple(NodeError(n.name, "Sin", 0.5 if n.name == "peak" else 1e-7, 1e-6) for n in model.graph.node)
    write_reports(replace(result, survey=survey), Graph(model))
    assert (result.folder / "report.html").stat().st_size < 2_000_000
    page = visit(result)
    assert (names_in_table(page)[:2], len(boxes(page)) >= 3) == (["rest", "peak"], True)
    expect(page.locator("#nodes")).to_contain_text("The model has 40,000 nodes.")
