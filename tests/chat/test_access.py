"""Who is let in, and what a command may see of the gateway."""

import logging

import pytest

from fakes.discord import Server
from fakes.slack import FullerSlack
from fakes.talk import (
    BUILD,
    ask,
    click,
    everywhere,
    running,
)
from fakes.telegram import FakeTelegram
from gateway.app.config.settings import SettingsError, load_settings
from rig.script import call, marker, say, script


@everywhere
async def test_another_bot_gets_no_turn_and_no_notice_even_with_everyone_allowed(platform):
    chat = {"telegram": FakeTelegram, "slack": FullerSlack, "discord": Server}[platform]()
    async with running(chat, env={"GATEWAY_ALLOWED_USERS": f"{platform}:*"}) as stage:
        thread, word = stage.thread(), script(say(marker()))
        await ask(thread, say("hello"))
        event = chat._said(stage.mallory, word, thread.conversation, True, {})
        for payload in event.payloads:
            if platform == "telegram":
                payload["message"]["from"]["is_bot"] = True
            elif platform == "slack":
                payload["event"]["bot_id"] = "B0OTHER"
            else:
                payload["d"]["author"]["bot"] = True
        await chat._emit(event)
        await stage.idle()
        assert thread.text == "hello"
        assert len(stage.model.requests) == 1


async def test_a_list_of_users_as_people_type_it_lets_them_in_and_a_stranger_is_logged(caplog):
    caplog.set_level(logging.INFO, "gateway")
    async with running(env={"GATEWAY_ALLOWED_USERS": "$alice, $bob,"}) as stage:
        thread = stage.thread()
        for by in (stage.alice, stage.bob, stage.mallory):
            await ask(thread, say(by.name), by=by)
        assert thread.text == "alice\nbob"
        assert stage.id(stage.mallory) in caplog.text


@pytest.mark.parametrize("entry", ["telegram:@ana", "7"])
def test_a_name_or_a_bare_id_stops_the_start_and_shows_the_right_form(entry):
    with pytest.raises(SettingsError, match=rf"GATEWAY_ALLOWED_USERS.*{entry}.*telegram:\d"):
        load_settings({"GATEWAY_ALLOWED_USERS": entry})


@pytest.mark.parametrize("mode", ["auto", "off"])
async def test_a_command_sees_only_the_variables_that_were_passed(mode, monkeypatch):
    toml = f'[sandbox]\nmode = "{mode}"\npass_env = ["COLOUR"]'
    monkeypatch.setenv("COLOUR", "teal")
    monkeypatch.setenv("TELEGRAM_BOT_TOKEN", FakeTelegram.token)
    async with running(toml=toml, env=BUILD | {"COLOUR": "teal"}) as stage:
        dm = stage.dm()
        await ask(dm, call("execute_command", command="env"))
        await click(dm, "Approve")
        assert "COLOUR=teal" in dm.text
        assert not any(name in dm.text for name in ("TOKEN", "API_KEY", "GATEWAY_"))
