import contextlib
import shutil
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


@pytest.fixture
async def page():
    """A page in the system's Chromium. A script error or a breach of policy fails the test."""
    playwright = pytest.importorskip("playwright.async_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH (apt-get install chromium)")
    playwright.expect.set_options(timeout=30_000)
    errors = []
    async with playwright.async_playwright() as driver:
        browser = await driver.chromium.launch(executable_path=chromium)
        page = await browser.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        yield page
        await browser.close()
    assert errors == []
