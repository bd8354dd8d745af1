"""The page of a conversion, and `show` and `bundle` on its folder."""

import json
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from bundles import found_in
from helpers import RUNS, build, command, noise
from playwright.sync_api import expect
from reported_runs import HOSTILE

import bisect_tool
from bisect_tool.convert.result import read_conversion
from bisect_tool.report.ship_readme import before_and_after
from bisect_tool.runs.folder import read_run


def cured():
    model = build("g (float[4,6] x) => (float[4,6] y) { m = MatMul(x, w) y = Hardmax(m) }", w=noise(6, 6))
    model.graph.node[1].name = HOSTILE
    return model, {"precision": "fp16", "inputs": {"x": noise(4, 6)}}


def stuck():
    text = "g (float[1,2,2,2] x) => (float[1,1,2,2] y) { h = Hardmax(x) a = Add(h, x) y = DeformConv(a, w, a) }"
    return build(text, 19, w=np.ones((1, 2, 1, 1), np.float32)), {}


@cache
def converted_once(case):
    model, settings = case()
    home = Path(tempfile.mkdtemp(dir=RUNS.name))
    (home / "model.onnx").write_bytes(model.SerializeToString())
    return bisect_tool.convert(home / "model.onnx", "mnn", out=home / "out", **settings).folder


def conversion_of(case):
    return read_conversion(shutil.copytree(converted_once(case), Path("bisect-runs", case.__name__)).absolute())


def test_a_shipped_models_page_has_its_changes_limits_checks_and_cost(visit):
    result = conversion_of(cured)
    page = visit(result, width=360, height=560)
    expect(page.locator(".next")).to_be_in_viewport(ratio=1)
    expect(page.locator("#changes")).to_contain_text(HOSTILE)
    expect(page.locator("#changes")).to_contain_text(result.changes[0].reason)
    expect(page.locator("#limits")).to_contain_text("x: float32[4,6]")
    expect(page.locator("#checks tbody tr")).to_have_count(len(result.checks))
    costs = dict(before_and_after(result))
    assert all(costs[title] in page.inner_text("#verdict") for title in ("Size", "Latency"))
    assert all(line in page.inner_text("#covered") for line in (*result.covered, *result.uncovered))
    assert (page.evaluate("document.documentElement.scrollWidth"), page.locator("img, script").count()) == (360, 0)
    assert RUNS.name not in page.content()


def test_the_page_of_a_model_that_did_not_ship_leads_to_what_is_left(visit):
    result = conversion_of(stuck)
    page = visit(result, width=360, height=560)
    expect(page.locator(".next p").first).to_be_in_viewport(ratio=1)
    expect(page.locator(".finding")).to_contain_text("python left/reproducers/1/reproduce.py")
    expect(page.locator("#changed")).to_contain_text("Hardmax")
    assert (result.folder / page.locator("#verdict a").get_attribute("href")).is_file()


def test_show_prints_a_conversion_and_a_node_of_what_is_left():
    shipped, left = conversion_of(cured).folder, conversion_of(stuck).folder
    assert all(words in command("show", shipped).stdout for words in ("SHIPPED", "Hardmax", "report.html"))
    assert json.loads(command("show", left / "convert.json", "--json").stdout)["left"][0]["nodes"] == ["y"]
    assert "DeformConv" in command("show", left, "y").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("fix . --output f.onnx", "holds no search"),
        ("bundle . --output b.zip --scrub", "none left"),
        ("show .", "damaged"),
    ],
)
def test_what_a_conversions_folder_cannot_give_is_refused(arguments, words):
    file = conversion_of(cured).folder / "convert.json"
    file.write_text(file.read_text().replace('"accepts"', '"lost"'))
    done = command(*arguments.split(), cwd=file.parent)
    assert (done.returncode, words in done.stderr) == (2, True)


@pytest.mark.parametrize("case", [cured, stuck])
def test_the_bundle_of_the_latest_conversion_opens_elsewhere_and_names_no_path(case):
    result = conversion_of(case)
    assert command("bundle", "--output", "b.zip").returncode == 0
    assert found_in("b.zip", [RUNS.name, str(Path.cwd()), tempfile.gettempdir() + "/"]) == []
    with zipfile.ZipFile("b.zip") as archive:
        archive.extractall("elsewhere")
    theirs = read_conversion(Path("elsewhere"))
    assert (theirs.changes, theirs.checks, Path("elsewhere/report.html").exists()) == (
        result.changes,
        result.checks,
        True,
    )
    if case is stuck:
        assert theirs.left[0].reproducer == "left/reproducers/1"
        assert read_run(Path("elsewhere/left")).findings[0].nodes == ("y",)
    else:
        assert [each.name for each in theirs.ship.iterdir()] == ["README.md"]
