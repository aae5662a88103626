"""A page in Chromium calls a hub agent from another origin, so the browser enforces CORS on each request."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

from console.conftest import BROWSERS, OFFLINE_ARGUMENTS
from harness import get_state, get_text
from harness.system import find_program
from protocol.worker import Worker


@pytest.fixture(scope="module")
def agent(hub):
    agent = hub.register(card={"name": "Echo"})
    with Worker(agent):
        yield agent


@pytest.fixture(scope="module")
def page_origin():
    handler = partial(SimpleHTTPRequestHandler, directory=Path(__file__).parent / "page")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


# Playwright's event loop would break `asyncio.run` in other modules, so its scope is this module.
@pytest.fixture(scope="module")
def page(agent, page_origin):
    options = {"executable_path": find_program(*BROWSERS), "args": OFFLINE_ARGUMENTS}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as browser:
        page = browser.new_page()
        page.goto(f"{page_origin}/#{urlencode({'agentUrl': agent.url, 'token': agent.create_guest_token()})}")
        yield page


def test_a_page_can_read_the_card(page):
    assert page.evaluate("fetchCard()")["name"] == "Echo"


def test_a_page_can_send_a_message(page):
    task = page.evaluate("sendMessage([{ text: 'good morning' }])")

    assert (get_state(task), get_text(task)) == ("COMPLETED", "good morning")


def test_a_page_can_read_a_stream(page):
    events = page.evaluate("streamMessage('count')")

    chunks = [get_text(event["artifactUpdate"]["artifact"]) for event in events if "artifactUpdate" in event]
    assert chunks == ["one ", "two ", "three"]
    assert get_state(events[-1]["statusUpdate"]) == "COMPLETED"


def test_a_page_can_upload_and_download_a_file(page):
    file_bytes = list(range(256))

    assert page.evaluate("bytes => echoFile(bytes)", file_bytes) == {"mediaType": "image/png", "bytes": file_bytes}


def test_a_page_can_read_an_error(page):
    assert page.evaluate("getTaskError('no-such-task')") == [404, "NOT_FOUND"]
