import re
import sqlite3
import subprocess
from contextlib import closing

import pytest

from fakes.forge_gitlab import GitLab
from fakes.forges import table
from fakes.gateway import running
from gateway.storage import Storage
from gateway.tools.sandbox.sandbox import Sandbox
from rig import Discord, Slack, Telegram
from rig.server import free_port

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # as outside pytest


@pytest.fixture
def doctor(gateway, home, model):
    """Gives the exit status, and the lines of each level."""

    async def run(env=None, toml=None):
        env = model.env() | {"GATEWAY_PORT": free_port()} | (env or {})
        (home / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
        (home / ".env").chmod(0o600)
        if toml:
            (home / "gateway.toml").write_text(toml)
        status, said = await gateway("doctor")
        secrets = [value for name, value in env.items() if name.endswith(("TOKEN", "KEY"))]
        assert not any(secret in said for secret in secrets if secret)
        assert "Traceback" not in said
        found = {"ok": "", "warning": "", "failure": ""}
        for level, text in (line.split(maxsplit=1) for line in said.splitlines()):
            found[level] += f"{text}\n"
        assert status == bool(found["failure"])
        return found

    return run


async def test_a_sound_set_up_passes_beside_a_running_gateway(doctor, home, model):
    in_use = Storage(home / "data" / "gateway.db")
    async with Telegram() as telegram, Slack() as slack, Discord() as discord, in_use:
        found = await doctor(telegram.env() | slack.env() | discord.env())

    assert found["failure"] == ""
    for setting in ("DATA_DIR", "MODEL", "TELEGRAM_BOT_TOKEN", "APP_TOKEN", "DISCORD_BOT_TOKEN"):
        assert f"{setting}: " in found["ok"]
    assert len(model.requests) == 1


async def test_ones_own_polling_gateway_is_no_rival_but_one_elsewhere_is(doctor):
    async with running("telegram") as stage:
        own = await doctor(stage.chat.env() | {"GATEWAY_PORT": stage.bot.port})
        other = await doctor(stage.chat.env() | {"GATEWAY_LOG_LEVEL": "error"})

    assert own["failure"] == "" and "no rival was looked for" in own["ok"]
    assert "TELEGRAM_BOT_TOKEN: another program is polling" in other["failure"]


@pytest.mark.parametrize(
    ("platform", "setting"),
    [
        (Telegram, "TELEGRAM_BOT_TOKEN"),
        (Slack, "SLACK_BOT_TOKEN"),
        (Slack, "SLACK_APP_TOKEN"),
        (Discord, "DISCORD_BOT_TOKEN"),
    ],
)
async def test_a_refused_token_names_its_setting(doctor, platform, setting):
    async with platform() as chat:
        found = await doctor(chat.env() | {setting: chat.env()[setting] + "x"})

    assert found["failure"].startswith(f"{setting}: ")


async def test_a_platform_that_is_down_names_its_address(doctor):
    async with Telegram() as telegram:
        env = telegram.env()

    assert (await doctor(env))["failure"].startswith("TELEGRAM_API_URL: ")


async def test_a_missing_intent_names_the_switch(doctor):
    async with Discord(message_content=False) as discord:
        assert "Message Content" in (await doctor(discord.env()))["failure"]


async def test_privacy_mode_and_a_competing_webhook_are_found(doctor):
    async with Telegram(privacy=True) as telegram:
        telegram.updates.set_webhook({"url": f"{telegram.url}/elsewhere"})
        found = await doctor(telegram.env())

    assert "/setprivacy" in found["warning"]
    assert "webhook" in found["warning"] + found["failure"]


@pytest.mark.parametrize(
    ("env", "toml", "said"),
    [
        ({"GATEWAY_PORT": "x"}, "", "GATEWAY_PORT: must be"),
        ({"OPENAI_API_KEY": "sk-wrong-1"}, "", "Check OPENAI_API_KEY"),
        ({"GATEWAY_MODEL": "acme/one"}, "", "the provider is one of"),
        ({"OPENAI_BASE_URL": f"http://127.0.0.1:{free_port()}/v1"}, "", "and OPENAI_BASE_URL"),
        ({"GATEWAY_WEB": "false"}, "", "no platform's token is set"),
        ({"GATEWAY_WORKSPACE": ".env/inside"}, "", "GATEWAY_WORKSPACE: cannot write"),
        ({}, "permissions.tools.grpe = 'deny'", "did you mean grep?"),
        ({}, "subagents.new.name = 'New'", "needs a description"),
        ({}, "[sandbx]", "did you mean sandbox?"),
        ({}, "modes.plan.model = 'anthropic/x'", "modes.plan.model: anthropic/x needs a key"),
        ({}, "budget.usd_per_day = 5", "openai/rig has no known price"),
        ({}, "places.'slack:C1'.budget.usd_per_day = 5", "openai/rig has no known price"),
        ({"GATEWAY_MODEL": "", "OPENAI_API_KEY": ""}, "fallback_model = 'anthropic/x'", "a key"),
        ({}, "browser = {enabled = true, allowed_hosts = ['http://a/b']}", "is not a host"),
        ({}, "mcp.docs.command = 'no-such-server'", "mcp.docs.command: needs no-such-server"),
        ({}, "mcp.docs = {url = 'http://127.0.0.1', token_env = 'DOCS'}", "token_env: set DOCS"),
    ],
)
async def test_each_mistake_is_one_failure_with_its_remedy(doctor, env, toml, said):
    [failure] = (await doctor(env, toml))["failure"].splitlines()

    assert said in failure


@pytest.mark.slow
async def test_no_model_is_a_failure_only_in_a_real_chat(doctor):
    nothing = {"GATEWAY_MODEL": "", "OPENAI_API_KEY": ""}
    found = await doctor(nothing)
    assert "tour" in found["warning"] and not found["failure"]

    async with Telegram() as telegram:
        assert (await doctor(nothing | telegram.env()))["failure"].startswith("GATEWAY_MODEL: ")


@pytest.mark.parametrize("allowed", ["telegram:*", "slack:group:S1"])
@pytest.mark.slow
async def test_everyone_allowed_and_no_approver_is_pointed_out(doctor, allowed):
    async with Telegram() as telegram:
        found = await doctor(telegram.env() | {"GATEWAY_ALLOWED_USERS": allowed})

    assert "GATEWAY_APPROVERS: " in found["warning"]


@pytest.mark.parametrize("name", ["SLACK_APP_TOKEN", "TELEGRAM_WEBHOOK_URL", "DISCORD_API_URL"])
async def test_a_half_set_platform_names_the_missing_token(doctor, name):
    missing = f"{name.partition('_')[0]}_BOT_TOKEN"

    assert re.search(
        f"{missing}: is not set.*{name}", (await doctor({name: "half-set"}))["warning"]
    )


@pytest.mark.parametrize(
    ("allowed", "toml", "said"),
    [
        ("telegram:7,telegram:*", "approvals.quorum = 2", "come to 1; name more, or pair"),
        ("telegram:7,telegram:8", "approvals.quorum = 2", ""),
        (
            "telegram:7,slack:U1",
            "approvals.quorum = 2\npeople.ana = ['telegram:7', 'slack:U1']",
            "come to 1",
        ),
        ("telegram:7", "approvals.self_approval = false", "whoever asks may not approve"),
        ("telegram:7,telegram:*", "approvals.self_approval = false", ""),
        ("", "places.'slack:C1' = {approvers = ['slack:U1'], approvals.quorum = 2}", '"slack:C1"'),
        ("", "places.'slack:C1' = {approvers = ['slack:group:S1'], approvals.quorum = 2}", ""),
    ],
)
async def test_a_quorum_out_of_reach_is_pointed_out(doctor, allowed, toml, said):
    warned = (await doctor({"GATEWAY_ALLOWED_USERS": allowed}, toml))["warning"]

    assert said in warned and ("cannot be reached" in warned) == bool(said)


async def test_it_makes_no_database(doctor, home):
    assert "no database yet" in (await doctor())["ok"]
    assert [path.name for path in home.iterdir()] == [".env"]


@pytest.mark.slow
async def test_it_leaves_an_empty_postgres_database_empty(doctor, gateway, postgres_url):
    assert "PostgreSQL answers" in (await doctor({"GATEWAY_DATABASE_URL": postgres_url}))["ok"]
    assert "is empty" in (await gateway("pending"))[1]


async def test_a_database_of_a_newer_release_is_a_failure(doctor, home):
    await (await Storage(home / "data" / "gateway.db").open()).aclose()
    with closing(sqlite3.connect(home / "data" / "gateway.db")) as database, database:
        database.execute("UPDATE meta SET value = '999' WHERE key = 'schema'")

    assert "GATEWAY_DATA_DIR: the database has schema 999" in (await doctor())["failure"]


@pytest.mark.parametrize(("mode", "level"), [("auto", "warning"), ("required", "failure")])
async def test_a_missing_sandbox_fails_only_if_required(doctor, monkeypatch, mode, level):
    async def probe(backend):
        return "bubblewrap is not installed"

    monkeypatch.setattr(Sandbox, "probe", probe)

    assert (
        "no command can run: bubblewrap" in (await doctor(toml=f"sandbox.mode = '{mode}'"))[level]
    )


async def test_a_repository_is_read(doctor, home):
    origin = home / "origin.git"
    toml = f'[repository]\nurl = "{origin}"'
    assert "repository.url" in (await doctor(toml=toml))["failure"]
    subprocess.run(["git", "init", "--quiet", "--bare", origin], check=True)
    assert f"{origin} can be read" in (await doctor(toml=toml))["ok"]


async def test_a_forge_and_its_token_are_tried(doctor, tmp_path):
    async with GitLab(tmp_path) as forge:
        await forge.push({"README.md": "Hi\n"})
        toml = table(forge)
        assert "GITLAB_TOKEN is not set" in (await doctor(toml=toml))["warning"]
        assert "GitLab lets gateway work on acme/app" in (await doctor(forge.env, toml=toml))["ok"]
        forge.tokens.clear()
        assert "Check that GITLAB_TOKEN is valid" in (await doctor(forge.env, toml=toml))["failure"]


@pytest.mark.slow
async def test_running_gateways_are_asked_whether_they_share_the_folders(doctor, postgres_url):
    env = {"GATEWAY_DATABASE_URL": postgres_url, "GATEWAY_LOG_LEVEL": "error"}
    await (await Storage(postgres_url).open()).aclose()
    assert "GATEWAY_DATA_DIR: must be on a volume" in (await doctor(env))["warning"]
    async with running(database=postgres_url) as stage:
        folders = {"GATEWAY_DATA_DIR": stage.bot.data, "GATEWAY_WORKSPACE": stage.bot.workspace}
        shared = await doctor(env | folders)
        apart = await doctor(env | folders | {"GATEWAY_DATA_DIR": "elsewhere"})
        assert not list(stage.bot.workspace.iterdir())

    assert shared["ok"].count("1 of 1 running gateways") == 2
    assert re.fullmatch(r"GATEWAY_DATA_DIR: .* is not shared with .*\n", apart["failure"])
