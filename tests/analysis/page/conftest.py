import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


# Not for the session: while Playwright runs, its event loop would keep other tests from starting theirs.
@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium: run scripts/install-browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's text. The test fails if it asks for anything, opens a dialog, or logs an error."""
    faults, tabs = [], []

    def visit(html, **options):
        path = tmp_path / f"page-{len(tabs)}.html"
        path.write_text(html, encoding="utf-8")
        tabs.append(tab := browser.new_page(**options))
        tab.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        for event in ("console", "pageerror", "dialog", "websocket"):
            tab.on(event, lambda fault: faults.append(str(fault)))
        tab.goto(path.as_uri())
        return tab

    yield visit
    for tab in tabs:
        tab.close()
    assert faults == []
