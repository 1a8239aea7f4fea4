import contextlib
import re
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from channels.web import WebChannel
from fakes.web import Client, served
from gateway.testing import listening
from rig.server import free_port


@pytest.fixture
def start(tmp_path):
    """Each `async with start()` is one life of the chat, on the same folder and port."""
    own_port, cards = free_port(), []

    async def waiting():
        return cards

    @contextlib.asynccontextmanager
    async def life(port=own_port, **options):
        channel = WebChannel(folder=tmp_path / "web", waiting=waiting, **options)
        async with served(channel, port) as link, listening(channel) as host:
            yield SimpleNamespace(
                channel=channel, host=host, link=link, client=Client(link), cards=cards
            )

    return life


@pytest.fixture
async def chat(start):
    async with start() as running:
        yield running


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """The address of the system's Chromium, which the tests of one file share."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH (apt-get install chromium)")
    profile = tmp_path_factory.mktemp("chromium")
    options = ["--headless", "--no-sandbox", "--remote-debugging-port=0", "--no-startup-window"]
    options += ["--disable-gpu", "--disable-dev-shm-usage", "--disable-background-networking"]
    options += ["--disable-component-update", "--no-proxy-server", f"--user-data-dir={profile}"]
    options += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (profile / "log").open("w") as log:
        process = subprocess.Popen([program, *options], stdout=log, stderr=log)
    try:
        while not (found := re.search(r"(ws://\S+)\n", (profile / "log").read_text())):
            assert process.poll() is None, (profile / "log").read_text()
            time.sleep(0.05)
        yield found[1]
    finally:
        process.terminate()
        process.wait()


@pytest.fixture
async def page(chromium):
    """A page with storage of its own. A script error or a breach of policy fails the test."""
    playwright = pytest.importorskip("playwright.async_api")
    playwright.expect.set_options(timeout=30_000)
    errors = []
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.connect_over_cdp(chromium)
        page = await browser.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        yield page
        await browser.close()
    assert errors == []
