"""The browser that the tests of the page share."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.integrations.page.browser import PROGRAMS, launch


@pytest.fixture(scope="module", params=list(PROGRAMS))
def browser(request):
    if not shutil.which(PROGRAMS[request.param]):
        pytest.skip(f"{PROGRAMS[request.param]} is not installed")
    expect.set_options(timeout=30_000)
    with launch(request.param) as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test on a script error, or on a request to another host."""
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        page.add_init_script(
            "addEventListener('copy', () => (window.copied = String(getSelection())))"
        )
        yield page
        assert not faults
