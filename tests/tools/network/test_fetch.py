import gzip
from base64 import b64encode
from dataclasses import replace

import pytest
from aiohttp import web

from fakes.network import PUBLIC, CompanyProxy, site
from fakes.talk import ask, click, running
from gateway.tools.network import download
from gateway.tools.network.fetch import fetch_tool
from gateway.tools.workspace.workspace import Workspace
from rig.script import call

PAGE = """<meta charset=windows-1252><title>Café</title><script>hidden()</script>
<h1>Use</h1><p>Call <code>a_b(*c)</code>, or see <a href=more>this</a>."""


async def pages(request):
    match request.path:
        case "/to":
            raise web.HTTPFound(request.query.get("url", "/to"))
        case "/docs/page":
            return web.Response(body=PAGE.encode("cp1252"), content_type="text/html")
        case "/deep":
            return web.Response(text="<p><b>word " * 1000, content_type="text/html")
        case "/long":
            return web.Response(text="".join(f"line {n}\n" for n in range(10_000)))
        case "/data":
            return web.json_response({"a": "<b>"})
        case "/picture":
            return web.Response(body=b"\x89PNG", content_type="image/png")
        case "/binary":
            return web.Response(body=b"\x7fELF\0")
        case "/bomb":
            body = gzip.compress(b"a" * (download.MAX_BYTES + 1))
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
    raise web.HTTPNotFound(text="No such page")


@pytest.fixture
async def docs(names, monkeypatch):
    for variable in ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
        monkeypatch.delenv(variable.lower(), raising=False)
    names["other.example.com"] = PUBLIC
    async with site(PUBLIC, pages) as server:
        server.at = f"http://docs.example.com:{server.port}"
        yield server


@pytest.fixture
def fetch(context):
    return lambda url, listed=(): fetch_tool(listed).run({"url": url}, context)


async def test_a_page_is_read_as_text_with_links_that_can_be_followed(docs, fetch):
    text = (await fetch(f"{docs.at}/to?url=/docs/page")).text
    assert "Café" in text and "# Use" in text and "hidden" not in text
    assert f"Call `a_b(*c)`, or see [this]({docs.at}/docs/more)." in text
    assert (await fetch(f"{docs.at}/data")).text.endswith('{"a": "<b>"}')
    assert (await fetch(f"{docs.at}/deep")).text.count("word") == 1000


async def test_a_long_page_is_kept_whole_in_a_file(docs, context, root):
    here = replace(context, workspace=Workspace("w", root))
    text = (await fetch_tool().run({"url": f"{docs.at}/long"}, here)).text
    [kept] = root.glob(".uploads/.output/*")
    assert kept.name in text and "line 5000\n" not in text and "line 5000\n" in kept.read_text()


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("/missing", "HTTP 404"),
        ("/picture", "image/png, not text"),
        ("/binary", "not text"),
        ("/bomb", "limit of 5 MB"),
        ("/to", "more than 10 times"),
        ("/to?url=ftp://docs.example.com/", "only http"),
    ],
)
async def test_what_cannot_be_read_says_why(docs, fetch, path, reason):
    output = await fetch(docs.at + path)
    assert output.is_error and reason in output.text


@pytest.mark.parametrize(
    "url", ["docs.example.com", "file:///a", "http://a@docs.example.com/", "http://a\n.example.com"]
)
async def test_an_address_that_could_mislead_is_refused(docs, fetch, url):
    assert "Wrong arguments" in (await fetch(url)).text


async def test_a_private_address_is_read_only_if_the_operator_listed_it(docs, private, fetch):
    for host in ("inside.example.com", "localhost", "127.0.0.1"):
        assert "private address" in (await fetch(f"http://{host}:{private.port}/a")).text
    assert private.seen == []
    listed = f"inside.example.com:{private.port}"
    assert (await fetch(f"http://{listed}/a", [listed])).text.endswith("/a")


async def test_a_name_that_turns_private_between_redirects_is_refused(docs, names, fetch):
    names["docs.example.com"] = [PUBLIC, "127.0.0.1"]
    assert "private address" in (await fetch(f"{docs.at}/to?url=/data")).text
    assert len(docs.seen) == 1


async def test_the_gateways_own_proxy_is_used(docs, fetch, monkeypatch):
    async with CompanyProxy(docs.port) as company:
        monkeypatch.setenv("HTTPS_PROXY", f"http://ana:correct-horse@{company.address}")
        assert '"a"' in (await fetch("http://unknown-here.example.org/data")).text
        company.refusal = 407
        refused = await fetch("https://unknown-here.example.org/data")
    assert refused.is_error and "horse" not in refused.text
    assert [b64encode(b"ana:correct-horse").decode() in head for head in company.heads] == [
        True
    ] * 2


async def test_always_allow_covers_one_host_and_a_redirect_to_another_asks_again(docs):
    elsewhere = f"http://other.example.com:{docs.port}/data"
    async with running() as stage:
        thread = stage.thread()
        await ask(thread, call("fetch_url", url=f"{docs.at}/data"))
        assert f"{docs.at}/data" in thread.text and docs.seen == []
        await click(thread, "Always allow")
        await ask(
            thread,
            call("fetch_url", url=f"{docs.at}/to?url={elsewhere}"),
            call("fetch_url", url=elsewhere),
        )
        assert "redirects to another host" in stage.model.requests[-1].text
        assert thread.labelled("Deny") and len(docs.seen) == 2
        await click(thread, "Deny")

        await ask(thread, call("fetch_url", url=f"{docs.at}/data"), by=stage.bob)
        assert thread.labelled("Deny") and len(docs.seen) == 2


async def test_a_refused_fetch_is_in_the_audit_trail(docs, private):
    async with running() as stage:
        thread = stage.thread()
        await ask(thread, call("fetch_url", url=f"http://inside.example.com:{private.port}/"))
        await click(thread, "Approve")
        [entry] = await stage.rows("SELECT * FROM audit WHERE kind = 'network'")
    assert (entry["name"], entry["outcome"]) == (f"inside.example.com:{private.port}", "refused")
    assert entry["person"] == stage.id(stage.alice)
