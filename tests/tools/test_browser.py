import asyncio
import os
import shutil
import signal
import socket
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import pytest_asyncio
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.tools.browser import playwright, tab
from gateway.tools.browser.playwright import PlaywrightBrowser
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import ToolError
from gateway.tools.workspace.workspace import Workspace

pytestmark = pytest.mark.slow
in_one_loop = pytest.mark.asyncio(loop_scope="module")

FORM = """<title>Form</title><form action=/hello><input name=who aria-label=Who>
<button>Send</button></form>"""
SPIN = "<script>for (;;);</script>"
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
        pages = {"/": FORM, "/spin": SPIN, "/nosy": NOSY.format(url=private)}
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
    def tool(action, thread, workspace):
        tools = BrowserTools(site.browser, workspace, thread).tools()
        return next(tool for tool in tools if tool.name == f"browser_{action}")

    async def browse(action, thread="a", workspace=context.workspace, **args):
        return await tool(action, thread, workspace).run(args, context)

    def is_contained(action, thread, workspace, **args):
        return tool(action, thread, workspace).describe(args)[1].contained

    browse.is_contained = is_contained
    return browse


def descendants():
    """The command line of each living process below this one, by its id."""
    parents, lines = {}, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = (folder / "stat").read_bytes().rpartition(b")")[2].split()[1]
            parents[int(folder.name)] = int(parent)
    below = [os.getpid()]
    for pid in below:
        below += [child for child, parent in parents.items() if parent == pid]
    for pid in below:
        with suppress(OSError):
            lines[pid] = Path(f"/proc/{pid}/cmdline").read_text()
    # One that has only just forked still looks like its parent.
    return {pid: line for pid, line in lines.items() if line != lines.get(parents[pid], line)}


@pytest_asyncio.fixture(loop_scope="module")
async def own(site):
    """A browser to break, and a way to find its processes."""
    await site.browser.aclose()  # it starts again on its next use
    others = descendants()
    marks = {"driver": "run-driver", "renderer": "--type=renderer"}

    def processes(part):
        ours = {pid: line for pid, line in descendants().items() if pid not in others}
        if part == "chromium":
            return [p for p, line in ours.items() if "-pipe" in line and "--type=" not in line]
        return [pid for pid, line in ours.items() if marks[part] in line]

    async with aclosing(PlaywrightBrowser([site.url.removeprefix("http://")])) as browser:
        yield SimpleNamespace(browser=browser, processes=processes)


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
    monkeypatch.setattr(playwright, "MAX_TABS", 2)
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


@pytest_asyncio.fixture(loop_scope="module")
async def served(site, root, context):
    """A workspace in which the thread `own` serves its files on port 8123."""
    workspace = Workspace("w", root, sandbox=Sandbox(), shared=False)
    if not workspace.sandbox.can_filter_hosts:
        pytest.skip("bubblewrap does not work here")
    away = f"<a href={site.url}/hello>Away</a><a href=http://docs.example.com/>Web</a>"
    (root / "index.html").write_text(f"<title>Mine</title>{away}{NOSY.format(url=site.private)}")
    [execute] = (tool for tool in workspace.tools() if tool.name == "execute_command")
    command = {"command": "python3 -m http.server 8123", "background": True}
    await execute.run(command, replace(context, thread_id="own"))
    async with asyncio.timeout(60):
        while "8123" not in (await workspace.servers.read("own", 1)).text:
            await asyncio.sleep(0.05)
    yield workspace
    await context.run.end()
    if web_tab := site.browser._tabs.pop(("own", False), None):  # it outlasts the work
        await web_tab.aclose()


@in_one_loop
async def test_a_threads_server_is_seen_by_that_thread_alone_while_it_works(
    served, browse, root, context
):
    url = "http://localhost:8123/"
    assert browse.is_contained("goto", "own", served, url=url)
    assert "Mine" in (await browse("goto", "own", served, url=url)).text
    assert ".uploads/screenshot.png" in (await browse("screenshot", "own", served)).text
    assert (root / ".uploads/screenshot.png").read_bytes().startswith(b"\x89PNG")
    assert "None of your" in (await browse("goto", "own", served, url="http://localhost:1")).text

    assert not browse.is_contained("goto", "other", served, url=url)
    assert "private address" in (await browse("goto", "other", served, url=url)).text
    await context.run.end()
    assert "No page is open" in (await browse("snapshot", "own", served)).text


@in_one_loop
async def test_such_a_page_reaches_no_more_than_its_server(site, served, browse, context):
    for link, reason in (("Away", "private address"), ("Web", "not among the allowed hosts")):
        await browse("goto", "own", served, url="http://127.0.0.1:8123/")
        await browse("click", "own", served, selector="body:has-text('Tried')")
        assert browse.is_contained("click", "own", served, selector="a")
        assert reason in (await browse("click", "own", served, selector=f"text={link}")).text
    refused = {site.private[7:], site.url[7:], "docs.example.com:80"}
    assert site.reached == [] and {fact.name for fact in context.run.facts} == refused

    assert not browse.is_contained("goto", "own", served, url="http://docs.example.com/")
    await served.servers.stop("own")
    await browse("goto", "own", served, url=site.url)
    assert not browse.is_contained("click", "own", served, selector="a")


@in_one_loop
@pytest.mark.parametrize("part", ["renderer", "chromium", "driver"])
async def test_a_page_opens_again_after_a_crash(site, own, part):
    await own.browser.goto("a", site.url)
    for pid in own.processes(part):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    with pytest.raises(ToolError):
        for _ in range(100):
            await own.browser.snapshot("a")
    assert "Form" in await own.browser.goto("a", site.url)


@in_one_loop
async def test_a_page_that_never_yields_is_closed(site, own, monkeypatch):
    with monkeypatch.context() as hurried:
        hurried.setattr(tab, "PAGE_SECONDS", 0.5)
        hurried.setattr(tab, "ACTION_SECONDS", 0.5)
        said = ""
        async with asyncio.timeout(60):
            while "was closed" not in said:  # at first it may only be slow to load
                with pytest.raises(ToolError) as caught:
                    await own.browser.goto("a", f"{site.url}/spin")
                said = str(caught.value)
    assert "Form" in await own.browser.goto("a", site.url)


@in_one_loop
async def test_a_frozen_chromium_is_replaced(site, own, monkeypatch):
    await own.browser.goto("a", site.url)
    [frozen] = own.processes("chromium")
    os.kill(frozen, signal.SIGSTOP)
    try:
        with monkeypatch.context() as hurried:
            hurried.setattr(tab, "BROWSER_SECONDS", 0.2)
            async with asyncio.timeout(90):
                assert "Form" in await own.browser.goto("b", site.url)
    finally:
        with suppress(ProcessLookupError):
            os.kill(frozen, signal.SIGKILL)


@in_one_loop
@pytest.mark.parametrize("part", ["driver", "chromium"])
async def test_a_call_stopped_while_the_browser_starts_leaves_no_second_one(site, own, part):
    call = asyncio.create_task(own.browser.goto("a", site.url))
    while not (own.processes(part) or call.done()):
        await asyncio.sleep(0.005)
    call.cancel()
    await asyncio.wait([call])
    assert "Form" in await own.browser.goto("a", site.url)
    assert len(own.processes(part)) == 1


@in_one_loop
async def test_only_http_is_opened(site, browse, tmp_path):
    for url in (tmp_path.as_uri(), f"view-source:{site.url}", "javascript:1", "data:,a", ""):
        assert "Only http" in (await browse("goto", url=url)).text
