import asyncio
import socket
from base64 import b64encode
from contextlib import AsyncExitStack, closing

import pytest

from fakes.network import PRIVATE, PUBLIC, CompanyProxy
from gateway.tools.network.hosts import HostRules
from gateway.tools.network.proxy import PORT, Proxy, advice, proxy_variables, sandbox_ports
from gateway.tools.network.routing import Router

LOGIN = "ana:correct-horse"
TOKEN = b64encode(LOGIN.encode()).decode()


class Client:
    """Speaks to a proxy as a command would."""

    def __init__(self, router, listeners, recorded):
        self.router, self.listeners, self.recorded = router, listeners, recorded
        self.variables = proxy_variables(router.rules)

    async def send(self, text, port=PORT):
        reader, writer = await asyncio.open_connection(*self.listeners[port].getsockname())
        with closing(writer):
            writer.write(text.encode())
            return (await reader.read()).decode()

    async def get(self, target):
        return await self.send(f"GET http://{target}/page?a=1 HTTP/1.1\r\nHost: {target}\r\n\r\n")

    async def connect(self, target):
        inner = "GET /page?a=1 HTTP/1.0\r\n\r\n"
        return await self.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n{inner}")


@pytest.fixture
async def proxy(names):
    sandboxes = (f"127.0.1.{number}" for number in range(1, 255))  # each has a loopback of its own
    async with AsyncExitStack() as stack:

        async def start(listed=(), approved=(), **env):
            async def record(refusal):
                recorded.append(str(refusal))

            recorded = []
            router = Router(HostRules(listed, approved), env, record)
            proxy = await stack.enter_async_context(Proxy(router))
            inside = next(sandboxes)
            listeners = {
                port: socket.create_server((inside, 0 if port == PORT else port))
                for port in sandbox_ports(router.rules)
            }
            for listener in listeners.values():
                await proxy.serve(listener)
            return Client(router, listeners, recorded)

        yield start


@pytest.fixture
async def company(public):
    async with CompanyProxy(public.port) as company:
        yield company


either_way = pytest.mark.parametrize("way", [Client.get, Client.connect])


@either_way
async def test_a_listed_or_approved_host_is_reached(proxy, public, way):
    for client in (await proxy(["*.example.com"]), await proxy([], ["docs.example.com"])):
        assert (await way(client, f"docs.example.com:{public.port}")).endswith("/page?a=1")
        assert advice(client.router.refusals) == ""


@either_way
async def test_another_host_is_refused_before_its_name_is_looked_up(proxy, public, names, way):
    client, target = await proxy(["example.com"]), f"docs.example.com:{public.port}"
    for _ in range(2):
        assert (await way(client, target)).startswith("HTTP/1.1 403 Refused by the sandbox")
    assert "docs.example.com" not in names.asked and public.seen == []
    assert client.recorded == [f"{target} is not among the allowed hosts"]
    assert f'hosts=["{target}"]' in advice(client.router.refusals)


@either_way
@pytest.mark.parametrize("host", ["inside.example.com", "localhost", PRIVATE])
async def test_only_the_operator_opens_a_private_address(proxy, private, host, way):
    target = f"{host}:{private.port}"
    for client in (await proxy([], [target]), await proxy(["*.example.com"], [host])):
        assert "only the operator can list" in await way(client, target)
        assert "hosts=" not in advice(client.router.refusals)
    assert private.seen == []
    assert (await way(await proxy([target]), target)).endswith("/page?a=1")


@either_way
async def test_a_name_cannot_change_its_answer_after_it_was_judged(proxy, public, names, way):
    names["shifty.example.com"] = [PUBLIC, PRIVATE]
    client, target = await proxy([], ["shifty.example.com"]), f"shifty.example.com:{public.port}"
    assert (await way(client, target)).endswith("/page?a=1")
    assert "private address" in await way(client, target)


async def test_a_request_keeps_its_body_and_cannot_name_another_host(proxy, public):
    client, target = await proxy(["docs.example.com"]), f"docs.example.com:{public.port}"
    head = f"POST http://{target}/ HTTP/1.1\r\nHost: other.example.com\r\n"
    said = await client.send(f"{head}Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    assert said.endswith("/hi") and public.seen[0].host == target


async def test_a_listed_loopback_port_has_a_relay_and_the_rest_stay_inside(proxy, private):
    target = f"localhost:{private.port}"
    listed, asked = await proxy([target]), await proxy([], [target])
    assert listed.variables["no_proxy"] == "localhost,127.0.0.1,::1"
    assert (await listed.send("GET /x HTTP/1.0\r\n\r\n", private.port)).endswith("/x")
    assert await asked.send("", private.port) == ""
    assert len(asked.recorded) == len(private.seen) == 1
    assert (await proxy(["localhost"])).variables["no_proxy"] == "127.0.0.1,::1"


@pytest.mark.parametrize(
    "line",
    ["GET / HTTP/1.1", "GET ftp://a/ HTTP/1.1", "CONNECT a HTTP/1.1", "TRACE http://a/ HTTP/1.1"],
)
async def test_what_is_no_proxy_request_gets_a_clear_answer(proxy, line):
    assert "400 This is a proxy" in await (await proxy()).send(f"{line}\r\nHost: a\r\n\r\n")


async def test_a_host_that_is_unknown_or_down_is_no_refusal(proxy, public):
    client, port = await proxy(["*.example.com"]), public.port
    await public.close()
    assert "502 The host gone.example.com was not found" in await client.connect(
        "gone.example.com:1"
    )
    assert "does not accept connections" in await client.get(f"docs.example.com:{port}")
    assert client.recorded == []


@either_way
async def test_the_gateways_own_proxy_is_used_with_its_login(proxy, company, way):
    client = await proxy(["*.example.org"], HTTPS_PROXY=f"http://{LOGIN}@{company.address}")
    assert (await way(client, "unknown-here.example.org:8080")).endswith("/page?a=1")
    assert "unknown-here.example.org:8080" in company.heads[0] and TOKEN in company.heads[0]
    assert "correct-horse" not in str(client.variables)
    assert "403" in await way(client, "example.net:8080") and len(company.heads) == 1


@either_way
@pytest.mark.parametrize("status", [407, 503])
async def test_that_login_never_comes_back_in_an_error_page(proxy, company, status, way):
    company.refusal = status
    client = await proxy(["*.example.org"], https_proxy=f"{LOGIN}@{company.address}")
    said = await way(client, "a.example.org:80")
    assert str(status) in said and TOKEN not in said


async def test_a_second_request_cannot_ride_on_the_first(proxy, company, public):
    client = await proxy(["a.example.org"], HTTP_PROXY=company.address)
    await client.send(
        "".join(f"GET http://{h}.example.org/ HTTP/1.1\r\nHost: x\r\n\r\n" for h in "ab")
    )
    assert [request.host for request in public.seen] == ["a.example.org"]


@either_way
async def test_that_proxy_opens_no_private_address_and_obeys_no_proxy(proxy, company, public, way):
    env = {"HTTPS_PROXY": company.address, "NO_PROXY": "docs.example.com"}
    client = await proxy([], ["*.example.com", "wiki", "db.internal"], **env)
    assert (await way(client, f"docs.example.com:{public.port}")).endswith("/page?a=1")
    for host in ("inside.example.com", "wiki", "db.internal"):
        assert "private address" in await way(client, f"{host}:{public.port}")
    assert company.heads == []


async def test_a_proxy_setting_that_cannot_be_used_is_named_but_not_shown(proxy, public):
    client = await proxy(["docs.example.com"], HTTPS_PROXY=f"socks5://{LOGIN}@localhost:1")
    said = await client.connect(f"docs.example.com:{public.port}")
    assert "HTTPS_PROXY is not" in said and "horse" not in said and public.seen == []
