import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fakes.forge_gitlab import GitLab
from fakes.forges import table
from fakes.gateway import running
from fakes.pgbouncer import pooled
from gateway.storage import Storage, StorageError
from gateway.tools.sandbox.sandbox import Sandbox
from rig import Discord, Model, Slack, Telegram, script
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


async def test_ones_own_polling_gateway_is_no_rival_but_one_elsewhere_is(doctor, monkeypatch):
    # The gateway's next poll ends the wait, however late it comes.
    monkeypatch.setattr("channels.telegram.listener._RIVAL_SECONDS", 20)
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
    async with Telegram(free_port()) as telegram:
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
        ({"OPENAI_BASE_URL": "http://127.0.0.1:{port}/v1"}, "", "and OPENAI_BASE_URL"),
        ({"GATEWAY_DEFAULT_MODE": "nope"}, "", "'nope' is no mode"),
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
    env = {name: value.format(port=free_port()) for name, value in env.items()}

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


@pytest.mark.slow
async def test_a_pooler_in_transaction_mode_is_refused(doctor, postgres_server, postgres_url):
    with pooled(postgres_server, postgres_url, "transaction") as url:
        [failure] = (await doctor({"GATEWAY_DATABASE_URL": url}))["failure"].splitlines()
        with pytest.raises(StorageError, match="transaction mode"):
            await Storage(url).open()

    assert re.match("GATEWAY_DATABASE_URL: .*transaction mode.*session mode", failure)


@pytest.mark.slow
async def test_a_pooler_in_session_mode_passes_and_works(doctor, postgres_server, postgres_url):
    with pooled(postgres_server, postgres_url, "session") as url:
        async with running(database=url) as stage:
            folders = {"GATEWAY_DATA_DIR": stage.bot.data, "GATEWAY_LOG_LEVEL": "error"}
            found = await doctor({"GATEWAY_DATABASE_URL": url} | folders)

    assert found["failure"] == "" and "1 of 1 running gateways" in found["ok"]


class Choosy(Model):
    """Refuses a request for the reason that `objection` gives, and else calls what it is told."""

    def __init__(self, objection=lambda body: None):
        super().__init__()
        self._objection = objection

    async def _complete(self, request):
        body = await request.json()
        if reason := self._objection(body):
            return self._refuse(400, reason)
        if body.get("tools"):
            body["messages"][-1]["content"] = script.script(script.call("list_files"))

        async def told():
            return body

        request.json = told
        return await super()._complete(request)


async def test_a_model_that_calls_the_tool_passes_without_a_warning(doctor):
    async with Choosy() as model:
        found = await doctor(model.env())

    assert "GATEWAY_MODEL" not in found["warning"] + found["failure"]


async def test_a_model_that_refuses_tools_fails(doctor):
    async with Choosy(lambda body: body.get("tools") and "rig does not support tools") as model:
        [failure] = (await doctor(model.env()))["failure"].splitlines()

    assert "does not support tools" in failure and "choose a model that can use tools" in failure


async def test_a_model_that_ignores_tools_is_pointed_out(doctor):
    assert "was told to call a tool and did not" in (await doctor())["warning"]


async def test_a_window_too_small_for_the_tools_fails(doctor):
    async with Choosy(lambda _: "This model's maximum context length is 2048 tokens.") as model:
        assert "larger context window" in (await doctor(model.env()))["failure"]


@pytest.mark.slow
async def test_the_tool_whose_schema_is_refused_is_named_and_denying_it_helps(doctor):
    program = Path(__file__).parents[1] / "fakes" / "mcp_server.py"
    toml = f"mcp.sums = {{command = '{sys.executable}', args = ['{program}']}}\n"
    async with Choosy(lambda body: '"sums_add"' in json.dumps(body) and "Invalid schema.") as model:
        refused = await doctor(model.env(), toml)
        mended = await doctor(model.env(), f"{toml}permissions.tools.sums_add = 'deny'")

    assert "Invalid schema" in refused["failure"] and "until sums_add is" in refused["failure"]
    assert mended["failure"] == "" and "sums_team" in model.requests[-1].tools


@pytest.mark.slow
async def test_every_tool_of_a_real_run_is_sent(doctor, model):
    async with running() as stage:
        await stage.dm().turn()
        await stage.idle()
    await doctor()

    [real], [tried] = stage.model.requests, model.requests
    assert real.tools and all(tool in tried.body["tools"] for tool in real.body["tools"])


async def test_each_model_is_asked_once_with_its_own_tools(doctor):
    toml = """fallback_model = "openai/spare"
        modes.plan.model = "openai/planner"
        memory.observer_model = "openai/notes"
        memory.reflector_model = "openai/notes" """
    async with Choosy(lambda body: body["model"] == "spare" and "No such model.") as model:
        [failure] = (await doctor(model.env(), toml))["failure"].splitlines()

    asked = {request.body["model"]: request.tools for request in model.requests}
    assert failure.startswith("fallback_model: ") and len(model.requests) == 3
    assert "write_file" in asked["rig"] and asked["notes"] == []
    assert "read_file" in asked["planner"] and "write_file" not in asked["planner"]


async def test_a_command_is_run_with_the_sandboxs_settings(doctor, home):
    if why := await Sandbox.probe():
        pytest.skip(why)
    (home / "work").mkdir()
    env = {"GATEWAY_WORKSPACE": "work"}

    assert "sandbox: a command runs" in (await doctor(env, "sandbox.memory = '1GB'"))["ok"]
    (hook := home / "hook.sh").write_text("sleep 60")  # so that the time limit always comes first
    toml = f"sandbox = {{ timeout = 0.01, pass_env = ['BASH_ENV'], read_only = ['{hook}'] }}"
    failure = (await doctor(env | {"BASH_ENV": hook}, toml))["failure"]
    assert "no command can run" in failure and "timed out" in failure
    assert not list((home / "work").iterdir())
