"""The scripted tour, through the web chat of a gateway that has no model."""

import asyncio
import contextlib
import html
import re
import shutil
import sys

import pytest

from fakes.gateway import running
from fakes.repository import git
from fakes.web import Client
from gateway.app.agent import tour
from gateway.tools.sandbox.sandbox import Sandbox

NO_MODEL = dict.fromkeys(["GATEWAY_MODEL", "OPENAI_API_KEY", "TELEGRAM_BOT_TOKEN"], "")
slow = pytest.mark.slow


class Visitor:
    def __init__(self, stage):
        self.stage, self.sample = stage, stage.bot.data / "tour" / "bills.git"
        self._client = Client(stage.gateway.chat.channels["web"].channel.link(stage.bot.url))

    async def say(self, text):
        while (await self._client.say("t", text)).status == 503:  # the chat is not listening yet
            await asyncio.sleep(0.02)
        return await self._screen()

    async def click(self, label, text=None):
        messages = await self._client.messages("t")
        buttons = {one["label"]: one["data"] for message in messages for one in message["buttons"]}
        await self._client.press("t", buttons[label], text)
        return await self._screen()

    async def _screen(self):
        """The text of the whole thread, once the gateway is idle."""
        await self.stage.idle()
        shown = "\n".join(message["html"] for message in await self._client.messages("t"))
        return html.unescape(re.sub("<[^>]+>", "", shown))

    def pushed(self):
        return git(self.sample, "branch", "--list", "--format=%(refname)", "threadgate/*").split()


@pytest.fixture
def visit(monkeypatch, tmp_path):
    """Starts the tour on a machine that has Python and only the `programs` named."""
    monkeypatch.setattr(tour, "_WORD_SECONDS", 0)

    @contextlib.asynccontextmanager
    async def visit(*programs, toml="", env=None):
        (folder := tmp_path / "programs").mkdir()
        (folder / "python3").symlink_to(sys.executable)
        for name in programs:
            (folder / name).symlink_to(shutil.which(name) or pytest.skip(f"{name} is missing"))
        monkeypatch.setenv("PATH", str(folder))
        if "bwrap" not in toml and not Sandbox().is_active:
            pytest.skip("no sandbox works here")
        async with running(toml=toml, env=NO_MODEL | (env or {}), start=False) as stage:
            await stage.start(without=["telegram"])
            yield Visitor(stage)

    return visit


@slow
@pytest.mark.parametrize("sandbox", [["bwrap"], []], ids=["bwrap", "bare"])
async def test_it_tries_plans_checks_and_publishes_in_its_own_repository(visit, sandbox, tmp_path):
    git(tmp_path, "init", "--quiet", "--bare", own := tmp_path / "own.git")
    toml = f'[repository]\nurl = "{own}"\n'
    async with visit("git", *sandbox, toml=toml) as visitor:
        assert "AssertionError: 999 != 1000" in await visitor.say("hi")

        card = (await visitor.click("Approve")).partition("Ready to publish this?")[2]
        assert "✅ python3 -m unittest" in card and "+    share, rest = divmod" in card
        assert visitor.pushed() == []

        assert "gateway init" in await visitor.click("Approve")
        [branch] = visitor.pushed()
        assert "divmod" in git(visitor.sample, "show", f"{branch}:bills.py")
        assert git(own, "for-each-ref") == "" and not any(visitor.stage.bot.workspace.iterdir())

        await visitor.say("/undo")
        end = await visitor.click("Approve")
        assert "The files are back" in end and "That was a no" not in end


async def test_without_git_it_follows_a_revised_plan_in_a_folder_of_its_own(visit):
    async with visit() as visitor:
        assert "999 != 1000" in await visitor.say("hi")
        assert "Revision 1" in await visitor.click("Request changes", "More, please")
        end = await visitor.click("Approve")

        assert "The command passed" in end and "With git 2.38" in end and "gateway init" in end
        [file] = visitor.stage.bot.data.glob("workspaces/*/bills.py")
        assert "# Revision 1" in file.read_text() and not any(visitor.stage.bot.workspace.iterdir())


@slow
async def test_it_reaches_its_end_with_a_draft_where_no_command_can_run(visit):
    async with visit("git", toml='[sandbox]\nbackend = "bubblewrap"  # no bwrap') as visitor:
        assert "takes a sandbox" in await visitor.say("hi")
        assert "Run this command?" in await visitor.click("Approve")
        screen = await visitor.click("Approve")
        assert "bubblewrap is not installed" in screen and "as a draft?" in screen

        assert "end of the tour" in await visitor.click("Approve") and visitor.pushed()


async def test_a_no_ends_it_and_says_how_to_connect_a_model(visit):
    async with visit() as visitor:
        await visitor.say("hi")
        end = await visitor.click("Reject")

        assert "nothing was changed" in end and "gateway init" in end
        assert "A script cannot answer that" in await visitor.say("What is 2 + 2?")


@slow
async def test_in_build_mode_it_needs_no_plan_and_a_denial_ends_it(visit):
    async with visit("git", env={"GATEWAY_DEFAULT_MODE": "build"}) as visitor:
        assert "Run this command?" in await visitor.say("hi")

        assert "it did not run" in await visitor.click("Deny") and visitor.pushed() == []
