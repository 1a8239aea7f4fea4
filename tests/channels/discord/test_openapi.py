"""Holds our requests against Discord's OpenAPI file, which DISCORD_OPENAPI_SPEC names."""

import json
import os
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from channels.discord import interactions, plugin
from fakes.discord import opened
from fakes.host import until
from gateway.chat.port import Button, Conversation, Form, Person, Post, Upload, Whisper

SPEC = os.environ.get("DISCORD_OPENAPI_SPEC")
pytestmark = pytest.mark.skipif(not SPEC, reason="DISCORD_OPENAPI_SPEC is not set")

CALLBACK = "POST /interactions/{interaction}/{token}/callback"


def problems(spec, method, params):
    verb, path = method.split()
    paths = {re.sub(r"{\w+}", "{}", name): item for name, item in spec["paths"].items()}
    operation = paths[re.sub(r"{\w+}", "{}", path)][verb.lower()]
    ids = re.findall(r"{(\w+)}", path)
    given = {k: v for k, v in params.items() if k not in ids and not isinstance(v, tuple)}
    if body := operation.get("requestBody"):
        schema, given = body["content"]["application/json"]["schema"], given.get("items", given)
    else:
        query = {p["name"]: p["schema"] for p in operation.get("parameters", ())}
        schema = {"properties": query, "additionalProperties": False}
        given = {k: int(v) if k == "limit" else v for k, v in given.items()}
    validator = Draft202012Validator(schema | {"components": spec["components"]})
    return [f"{method}: {error.message}" for error in validator.iter_errors(given)]


async def test_every_kind_of_request_fits_the_schema(
    server, channel, host, ana, thread, monkeypatch
):
    seen, where = thread
    buttons = (Button("Yes", "y", "primary"), Button("Maybe", "m"), Button("No", "n", "danger"))
    card = await channel.send(where, Post("Run?", buttons, notify=Person(ana.id)), "k1")
    await channel.typing(where, True)
    await channel.upload(where, Upload("a.png", b"data", "image/png"), "k2")
    for number, response in enumerate((Form("Title", "Label", "f", "Type"), Whisper("No"), None)):
        host.respond = response
        await server.click(ana, "Yes", seen)
        await until(lambda: len(server.made(CALLBACK)) > number)  # noqa: B023
    await server.command(ana, "new", "", seen)
    await until(lambda: server.made("DELETE /webhooks/{app}/{token}/messages/{message}"))
    monkeypatch.setattr(interactions, "_WAIT_SECONDS", 0)
    host.respond, host.fail = Whisper("Late"), 1
    await server.command(ana, "new", "", seen)
    await until(lambda: server.made("POST /webhooks/{app}/{token}"))
    server.archive(seen)
    await channel.edit(where, card, Post("Ran"))
    await channel.delete(where, card)
    last = server.write(ana, "more", where.thread)
    async with opened(server) as other:
        assert [message async for message in other.missed(where, where.thread)]
        assert await other.earlier(where, last["id"], 5)
    server.refuse_threads()
    bare = Conversation("discord", where.room, server.write(ana, "hi")["id"])
    await channel.start_thread(bare, "hi")
    await channel.send(bare, Post("A reply"), "k3")
    await plugin.check(server.env())

    spec = json.loads(Path(SPEC).read_text())
    calls = [call for call in server.calls if " " in call.method]
    assert [found for call in calls for found in problems(spec, call.method, call.params)] == []
    assert len({call.method for call in calls}) == 16
    assert problems(spec, "POST /channels/{channel}/messages", {"nonce": "k" * 26})
