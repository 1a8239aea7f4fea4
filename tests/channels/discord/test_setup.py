import re
import subprocess
import sys

import pytest

from channels.discord import plugin
from fakes.discord import Server
from gateway.chat.port import Misconfigured
from rig import discord_objects


def failures(findings):
    return [(finding.setting, finding.text) for finding in findings if finding.level == "failure"]


def test_the_plugin_loads_without_the_sdk():
    code = "import sys, channels.discord; assert not {'discord', 'aiohttp'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("form", ["{}", " Bot {}\r\n"])
async def test_a_good_token_gives_the_invite_link(server, form):
    findings = await plugin.check(server.env() | {"DISCORD_BOT_TOKEN": form.format(server.token)})
    assert {finding.level for finding in findings} == {"ok"}
    assert f"oauth2/authorize?client_id={server.bot_id}&" in findings[0].text


async def test_a_wrong_token_is_named_and_not_shown(server):
    [(setting, text)] = failures(await plugin.check(server.env() | {"DISCORD_BOT_TOKEN": "maple"}))
    assert setting == "DISCORD_BOT_TOKEN" and "Reset Token" in text and "maple" not in text


async def test_a_missing_intent_is_found():
    async with Server(message_content=False) as server:
        [(_, text)] = failures(await plugin.check(server.env()))
    assert "turn on Message Content Intent" in text


async def test_a_competing_endpoint_is_found(server, monkeypatch):
    application = discord_objects.application(True) | {"interactions_endpoint_url": server.url}
    monkeypatch.setattr(discord_objects, "application", lambda _: application)
    [(_, text)] = failures(await plugin.check(server.env()))
    assert "Interactions Endpoint URL" in text


async def test_an_address_that_is_not_the_api_is_named(server):
    [(setting, _)] = failures(await plugin.check(server.env() | {"DISCORD_API_URL": server.url}))
    assert setting == "DISCORD_API_URL"


@pytest.mark.parametrize("setting", ["DISCORD_BOT_TOKEN", "DISCORD_API_URL", "DISCORD_GATEWAY_URL"])
async def test_a_malformed_setting_is_named(server, setting):
    env = server.env() | {setting: "not this"}
    with pytest.raises(Misconfigured, match=setting):
        plugin.create(env)
    assert [name for name, _ in failures(await plugin.check(env))] == [setting]


@pytest.mark.parametrize(("entry", "valid"), [("123", True), ("role:123", True), ("@ana", False)])
def test_an_access_list_takes_people_and_roles_by_id(entry, valid):
    assert bool(re.fullmatch(plugin.person_id, entry)) == valid
