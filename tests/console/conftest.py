import pytest
from playwright.sync_api import expect, sync_playwright

from console.tab import Tab
from harness.system import find_program

# The headless shell renders no window, so it uses less CPU.
BROWSERS = ("chromium-headless-shell", "chromium", "google-chrome")
OFFLINE_ARGUMENTS = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=20_000)


# Playwright runs an event loop in this thread, which would break `asyncio.run` in other directories' tests.
@pytest.fixture(scope="package")
def browser_context():
    """Tests share a browser context, which is slow to launch. Sessions are stored per tab, so tests share none."""
    options = {"executable_path": find_program(*BROWSERS), "args": OFFLINE_ARGUMENTS, "reduced_motion": "reduce"}
    with sync_playwright() as playwright, playwright.chromium.launch_persistent_context("", **options) as context:
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        yield context


@pytest.fixture
def make_tab(browser_context):
    """`make_tab(url, viewport=PHONE_VIEWPORT)`: opens a tab. The test fails if its `errors` is not empty."""
    tabs = []

    def open_tab(base_url, **options):
        tabs.append(Tab(browser_context, base_url, **options))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.close()
    assert [error for tab in tabs for error in tab.errors] == []


@pytest.fixture
def tab(hub, make_tab):
    return make_tab(hub.url)
