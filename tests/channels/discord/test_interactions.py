import asyncio

import pytest

from channels.discord import interactions
from fakes.host import until
from gateway.chat.port import COMMANDS, Button, Conversation, Form, Post, Whisper

FORM = Form("Request changes", "What should change?", "form:1", "Type it here instead.")
CARD = Post("Run it?", (Button("Approve", "a:1", "primary"),))
DELETE = "DELETE /webhooks/{app}/{token}/messages/{message}"


async def test_every_command_is_offered_with_optional_text(server, host):
    await until(lambda: server.commands)
    assert [command["name"] for command in server.commands] == list(COMMANDS)
    assert not any(option["required"] for c in server.commands for option in c["options"])


async def test_a_command_outside_a_thread_has_none_and_leaves_no_trace(
    server, host, ana, everyone_has_role_7
):
    seen = server.group()
    await server.command(ana, "mode", "build", seen)
    command = await host.next()
    assert command.conversation == Conversation("discord", seen.channel)
    assert (command.name, command.text, command.author.groups) == ("mode", "build", ("role:7",))
    await until(lambda: server.made(DELETE))
    assert server.messages(seen, ana) == [] and server.faulty() == []


async def test_a_form_is_a_modal_whose_text_comes_back(
    server, channel, host, ana, thread, everyone_has_role_7
):
    seen, where = thread
    await channel.send(where, CARD, "k")
    host.respond = lambda click: FORM if click.text is None else Whisper("Noted @everyone")
    await server.click(ana, "Approve", seen)
    await until(lambda: server.modals)
    await server.answer(ana, "smaller\nsteps")
    press, typed = await host.next(), await host.next()
    assert (press.data, press.author.groups) == ("a:1", ("role:7",))
    assert (typed.conversation, typed.data, typed.text) == (where, "form:1", "smaller\nsteps")
    await until(lambda: "Noted" in server.text(seen, ana))
    assert "Noted" not in server.text(seen) and server.faulty() == []


@pytest.mark.parametrize(
    ("act", "response", "shown"),
    [
        ("click", Whisper("Not yours"), "Not yours"),
        ("click", FORM, "Type it here instead"),
        ("command", Whisper("Not yours"), "Not yours"),
    ],
)
async def test_a_slow_host_is_covered_for_and_its_answer_follows(
    server, channel, host, ana, thread, monkeypatch, act, response, shown
):
    monkeypatch.setattr(interactions, "_WAIT_SECONDS", 0.01)
    seen, stored = thread[0], asyncio.Event()

    async def receive(_):
        await stored.wait()
        return response

    host.receive = receive
    await channel.send(thread[1], CARD, "k")
    if act == "click":
        await server.click(ana, "Approve", seen)
    else:
        await server.command(ana, "stop", "", seen)
    await until(lambda: server.made("POST /interactions/{interaction}/{token}/callback"))
    stored.set()
    await until(lambda: shown in server.text(seen, ana))
    assert shown not in server.text(seen) and server.faulty() == []
