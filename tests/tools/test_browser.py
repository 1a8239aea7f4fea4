import shutil
import socket
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.tools import playwright
from gateway.tools.browser import browser_tools
from gateway.tools.egress import is_public
from gateway.tools.playwright import PlaywrightBrowser

in_one_loop = pytest.mark.asyncio(loop_scope="module")

FORM = """<title>Form</title><form action=/hello><input name=who aria-label=Who>
<button>Send</button></form>"""
NOSY = """<img src={url}/img><iframe src={url}/frame></iframe><script>
const socket = new Promise(end => new WebSocket("{url}".replace("http", "ws")).onclose = end);
Promise.allSettled([fetch("{url}/fetch"), socket]).then(() => document.body.append("Tried"));
</script>"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def site():
    """A browser, a server that is listed and one that is not."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    reached = []

    async def unlisted_page(request):
        reached.append(request.path)
        return web.Response(text="private")

    async def listed_page(request):
        if request.path == "/away":
            raise web.HTTPFound(private)
        who = request.query.get("who") or request.cookies.get("who", "nobody")
        pages = {"/": FORM, "/nosy": NOSY.format(url=private)}
        response = web.Response(text=pages.get(request.path, f"Hi {who}"), content_type="text/html")
        response.set_cookie("who", who)
        return response

    def only_loopback(host, *args, resolve=socket.getaddrinfo, **options):
        if host != "127.0.0.1":  # whatever Chromium wants for itself, no test leaves the machine
            raise socket.gaierror
        return resolve(host, *args, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", only_loopback)
        async with RawTestServer(listed_page) as listed, RawTestServer(unlisted_page) as unlisted:
            private = f"http://127.0.0.1:{unlisted.port}"
            async with aclosing(PlaywrightBrowser([f"127.0.0.1:{listed.port}"])) as browser:
                url = f"http://127.0.0.1:{listed.port}"
                yield SimpleNamespace(browser=browser, url=url, private=private, reached=reached)


@pytest.fixture
def browse(site, context):
    async def browse(action, thread="a", **args):
        tools = {tool.name: tool for tool in browser_tools(site.browser)}
        return await tools[f"browser_{action}"].run(args, replace(context, thread_id=thread))

    return browse


@in_one_loop
async def test_a_form_is_read_filled_sent_and_seen(site, browse):
    assert 'button "Send"' in (await browse("goto", url=site.url)).text
    await browse("type", selector='role=textbox[name="Who"]', text="Ana")
    assert "Hi Ana" in (await browse("click", selector="text=Send")).text
    await browse("goto", url=site.url)
    assert "Hi Ben" in (await browse("type", selector="input", text="Ben\n")).text
    assert (await browse("screenshot")).files[0].data.startswith(b"\x89PNG")


@in_one_loop
async def test_threads_share_nothing_and_the_longest_unused_is_closed(site, browse, monkeypatch):
    monkeypatch.setattr(playwright, "MAX_CONTEXTS", 2)
    await browse("goto", url=f"{site.url}/hello?who=Ana")
    assert "Hi nobody" in (await browse("goto", "b", url=f"{site.url}/hello")).text
    assert "Hi Ana" in (await browse("snapshot")).text
    await browse("goto", "c", url=site.url)
    assert "No page is open" in (await browse("snapshot", "b")).text


@in_one_loop
async def test_an_unlisted_private_server_is_never_reached(site, browse):
    await browse("goto", url=f"{site.url}/nosy")
    assert "Tried" in (await browse("click", selector="body:has-text('Tried')")).text
    for url in (site.private, f"{site.url}/away"):
        output = await browse("goto", url=url)
        assert output.is_error and "private address" in output.text
    assert site.reached == []
    assert "Form" in (await browse("goto", url=site.url)).text


@in_one_loop
async def test_only_http_is_opened(site, browse, tmp_path):
    for url in (tmp_path.as_uri(), f"view-source:{site.url}", "javascript:1", "data:,a", ""):
        assert "Only http" in (await browse("goto", url=url)).text


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "224.0.0.1", "::", "::1", "fe80::1", "fd00::1", "fec0::1", "ff02::1"),
        *("::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_private_addresses_are_known_in_every_form(address):
    assert not is_public(address)


def test_public_addresses_pass():
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::93.184.216.34"]))
