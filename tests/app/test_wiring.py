"""Each part of `gateway.toml` takes effect, from a message in a chat to the model and back."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from fakes.gateway import running
from gateway.app.config.errors import SettingsError
from gateway.tools.sandbox.sandbox import Sandbox
from rig.script import call, fail, held, marker, result, say, script, slow
from rig.server import Server

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}
FREELY = '[permissions.categories]\nexecute = "allow"\nother = "allow"\n'


async def request_for(stage, chat):
    return await stage.asked(await chat.turn())


async def outcome(chat, *calls):
    """The last call's result, as the model got it."""
    word = await chat.turn(*calls)
    return (await chat.stage.asked(word, len(calls))).body["messages"][-1]["content"]


@pytest.fixture
async def sandbox():
    if why := await Sandbox.probe():
        pytest.skip(why)


@pytest.mark.parametrize("mode", ["plan", "build"])
async def test_the_request_for_hi_is_under_7500_bytes(mode):
    async with running(env={"GATEWAY_DEFAULT_MODE": mode}) as stage:
        await stage.dm().say("hi")
        await stage.idle()
        [request] = stage.model.requests
        assert "schedule" in request.tools
        assert len(json.dumps(request.body, separators=(",", ":"))) < 7500


async def test_each_request_begins_with_the_whole_of_the_one_before():
    async with running() as stage:
        chat = stage.dm()
        for _ in range(3):
            await chat.turn()
        first, second, third = (request.body for request in stage.model.requests)
        for earlier, later in ((first, second), (second, third)):
            assert later["tools"] == earlier["tools"]
            assert later["messages"][:-2] == earlier["messages"]


async def test_instructions_agents_md_and_a_mode_of_ones_own():
    toml = """
        instructions = "Answer in Welsh."
        [modes.review]
        instructions = "Look for bugs."
        model = "openai/reviewer"
        transitions_to = "build"
        available_tools = ["grep", "submit_plan"]
        """
    async with running(toml=toml, env={"GATEWAY_DEFAULT_MODE": "review"}) as stage:
        (stage.bot.workspace / "AGENTS.md").write_text("Use tabs.")
        chat = stage.dm()
        word = await chat.ask(call("submit_plan", title="T", plan="P"))
        await chat.click("Approve")
        before, after = await stage.asked(word), await stage.asked(word, 1)

    assert all(part in before.text for part in ("in Welsh", "for bugs", "Use tabs"))
    assert (before.body["model"], set(before.tools)) == ("reviewer", {"grep", "submit_plan"})
    assert "in Welsh" in after.text and "for bugs" not in after.text
    assert after.body["model"] == "rig" and "write_file" in after.tools


async def test_permissions_deny_ask_and_allow():
    toml = """
        [permissions]
        tools = { delete_file = "deny", execute_command = "allow" }
        categories = { edit = "ask" }
        """
    async with running(toml=toml, env=BUILD) as stage:
        chat = stage.dm()
        await chat.turn(call("execute_command", command="echo ran > log"))
        assert "Denied" in await outcome(chat, call("delete_file", path="log"))
        await chat.ask(call("write_file", path="log", content="changed"))
        await chat.button("Approve")
        assert stage.file("log") == "ran\n"


async def test_the_explorer_only_reads_and_shows_as_one_line():
    async with running(env=BUILD) as stage:
        chat = stage.dm()
        task = script(call("list_files"), call("grep", pattern="x"), held(say("found")))
        await chat.ask(call("subagent", agent_type="explorer", task=task), result("got: "))
        await chat.sees("explorer")  # a status line that is not posted by the end is dropped
        stage.model.released.set()
        await chat.sees("got: found")
        await stage.idle()

        assert set((await stage.asked(task)).tools) - {"try_command"} == {
            "read_file",
            "list_files",
            "grep",
        }
        [status] = [one.text for one in chat.messages if "got: " not in one.text]
        assert "explorer" in status and "grep" not in status


async def test_ones_own_tool_and_subagent(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    toml = """
        tools = ["wired_tools:shout"]
        [subagents.explorer]
        enabled = false
        [subagents.crier]
        description = "Cries the news"
        instructions = "Be loud."
        model = "openai/crier"
        workspace_tools = ["grep"]
        tools = ["shout"]
        max_steps = 1
        """
    async with running(toml=toml, env=BUILD, start=False) as stage:
        source = 'def shout(text: str) -> str:\n    "Shout."\n    return text.upper()\n'
        (stage.bot.home / "wired_tools.py").write_text(source)
        await stage.start()
        chat, task = stage.dm(), script(call("grep", pattern="x"), say("never"))
        await chat.ask(call("shout", text="quiet"), result("got: "))
        await chat.click("Approve")
        await chat.sees("got: QUIET")

        assert "stopped after 1" in await outcome(
            chat, call("subagent", agent_type="crier", task=task)
        )
        asked = await stage.asked(task)
        assert (asked.body["model"], set(asked.tools)) == ("crier", {"grep", "shout"})
        assert "Be loud." in asked.text
        assert "one of: crier" in await outcome(
            chat, call("subagent", agent_type="explorer", task="x")
        )


@pytest.mark.slow
async def test_mcp_tools_ask_and_are_hidden_in_plan_mode_unless_listed():
    server = Path(__file__).parents[1] / "fakes" / "mcp_server.py"
    toml = f'[mcp.sums]\ncommand = "{sys.executable}"\nargs = ["{server}"]\nplan_tools = ["add"]'
    async with running(toml=toml) as stage:
        chat = stage.dm()
        word = await chat.ask(call("sums_add", a=40, b=2), result("got: "))
        await chat.click("Approve")
        assert "42" in (await chat.sees("got: ")).text
        assert [one for one in (await stage.asked(word)).tools if "sums" in one] == ["sums_add"]
        await chat.command("mode", "build")
        await stage.idle()
        assert "sums_hang" in (await request_for(stage, chat)).tools


async def test_memory_takes_notes_with_its_own_model_or_keeps_only_the_last_messages():
    toml = '[memory]\nobservation_threshold = 1\nobserver_model = "openai/observer"'
    async with running(toml=toml) as stage:
        chat, early = stage.dm(), marker()
        await chat.turn(text=early)
        assert early not in (await request_for(stage, chat)).text
        notes = [one for one in stage.model.requests if one.body["model"] == "observer"]
        assert early in notes[0].text

        await stage.restart(toml="[memory]\nobservational = false\nlast_messages = 1")
        roles = [one["role"] for one in (await request_for(stage, chat)).body["messages"]]
        assert roles.count("user") == 1 and "assistant" not in roles


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.slow
async def test_the_browser_is_off_until_enabled_and_opens_a_listed_private_host():
    async def page(request):
        return web.Response(text="<h1>Local news</h1>", content_type="text/html")

    site = Server(0)
    site.app.router.add_get("/", page)
    async with site, running() as stage:
        chat, goto = stage.dm(), call("browser_goto", url=f"{site.url}/")
        assert "not available" in await outcome(chat, goto)
        on = f'{FREELY}[browser]\nenabled = true\nexecutable = "chromium"\n'
        await stage.restart(toml=f'{on}allowed_hosts = ["127.0.0.1"]')
        assert "Local news" in await outcome(chat, goto)


async def test_the_fallback_model_answers_when_the_first_fails():
    async with running(toml='fallback_model = "openai/spare"') as stage:
        chat = stage.dm()
        word = await chat.ask(fail(say("rescued"), status=401))
        await chat.sees("rescued")
        assert [one.body["model"] for one in stage.model.requests_for(word)] == ["rig", "spare"]


@pytest.mark.slow
async def test_a_place_has_its_own_instructions_model_mode_and_people():
    def toml(stage):
        return f"""
            instructions = "General rule."
            [places."telegram:{stage.chat.thread().channel}"]
            instructions = "Local rule."
            model = "openai/local"
            mode = "build"
            allowed_users = ["$alice", "$mallory"]
            approvers = ["$mallory"]
            """

    async with running(toml=toml) as stage:
        group = stage.thread()
        there, elsewhere = await request_for(stage, group), await request_for(stage, stage.dm())
        assert "Local rule." in there.text and "General rule." not in there.text
        assert "General rule." in elsewhere.text and "write_file" not in elsewhere.tools
        assert (there.body["model"], elsewhere.body["model"]) == ("local", "rig")

        unheard = await group.ask(say("never"), by=stage.bob)
        await group.ask(call("execute_command", command="echo ran >> log"))
        await group.click("Approve")
        await stage.idle()
        assert stage.file("log") is None and not stage.model.requests_for(unheard)
        await group.click("Approve", by=stage.mallory)
        await stage.idle()
        assert stage.file("log") == "ran\n"


@pytest.mark.slow
async def test_the_sandbox_table(sandbox, tmp_path):
    (tmp_path / "lib.txt").write_text("shared-library")
    toml = f'{FREELY}[sandbox]\npass_env = ["SHOWN"]\nread_only = ["{tmp_path}"]\ntimeout = "3s"'
    async with running(toml=toml, env=BUILD | {"SHOWN": "seen", "OTHER": "hidden"}) as stage:
        chat = stage.dm()
        line = f"echo $SHOWN $OTHER; cat {tmp_path}/lib.txt; touch {tmp_path}/new; sleep 60"
        printed = await outcome(chat, call("execute_command", command=line))
        assert "seen\nshared-library" in printed and "timed out after 3" in printed
        assert not (tmp_path / "new").exists()

        await stage.restart(toml='[sandbox]\nmode = "off"')
        await chat.ask(call("execute_command", command="true"))
        await chat.sees("No sandbox")


async def test_the_gateways_own_files_are_out_of_reach_even_inside_the_workspace(
    sandbox, monkeypatch
):
    def env(stage):
        own = {"GOOGLE_APPLICATION_CREDENTIALS": "cloud.json"}
        return BUILD | own | {"GATEWAY_WORKSPACE": str(stage.bot.home)}

    async with running(toml=f"# private-words\n{FREELY}", env=env, start=False) as stage:
        monkeypatch.chdir(home := stage.bot.home)
        for name in (".env", "cloud.json", "data/note", "open.txt"):
            (home / name).write_text("public-words" if name == "open.txt" else "private-words")
        await stage.start()
        chat = stage.dm()
        await chat.turn(
            *(call("read_file", path=one) for one in (".env", "gateway.toml", "data/note")),
            call("grep", pattern="-words"),
            call("write_file", path=".env", content="changed"),
            call("execute_command", command="cat .env *.toml *.json data/note; echo x > .env"),
        )

        assert stage.model_saw("public-words") and not stage.model_saw("private-words")
        assert (home / ".env").read_text() == "private-words"


async def test_each_conversation_has_a_folder_that_no_other_sees(sandbox):
    async with running(toml=FREELY, env=BUILD | {"GATEWAY_WORKSPACE": ""}) as stage:
        first, second = stage.thread(), stage.thread()
        await first.turn(call("write_file", path="mine.txt", content="first-words"))
        [path] = stage.bot.data.glob("workspaces/*/mine.txt")
        await stage.restart()

        assert "first-words" in await outcome(first, call("read_file", path="mine.txt"))
        for look in (
            call("read_file", path="mine.txt"),
            call("read_file", path=str(path)),
            call("execute_command", command=f"cat {path}"),
        ):
            assert "first-words" not in await outcome(second, look)


async def test_limits():
    toml = """
        [limits]
        message_characters = 400
        attachment_bytes = 4
        queue_length = 1
        messages_per_minute = 3
        steps_per_run = 1
        concurrent_runs = 1
        """
    async with running(toml=toml) as stage:
        chat = stage.dm()
        await chat.say("x" * 401)
        await chat.sees("limit of 400")
        await chat.say("look", files={"a.txt": b"12345"})
        await chat.sees("a file in it")
        await chat.ask(call("list_files"), say("never"))
        await chat.sees("limit of 1 step")
        await chat.say("again")
        await chat.sees("3 messages a minute")

        busy, other = stage.dm(), stage.dm()
        await stage.asked(await busy.ask(slow(say("never"), 60)))
        waiting = await other.ask(say("at last"))
        await busy.say("one")
        await busy.say("two")
        await busy.sees("queued here already")
        assert not stage.model.requests_for(waiting)
        await busy.command("stop")
        await other.sees("at last")


async def test_the_webhook_body_limit():
    async with (
        running("slack-http", toml="[limits]\nwebhook_bytes = 100") as stage,
        aiohttp.ClientSession() as http,
    ):
        assert (await http.post(f"{stage.bot.url}/slack/events", data=b"x" * 101)).status == 413


@pytest.mark.parametrize(
    ("toml", "env", "said"),
    [
        ("", {"GATEWAY_MODEL": "", "OPENAI_API_KEY": ""}, "GATEWAY_MODEL: a real chat needs"),
        ("", {"GATEWAY_MODEL": "anthropic/any"}, "GATEWAY_MODEL: .*ANTHROPIC_API_KEY"),
        ("", {"TELEGRAM_BOT_TOKEN": "", "GATEWAY_WEB": "false"}, "no channel is on"),
        ('fallback_model = "nowhere/any"', {}, "fallback_model: "),
        ('tools = ["no_such_module:f"]', {}, "no_such_module:f cannot be imported"),
        ('[modes.plan]\ntransitions_to = "plan"', {}, "must be another mode"),
        ('[subagents.new]\nname = "New"', {}, "subagents.new: needs a description"),
        ('[mcp.a]\nurl = "http://127.0.0.1/"\ntoken_env = "UNSET"', {}, "UNSET is not set"),
    ],
)
async def test_a_wrong_set_up_stops_the_start_and_names_its_setting(toml, env, said):
    with pytest.raises(SettingsError, match=said):
        async with running(toml=toml, env=env):
            pass


async def test_a_required_sandbox_that_does_not_work_stops_the_start(monkeypatch):
    async with running(toml='[sandbox]\nmode = "required"') as stage:
        monkeypatch.setattr(Sandbox, "probe", lambda _: asyncio.sleep(0, "bwrap is missing"))
        with pytest.raises(SettingsError, match="required, but bwrap is missing"):
            await stage.gateway.check_sandbox()
