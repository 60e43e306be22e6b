"""Headless Chromium, for local pages. Import the fixture: `from browser import open_page  # noqa: F401`."""

import shutil

import pytest

PHONE = 360
PRINT = 688  # the width of A4 between the pages' margins, at which the rules for print are applied
SMALLEST_TYPE = 8 * 96 / 72  # 8 pt, in pixels
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CUT_TABLES = """() => [...document.querySelectorAll("table")]
    .filter(table => table.scrollWidth > table.parentElement.clientWidth + 1)
    .map(table => table.innerText.slice(0, 80))"""
CLASHING_TICKS = """() => [...document.querySelectorAll(".ticks")]
    .map(axis => [...axis.querySelectorAll("text")].map(tick => tick.getBoundingClientRect()).filter(box => box.width))
    .filter(boxes => boxes.slice(1).some((box, place) => box.left < boxes[place].right)).length"""
TYPE_SIZES = """() => [...document.querySelectorAll("body *")]
    .filter(element => element.checkVisibility())
    .map(element => parseFloat(getComputedStyle(element).fontSize))"""


@pytest.fixture(scope="module")  # no longer, as Playwright keeps an event loop running in this thread
def open_page():
    """`open_page(path, width)` loads a page into the one tab that a module shares, and gives that tab.

    The page must log no error, ask for no other resource, fit the width with every table whole, and have no tiny type.
    """
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        page = browser.new_page(offline=True)
        complaints = []
        requests = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("request", lambda request: requests.append(request.url))

        def opened(path, width=1280):
            complaints.clear()
            requests.clear()
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(media="print" if width == PRINT else "screen")
            page.goto(path.as_uri())
            assert complaints == []
            assert requests == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.evaluate(CUT_TABLES) == []
            assert page.evaluate(CLASHING_TICKS) == 0
            assert min(page.evaluate(TYPE_SIZES)) > SMALLEST_TYPE - 0.01
            return page

        yield opened
        browser.close()
