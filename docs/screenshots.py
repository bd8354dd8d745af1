"""Make the pictures in docs/images/ from real runs of the examples.

    python examples/make_models.py
    python docs/screenshots.py [tie] [fusion] [drift]

The page of a conversion is always made. It needs the `dev` extra, and Chromium on the PATH.
"""

import asyncio
import io
import os
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

import bisect_tool
from bisect_tool import Result
from bisect_tool.runs.drilldown.session import Session
from bisect_tool.ui.explorer.app import Explorer
from bisect_tool.ui.summary import footer, summary

DOCS = Path(__file__).resolve().parent
EXAMPLES = {
    "tie": ("detector.onnx", {"target": "tflite"}),
    "fusion": ("pooling.onnx", {"target": "onnxruntime==1.31.1"}),
    "drift": ("classifier.onnx", {"target": "onnxruntime", "precision": "fp16", "tolerance": 0.0001}),
}
COLUMNS, ROWS = 104, 30
WIDTH = 960
COLOURS = 128


def run(kind: str) -> tuple[Result, str]:
    name, settings = EXAMPLES[kind]
    result = bisect_tool.bisect(DOCS.parent / "examples" / name, out=f"bisect-runs/{kind}", cache=False, **settings)
    if [finding.kind for finding in result.findings] != [kind]:
        sys.exit(f"{name} no longer shows a {kind}: {result.verdict}. {result.reason or ''}")
    flags = " ".join(f"--{key} {value}" for key, value in settings.items())
    return result, f"bisect-model examples/{name} {flags}"


def summary_svg(result: Result, command: str) -> str:
    console = Console(file=io.StringIO(), record=True, width=COLUMNS, force_terminal=True, markup=False)
    console.print(Text(f"$ {command}"), summary(result), footer(result), sep="\n")
    return console.export_svg(title="", theme=MONOKAI)


async def explorer_svg(result: Result) -> str:
    async with Explorer(Session(result.folder)).run_test(size=(COLUMNS, ROWS)) as pilot:
        await pilot.pause(3)  # The selected node's tensors are read in the background.
        return pilot.app.export_screenshot(title="bisect-model explore")


def terminal_picture(page: Page, svg: str) -> bytes:
    # Rich asks for a font from the network.
    local = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S).replace("Fira Code", "DejaVu Sans Mono")
    page.set_content(f"<body style='margin:0'>{local}")
    return page.locator("svg").screenshot(omit_background=True)


def page_picture(page: Page, result: Result) -> bytes:
    """From the verdict to the first heat maps."""
    page.goto((result.folder / "report.html").absolute().as_uri())
    last = page.locator(".maps").first.bounding_box()
    return page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": WIDTH, "height": last["y"] + last["height"]})


def conversion_picture(page: Page, folder: Path) -> bytes:
    page.goto((folder / "report.html").as_uri())
    return page.screenshot()


def save(picture: bytes, name: str) -> None:
    path = DOCS / "images" / f"{name}.png"
    path.parent.mkdir(exist_ok=True)
    Image.open(io.BytesIO(picture)).quantize(COLOURS, Image.Quantize.FASTOCTREE).save(path, optimize=True)
    print(f"Wrote docs/images/{path.name}, {path.stat().st_size // 1000} kB")


def main(kinds: list[str]) -> None:
    runs = {kind: run(kind) for kind in kinds}
    conversion = bisect_tool.convert(DOCS.parent / "examples/classifier.onnx", "tflite")
    # Before Playwright starts, because it keeps an event loop of its own running.
    explorers = {kind: asyncio.run(explorer_svg(result)) for kind, (result, _) in runs.items()}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--disable-gpu", "--disable-background-networking", "--disable-lcd-text"],
            chromium_sandbox=os.geteuid() != 0,
        )
        for kind, (result, command) in runs.items():
            page = browser.new_page(viewport={"width": WIDTH, "height": 800}, offline=True)
            save(terminal_picture(page, summary_svg(result, command)), f"summary-{kind}")
            save(terminal_picture(page, explorers[kind]), f"explorer-{kind}")
            save(page_picture(page, result), f"page-{kind}")
        save(conversion_picture(page, conversion.folder), "page-convert")


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= EXAMPLES.keys():
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(sys.argv[1:] or list(EXAMPLES))
