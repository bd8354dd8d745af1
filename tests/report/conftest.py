"""A real Chromium for the tests of the page."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def tab():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "Chromium is not on the PATH."
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking"]
        sandboxed = not hasattr(os, "geteuid") or os.geteuid() != 0
        browser = playwright.chromium.launch(executable_path=program, args=flags, chromium_sandbox=sandboxed)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def visit(tab):
    """Opens a run's page. Whatever the test then does, the page may not complain, ask for anything, or alert."""
    trouble, opened = [], set()
    listeners = {
        "console": lambda message: trouble.append(message.text),
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: (trouble.append(dialog.message), dialog.dismiss()),
        "request": lambda each: (
            each.url.split("#")[0] in opened or each.url.startswith("data:") or trouble.append(each.url)
        ),
    }

    def open_page(result, width=1100, color_scheme="light", fragment="", height=800):
        opened.add(address := (result.folder / "report.html").absolute().as_uri())
        tab.set_viewport_size({"width": width, "height": height})
        tab.emulate_media(color_scheme=color_scheme)
        tab.goto("about:blank")
        tab.goto(address + fragment)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []
