import asyncio

import aiohttp
import pytest
from aiohttp import web

from gateway.app.config.settings import SettingsError, load_settings
from gateway.app.serve.server import serving
from rig.server import free_port


@pytest.fixture
def settings(home):
    return load_settings({"GATEWAY_PORT": str(free_port()), "A_TOKEN": "tok-12345"})


@pytest.fixture
async def http(settings):
    async with aiohttp.ClientSession(f"http://127.0.0.1:{settings.port}") as client:
        yield client


def server(settings, *routes, problems=None):
    async def ask():
        return problems or {}

    async def metrics():
        return b"turns 1\n"

    return serving(settings, routes=routes, problems=ask, metrics=metrics, body_limit=100)


async def test_readiness_names_each_problem_while_health_holds(settings, http):
    problems = {"discord": "refused tok-12345", "storage": "locked"}
    async with server(settings, problems=problems):
        answer = await http.get("/readyz")
        assert answer.status == 503
        assert await answer.text() == "discord: refused [secret]\nstorage: locked\n"
        assert (await http.get("/healthz")).status == 200

        problems.clear()
        assert (await http.get("/readyz")).status == 200


async def test_metrics_are_served_as_text(settings, http):
    async with server(settings):
        answer = await http.get("/metrics")
        assert (answer.content_type, await answer.text()) == ("text/plain", "turns 1\n")


async def test_a_route_gets_bodies_up_to_the_limit(settings, http):
    async def echo(request):
        return web.Response(body=await request.read())

    async with server(settings, web.post("/hook", echo)):
        assert await (await http.post("/hook", data=b"x" * 99)).read() == b"x" * 99
        assert (await http.post("/hook", data=b"x" * 101)).status == 413


async def test_a_busy_port_names_its_setting(settings):
    async with server(settings):
        with pytest.raises(SettingsError, match=f"^GATEWAY_PORT: {settings.port} is in use"):
            await server(settings).__aenter__()


async def test_a_request_that_never_ends_does_not_hold_up_the_stop(settings, http):
    async def forever(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    async with server(settings, web.get("/stream", forever)):
        answer = await http.get("/stream")

    with pytest.raises(aiohttp.ClientPayloadError):
        await answer.read()
