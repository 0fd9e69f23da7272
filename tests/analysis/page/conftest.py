import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from retape.analysis.story import read_story
from support.firefox import running_firefox
from support.steps import write_tape

expect.set_options(timeout=30_000)


def installed(*names):
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {names[0]}: run scripts/install-browser")
    return program


# Not for the session: while Playwright runs, its event loop would keep other tests from starting theirs.
@pytest.fixture(scope="module")
def browser():
    program = installed("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with running_firefox(installed("firefox-esr", "firefox"), tmp_path_factory.mktemp("firefox")) as tab:
        yield tab


@pytest.fixture
def story(tmp_path):
    return lambda steps, name="run", **more: read_story(write_tape(tmp_path / f"{name}.tape", steps, **more))


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page's text. The test fails if it asks for anything, opens a dialog, or logs an error."""
    faults, tabs = [], []

    def visit(html, address="", **options):
        path = tmp_path / f"page-{len(tabs)}.html"
        path.write_bytes(html)
        tabs.append(tab := browser.new_page(**options))
        tab.on(
            "request", lambda request: request.url.startswith((path.as_uri(), "data:")) or faults.append(request.url)
        )
        for event in ("console", "pageerror", "dialog", "websocket"):
            tab.on(event, lambda fault: faults.append(str(fault)))
        tab.goto(path.as_uri() + address)
        tab.wait_for_selector("h1")
        return tab

    yield visit
    for tab in tabs:
        tab.close()
    assert faults == []
