"""What a newcomer reads on the page of each kind of result."""

import re

import pytest
from playwright.sync_api import expect
from reported_runs import black_bars, crash, fusion, healthy, long_chain, outlier_in_int8, run_of, tie, two_kinds


@pytest.mark.parametrize("case", [black_bars, crash, fusion, healthy, outlier_in_int8, tie, two_kinds])
def test_the_next_step_is_on_a_small_phones_first_screen_and_no_backtick_shows(visit, case):
    page = visit(run_of(case), width=360, height=560)
    expect(page.locator(".next p, p.next").first).to_be_in_viewport(ratio=1)
    assert "`" not in page.inner_text("main")


def test_two_findings_of_different_kinds_and_a_link_to_a_second_site(visit):
    page = visit(run_of(two_kinds))
    expect(page.locator(".finding .kind")).to_contain_text(["1. unsupported", "2. faulty operator"])
    expect(page.locator(".finding .next code").first).to_have_text("bisect-model fix")
    page.locator("[data-sites-of] .link").click()
    expect(page.locator("dialog[open] .label")).to_have_text("y")


def test_every_count_of_nodes_leaves_the_constants_out(visit):
    page = visit(run_of(two_kinds))
    assert page.locator("#nodes tbody tr").count() == 6
    for part in ("#count", "#environment"):
        expect(page.locator(part)).to_contain_text("6 nodes")


@pytest.mark.parametrize(("case", "node", "words"), [(fusion, "relu", "values differ"), (crash, "b", "crashes on")])
def test_a_culprits_dialog_has_its_finding_where_it_has_no_error_of_its_own(visit, case, node, words):
    facts = visit(run_of(case), fragment=f"#node={node}").inner_text("dialog dl")
    assert (words in facts, "not measured" in facts) == (True, False)


def test_a_crash_is_put_down_to_one_step(visit):
    text = visit(run_of(crash)).text_content("#verdict").lower()
    assert len(set(re.findall(r"the (converter|runtime|target) crashes", text))) == 1


def test_an_applications_page_has_its_own_difference_and_the_right_padding(visit):
    page = visit(run_of(black_bars))
    expect(page.locator("#outputs")).to_have_text(re.compile(r"'y' in your application.*values differ"))
    expect(page.locator(".next")).to_contain_text("pixel value 114")
    assert "agrees" not in page.inner_text("#verdict")


def test_a_match_states_its_limits(visit):
    expect(visit(run_of(healthy)).locator("#limits li")).to_contain_text(["other values", "Other processors"])


def test_an_int8_page_says_which_nodes_to_keep_in_float_and_what_that_gains(visit):
    page = visit(run_of(outlier_in_int8))
    expect(page.locator(".next")).to_contain_text("--keep-float wide")
    expect(page.locator("#noise")).to_contain_text(re.compile(r"Keep in float: 'wide'.* falls to .* within the"))


def test_a_model_of_over_3_000_nodes_keeps_its_finding_and_says_what_is_left_out(visit):
    page = visit(run_of(long_chain))
    expect(page.locator("#nodes")).to_contain_text(re.compile(r"has 3,201 nodes\.\s+This page holds [\d,]+ of them"))
    page.locator("#where .marked").click()
    page.locator("dialog .link", has_text="h3200").click()
    expect(page.locator("dialog h2")).to_contain_text("Neg")
