"""A tool's preview: what its card shows is what it runs with."""

import pytest

from fakes.controller import call
from gateway import AskAgain, Block, Display, Mode, Preview, ToolContext, ToolError, as_tool


class Shipping:
    """`ship` sends the version that its card showed."""

    def __init__(self):
        self.version, self.shipped = 1, []

    def bump(self) -> str:
        self.version += 1
        return "bumped"

    def ship(self, context: ToolContext) -> str:
        if context.pinned["version"] != self.version:
            raise AskAgain("The version has changed.")
        self.shipped.append(context.pinned["version"])
        return "shipped"

    async def preview(self, arguments, context):
        if not self.version:
            raise ToolError("There is nothing to ship.")
        shown = Display(blocks=(Block(f"version {self.version}"),))
        return Preview(shown, {"version": self.version})

    def tools(self, **declared):
        ship = as_tool(self.ship, **{"always_asks": True, "preview": self.preview} | declared)
        return [as_tool(self.bump, category="edit"), ship]


@pytest.fixture
def shipping():
    return Shipping()


def shown(bench):
    [waiting] = bench.session.pending
    return waiting.display


async def test_the_preview_follows_the_calls_before_it_and_outlives_a_restart(stored, shipping):
    await stored.start(tools=shipping.tools())
    [id] = await stored.park(call("bump") + call("ship"))
    await stored.restart()
    assert shown(stored).blocks == (Block("version 2"),)
    await stored.answer(id)
    assert shipping.shipped == [2]


async def test_a_failed_preview_goes_to_the_model_with_no_card(bench, shipping):
    shipping.version = 0
    session = await bench.start(tools=shipping.tools())
    bench.model.will(call("ship"))
    assert (await session.send_message("go")).status == "complete"
    assert "nothing to ship" in bench.model.last.results[0]
    assert not bench.heard.of("tool_approval_required")


async def test_a_tool_asks_again_when_its_card_is_no_longer_true(bench, shipping):
    await bench.start(tools=shipping.tools())
    [id] = await bench.park(call("ship"))
    shipping.bump()
    await bench.answer(id)
    assert shipping.shipped == []
    assert shown(bench).blocks == (Block("version 2"),)
    assert shown(bench).cautions == ("The version has changed.",)
    await bench.answer(id)
    assert shipping.shipped == [2]


async def test_a_card_that_showed_no_preview_asks_again(stored, shipping):
    await stored.start(tools=shipping.tools(preview=None))
    [id] = await stored.park(call("ship"))
    await stored.restart(tools=shipping.tools())
    await stored.answer(id)
    assert (shipping.shipped, shown(stored).blocks) == ([], (Block("version 1"),))


async def test_a_read_only_mode_offers_what_declares_itself_fit(bench):
    tools = [
        as_tool(bench.look, read_only=True),
        as_tool(bench.deploy, while_planning=True),
        bench.work,
    ]
    modes = [Mode(id="plan", read_only=True)]
    session = await bench.start(agent=bench.agent(tools=tools), modes=modes)
    await session.send_message("go")
    assert set(bench.model.last.tools) == {"look", "deploy", "ask_user", "submit_plan"}


async def test_a_card_that_lacked_a_caution_asks_again(stored):
    await stored.start()
    [id] = await stored.park(call("deploy"))
    risky = as_tool(stored.deploy, display=lambda _: Display(cautions=("No sandbox.",)))
    await stored.restart(agent=stored.agent(tools=[risky]))
    await stored.answer(id)
    assert (stored.ran, shown(stored).cautions) == ([], ("No sandbox.",))
    await stored.answer(id)
    assert stored.ran == ["deploy prod"]
