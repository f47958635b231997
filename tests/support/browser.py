"""A real Chromium."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

SCREENSHOTS = os.environ.get("SCREENSHOTS")
"""A folder that gets a picture of every page that the tests look at."""


def find_chromium():
    """None stands for Playwright's own copy. It cannot drive a snap."""
    found = map(shutil.which, ("chromium", "google-chrome"))
    return next((path for path in found if path and not path.startswith("/snap")), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_chromium(), args=["--disable-gpu"])


@contextmanager
def visiting(browser, url, **options):
    """A page that fails its test if it reaches another host, breaks its content policy or throws."""
    context = browser.new_context(base_url=url, viewport={"width": 1280, "height": 800}, **options)
    page, faults = context.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    try:
        yield page
    finally:
        context.close()
    assert faults == []


def check_looks(page, name):
    """Fields have labels, every chart loads, and nothing is wider than the screen."""
    fields = page.locator("input:not([type=hidden]), select, textarea")
    assert fields.evaluate_all("all => all.every(field => field.labels.length)")
    for scheme, width in (("dark", 1280), ("dark", 375), ("light", 375), ("light", 1280)):
        if not SCREENSHOTS and scheme == "light":
            break
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            "dark => [...document.querySelectorAll('.chart')].every("
            "x => x.complete && x.naturalWidth && x.currentSrc.includes('dark') == dark)",
            arg=scheme == "dark",
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if SCREENSHOTS:
            page.screenshot(path=Path(SCREENSHOTS) / f"{name}-{scheme}-{width}.png", full_page=True)
    page.set_viewport_size({"width": 1280, "height": 800})


def tab_to(page, locator):
    for _ in range(60):
        page.keyboard.press("Tab")
        if locator.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError("the keyboard cannot reach it")
