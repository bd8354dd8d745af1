"""What a user does with report.html: links, keys, clicks, the filter and folding, on pages of real runs."""

import base64
import io
import re

import numpy as np
import pytest
from exported import layered
from PIL import Image
from playwright.sync_api import expect
from reported_runs import fan_out, one_branch, refused, run_of, scores_beside_boxes, two_faults, two_faults_with_all

OPEN = "dialog[open] .label"


def names(page):
    return page.locator("#nodes td.name button").all_text_contents()


def row(page, name):
    return page.locator("#nodes tbody tr").filter(has=page.get_by_role("button", name=name, exact=True))


@pytest.mark.parametrize("case", [two_faults, two_faults_with_all])
def test_a_second_fault_is_shown_with_and_without_all(visit, case):
    result = run_of(case)
    assert len(result.findings) == (2 if case is two_faults_with_all else 1)
    page = visit(result)
    expect(page.locator(".finding h2")).to_contain_text(["Mod 'rest'", "ScatterND 'added'"])
    assert page.locator("#where .marked > title").all_text_contents() == ["rest", "added"]
    expect(row(page, "added").locator(".tag")).to_have_text("operator")
    assert "a operator" not in page.content()


def test_a_match_says_what_it_covers_and_what_it_does_not(visit):
    page = visit(run_of(one_branch))
    expect(page.locator("h1")).to_contain_text("gives the same outputs")
    expect(page.locator("#checked")).to_contain_text(re.compile("fp32 on this .*, 1 sample, 1 size .* a second call"))
    expect(page.locator("#verdict")).to_contain_text("Not checked: the other branch of 'y'")


def test_the_converters_error_is_quoted(visit):
    expect(visit(run_of(refused)).locator(".finding pre")).to_contain_text("Hardmax")


def test_the_address_follows_the_node_so_that_links_and_back_work(visit):
    result = run_of(two_faults_with_all)
    page = visit(result)
    page.locator(".finding .link", has_text="rest").click()
    page.locator("dialog .link", has_text="wide").click()
    assert page.url.endswith("#node=wide")
    page.go_back()
    expect(page.locator(OPEN)).to_have_text("rest")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.go_forward()
    expect(page.locator(OPEN)).to_have_text("rest")
    page.keyboard.press("Escape")
    expect(page).to_have_url((result.folder / "report.html").as_uri())
    expect(visit(result, fragment="#node=added").locator(OPEN)).to_have_text("added")
    expect(visit(result, fragment="#node=%E0%A4%A").locator("dialog")).to_be_hidden()


@pytest.mark.parametrize("fragment", ["", "#node=added"])
def test_back_after_close_leaves_the_page(visit, fragment):
    page = visit(run_of(two_faults_with_all), fragment=fragment)
    if not fragment:
        row(page, "added").locator(".op").click()
    page.locator("dialog .link", has_text="moved").click()
    page.click("dialog .close")
    expect(page.locator("h1") if fragment else row(page, "added").locator("button")).to_be_focused()
    assert "#" not in page.url
    page.go_back()
    assert page.url == "about:blank"


def test_two_fingers_zoom_the_chart_and_a_drawing(visit):
    page = visit(run_of(two_faults_with_all), width=360)
    session = page.context.new_cdp_session(page)

    def spread(part):
        part.scroll_into_view_if_needed()
        box = part.bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        for kind, gap in (("touchStart", 15), ("touchMove", 35), ("touchMove", 60), ("touchEnd", 0)):
            fingers = [{"x": x - gap, "y": y}, {"x": x + gap, "y": y}] if gap else []
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        return box["width"]

    spread(page.locator("#chart .u-over"))
    expect(page.get_by_text("Zoom out")).to_be_visible()
    drawing = page.locator("#where svg").first
    assert 2 * spread(drawing) < drawing.bounding_box()["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_wrong_small_values_are_drawn_as_wrong_beside_large_ones(visit):
    address = visit(run_of(scores_beside_boxes)).locator(".maps img").nth(2).get_attribute("src")
    opacity = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))).convert("RGBA"))[..., 3]
    assert np.argwhere(opacity > 100).tolist() == [[0, 2], [2, 7]]


def test_a_node_that_was_not_measured_does_not_look_like_a_right_one(visit):
    page = visit(run_of(two_faults_with_all))
    page.fill("#filter", "product")  # MNN folds the Tanh into it.
    expect(row(page, "product").locator(".own")).to_have_text("not measured")
    row(page, "squashed").click()
    box = page.locator("dialog .node", has_text="MatMul")
    expect(box).to_contain_text("not measured")
    expect(box.locator("rect")).not_to_have_css("stroke-dasharray", "none")
    expect(page.locator("dialog .node", has_text="wide").locator("rect")).to_have_css("stroke-dasharray", "none")
    box.click()
    expect(page.locator("dialog")).to_contain_text("not measured: it may be right or wrong")


@pytest.mark.parametrize("width", [1100, 360])
def test_no_edge_leaves_its_drawing_and_left_out_readers_are_counted(visit, width):
    page = visit(run_of(fan_out), width=width, fragment="#node=rest")
    outside = """drawings => drawings.flatMap(drawing => {
        const frame = drawing.getBoundingClientRect();
        return [...drawing.querySelectorAll("polyline, path, text, rect")].map(part => part.getBoundingClientRect())
            .filter(b => b.left < frame.left || b.right > frame.right || b.top < frame.top || b.bottom > frame.bottom);
    })"""
    drawings = page.locator(".drawing svg")
    assert (drawings.count(), drawings.evaluate_all(outside)) == (2, [])
    expect(page.locator("dialog .port", has_text="more")).to_contain_text("3 more")


def test_a_click_anywhere_on_a_ring_opens_its_node(visit):
    page = visit(run_of(two_faults_with_all), width=700)
    rings = """canvas => {
        const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        const red = [];
        for (let at = 0; at < data.length; at += 4)
            if (data[at] === 207 && data[at + 1] === 34 && data[at + 3] === 255)
                red.push([at / 4 % width, at / 4 / width]);
        return red.filter(([, y]) => y > 26);
    }"""
    canvas = page.locator("#chart canvas")
    points = sorted(canvas.evaluate(rings))
    for (x, y), name in ((points[0], "rest"), (points[-1], "added")):
        canvas.click(position={"x": x, "y": y}, force=True)
        expect(page.locator(OPEN)).to_have_text(name)
        page.keyboard.press("Escape")


def test_the_filter_finds_tensors(visit):
    page = visit(run_of(two_faults_with_all))
    page.fill("#filter", "magnitudes")
    assert sorted(names(page)) == ["added", "moved"]
    expect(page.locator("#nodes tbody tr")).to_contain_text(["magnitudes"] * 2)


def test_the_dialog_stays_open_through_a_double_click_a_selection_and_a_held_key(visit):
    page = visit(run_of(two_faults_with_all), width=1400)
    row(page, "rest").locator(".at").dblclick()
    expect(page.locator(OPEN)).to_have_text("rest")
    page.locator(OPEN).hover()
    page.mouse.down()
    page.mouse.move(3, 3)
    page.mouse.up()
    page.keyboard.press("Enter")
    expect(page.locator(OPEN)).to_have_text("rest")


def test_space_opens_a_focused_row_and_a_focused_box(visit):
    page = visit(run_of(two_faults_with_all))
    for focusable, name in ((row(page, "added").locator("button"), "added"), (page.locator("#where .marked"), "rest")):
        focusable.first.focus()
        page.keyboard.press("Space")
        expect(page.locator(OPEN)).to_have_text(name)
        page.keyboard.press("Escape")


@pytest.mark.parametrize("case", [two_faults_with_all, refused, layered])
def test_nothing_sticks_out_after_the_window_shrinks_to_a_phones(visit, case):
    page = visit(run_of(case))
    page.set_viewport_size({"width": 320, "height": 640})
    page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.locator("#nodes tbody tr").first.click()
    assert page.locator("dialog").evaluate("each => each.scrollWidth <= each.clientWidth")


def test_a_finding_gives_its_source_and_the_table_folds_by_module(visit):
    page = visit(run_of(layered))
    for text in ("layers.0.attn (Attention), blocks.py:11", "torch.mod(x)", "in all 3 modules layers.*.attn"):
        expect(page.locator(".finding")).to_contain_text(text)
    page.check("#fold")
    assert names(page) == ["layers", "0", "attn", "node_Mul_0", "node_Mod_1", "mlp", "1", "2", "node_Neg_12"]
    closed = page.locator("#nodes tr", has=page.locator("[title='layers.2']"))
    expect(closed).to_contain_text("operator4 nodes")
    closed.locator("button").press("Space")
    assert names(page)[-4:] == ["2", "attn", "mlp", "node_Neg_12"]
    page.fill("#filter", "layers.1.mlp")
    assert names(page) == ["layers", "1", "mlp", "node_Sub_6", "node_Sin_7"]
    row(page, "node_Sub_6").click()
    expect(page.locator("dialog")).to_contain_text("layers.1.mlp (Mlp), blocks.py:12")
