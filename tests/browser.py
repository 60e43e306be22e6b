"""Headless Chromium, for local pages. Import the fixture: `from browser import open_page  # noqa: F401`."""

import shutil

import pytest

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def open_page():
    """`open_page(path, width)` gives the loaded page, once it is known to log no error, ask for no other
    resource and fit the window."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=FLAGS)

        def opened(path, width=1280):
            page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            complaints, requests = [], []
            page.on("console", lambda message: complaints.append(message.text))
            page.on("pageerror", complaints.append)
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert complaints == []
            assert requests == [path.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield opened
        browser.close()
