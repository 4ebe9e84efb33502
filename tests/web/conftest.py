"""A real `forerun serve` and Debian's Chromium. Every test here is marked `server`."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest


class Server(NamedTuple):
    process: subprocess.Popen
    address: str
    """As http://127.0.0.1:PORT."""
    token: str
    log: Path


@contextmanager
def serving(root, *options):
    """Fails where the server has printed a traceback or does not stop cleanly."""
    root.mkdir(exist_ok=True)
    log = root.with_name(f"{root.name}.log")
    call = [sys.executable, "-m", "forerun", "serve", str(root), "--port", "0", "--json", *options]
    with log.open("w") as errors, subprocess.Popen(call, stdout=subprocess.PIPE, stderr=errors) as process:
        try:
            line = process.stdout.readline()
            assert line, log.read_text()
            page = urlsplit(json.loads(line)["page"])
            yield Server(process, f"http://{page.netloc}", page.query.removeprefix("token="), log)
        finally:
            process.terminate()
    assert "most recent call last" not in log.read_text(), log.read_text()
    assert process.returncode == 0


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.server)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def serve():
    """`serve(root, *options)` gives a `Server`, which stops with the test."""
    with ExitStack() as stack:
        yield lambda root, *options: stack.enter_context(serving(root, *options))


@pytest.fixture(scope="module")
def serve_for_module():
    """The same, for a server that the tests of a module share."""
    with ExitStack() as stack:
        yield lambda root, *options: stack.enter_context(serving(root, *options))


@pytest.fixture
def visit(browser, serve):
    """`visit(server, path)` gives a signed-in page, on which `page.goto("/plan")` works too.

    The test fails on any error or warning in the console, and on any request to another address.
    """
    complaints, contexts = [], []

    def visit(server, path="/", **options):
        context = browser.new_context(base_url=server.address, viewport={"width": 1400, "height": 900}, **options)
        contexts.append(context)
        context.set_default_timeout(60_000)
        own = (f"{server.address}/", f"{server.address.replace('http', 'ws')}/", "data:", f"blob:{server.address}/")

        def note(request):
            if not request.url.startswith(own):
                complaints.append(f"a request to {request.url}")

        page = context.new_page()
        page.on("console", lambda said: said.type in ("error", "warning") and complaints.append(said.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", note)
        page.on("websocket", note)
        page.goto(f"{path}{'&' if '?' in path else '?'}token={server.token}")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert complaints == []
