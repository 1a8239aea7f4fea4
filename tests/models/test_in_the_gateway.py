"""What providers do and are set to do, from `gateway.toml` and a chat to the wire and back."""

import asyncio
import sys
import time

import pytest

from fakes.anthropic import Anthropic
from fakes.gateway import PLATFORMS, running
from fakes.provider import Refusal

# Imported during the first reply, it would use up that test's patience on a busy machine.
from gateway.models.sdks import anthropic  # noqa: F401

WORDS = "The first of the steps is this. " * 40
GIF = b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\1D\0;"

FINDER = """
from mcp.server.mcpserver import MCPServer

class Finder(MCPServer):
    async def list_tools(self):
        (tool,) = await super().list_tools()
        forms = [{"id": {"type": "integer"}}, {"name": {"type": "string"}}]
        either = [{"properties": one, "required": [*one]} for one in forms]
        tool.input_schema = {"type": "object", "oneOf": either}
        return [tool]

def find(id: int = 0, name: str = "") -> str:
    return f"found number {id}"

server = Finder("finder")
server.add_tool(find)
server.run()
"""


def reaching(server):
    return server.env() | {"GATEWAY_MODEL": server.model_id}


def declined_at(moment):
    """A reply that streams `WORDS`, and is declined once the event is set."""
    *start, end, stop = Anthropic.reply(WORDS, finish="filtered")
    return [*start, moment, end, stop]


async def test_a_models_options_reach_its_provider_and_size_its_history():
    toml = f"""
        [model_options."{Anthropic.model_id}"]
        reasoning_effort = "low"
        max_output_tokens = 1234
        context_window = 4000
        """
    async with Anthropic() as server, running(toml=toml, env=reaching(server)) as stage:
        chat = stage.dm()
        for name in ("first", "second", "third", "fourth", "fifth"):
            server.will(server.reply(f"Read the {name}."))
            await chat.say(f"The {name} page. {'word ' * 700}")
            await chat.sees(f"Read the {name}.")

    sent = server.bodies[-1]
    assert (sent["max_tokens"], sent["output_config"]["effort"]) == (1234, "low")
    assert "The fifth page" in str(sent) and "The first page" not in str(sent)


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_declined_words_leave_the_chat_and_the_thread_goes_on(platform):
    async with Anthropic() as server, running(platform, env=reaching(server)) as stage:
        chat, moment = stage.thread(), asyncio.Event()
        reads = [server.reply(calls=[("read_file", {"path": name})]) for name in "ab"]
        server.will(*reads, declined_at(moment), server.reply("Gladly."))
        await chat.say("something touchy")
        await chat.until(lambda: "of the steps" in chat.screen, "the streamed words")
        moment.set()
        await chat.sees("declined to answer")
        await stage.idle()
        assert "of the steps" not in chat.screen and "Done" not in chat.screen

        await chat.say("something else")
        await chat.sees("Gladly.")
    assert "of the steps" not in str(server.bodies[-1])


@pytest.mark.slow
async def test_declined_words_leave_the_chat_before_the_fallback_model_answers():
    toml = 'fallback_model = "anthropic/claude-haiku-5-5"'
    async with Anthropic() as server, running(toml=toml, env=reaching(server)) as stage:
        chat, declines, answers = stage.thread(), asyncio.Event(), asyncio.Event()
        server.will(declined_at(declines), [answers, *server.reply("Gladly.")])
        await chat.say("something touchy")
        await chat.until(lambda: "of the steps" in chat.screen, "the streamed words")
        declines.set()
        await chat.until(lambda: "of the steps" not in chat.screen, "the words to go")
        answers.set()
        await chat.sees("Gladly.")
        await stage.idle()
        assert chat.text == "Gladly."
    assert server.bodies[-1]["model"] == "claude-haiku-5-5"


async def test_a_declined_reply_counts_against_the_budget():
    noon = f"Etc/GMT{time.gmtime().tm_hour - 12:+}"  # a zone whose day does not end in this test
    toml = f'[budget]\ntokens_per_day = 50\ntimezone = "{noon}"'
    async with Anthropic() as server, running(toml=toml, env=reaching(server)) as stage:
        chat = stage.dm()
        server.will(server.reply(finish="filtered"))
        await chat.say("something touchy")
        await chat.sees("declined to answer")
        await chat.say("something else")
        await chat.sees("budget")
    assert len(server.bodies) == 1


async def test_people_are_told_of_a_picture_that_the_model_refuses():
    async with Anthropic() as server, running(env=reaching(server)) as stage:
        chat = stage.dm()
        server.will(Refusal(400, "Could not process image"), server.reply("I see none."))
        await chat.say("look", files={"dot.gif": GIF})
        await chat.sees("could not be shown dot.gif")
        await chat.sees("I see none.")


@pytest.mark.slow
async def test_an_mcp_tool_with_a_union_at_the_top_of_its_schema_can_be_called(tmp_path):
    (tmp_path / "finder.py").write_text(FINDER)
    toml = f"""
        permissions.categories.mcp = "allow"
        [mcp.finder]
        command = "{sys.executable}"
        args = ["{tmp_path / "finder.py"}"]
        plan_tools = ["find"]
        """
    async with Anthropic() as server, running(toml=toml, env=reaching(server)) as stage:
        chat = stage.dm()
        server.will(server.reply(calls=[("finder_find", {"id": "7"})]), server.reply("There."))
        await chat.say("find it")
        await chat.sees("There.")

    assert "found number 7" in str(server.bodies[-1])
