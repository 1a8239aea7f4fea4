"""A name in `gateway.toml` that means no tool stops the start."""

import sys
from pathlib import Path

import pytest

from fakes.gateway import running
from gateway.app.agent.tool_names import built_in
from gateway.app.config.errors import SettingsError
from gateway.app.config.settings import load_settings
from gateway.app.wiring import Gateway

MCP = "\nmcp.my-notes.command = 'notes'"


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("permissions.tools.delete_files = 'deny'", "did you mean delete_file?"),
        ("permissions.tools.Grep = 'deny'", "permissions.tools: 'Grep' is no tool; did you mean"),
        ("permissions.tools.'browser_*' = 'deny'", "is a pattern"),
        ("permissions.tools.'my-notes_*' = 'deny'" + MCP, "is a pattern"),
        ("permissions.tools.erase = 'deny'" + MCP, "tools start with my-notes_"),
        ("modes.plan.available_tools = ['submit_paln']", "did you mean submit_plan?"),
        ("subagents.explorer.workspace_tools = ['gerp']", "did you mean grep?"),
        ("subagents.explorer.workspace_tools = ['ask_user']", "cannot be listed here"),
        ("subagents.explorer.tools = ['grep']", "belongs in workspace_tools"),
    ],
)
def test_a_wrong_name_stops_the_start(config_from, toml, said):
    with pytest.raises(SettingsError, match=r"^gateway\.toml: ") as raised:
        Gateway(load_settings({}), config_from(toml))

    assert said in str(raised.value)


def test_ones_own_tools_mcp_tools_and_those_switched_off_may_be_named(
    config_from, home, monkeypatch
):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (home / "named_tools.py").write_text("def shout(text: str) -> str: return text")
    toml = """
        tools = ["named_tools:shout"]
        permissions.tools = { shout = "allow", my-notes_erase = "deny", browser_click = "deny" }
        subagents.explorer.tools = ["shout", "my-notes_search"]"""

    Gateway(load_settings({}), config_from(toml + MCP))


async def test_every_tool_that_the_model_is_offered_may_be_named():
    async with running(
        toml="browser.enabled = true", env={"GATEWAY_DEFAULT_MODE": "build"}
    ) as stage:
        asked = await stage.asked(await stage.dm().turn())

    assert {*asked.tools, "publish", "undo"} <= set(built_in().all)


@pytest.mark.slow
async def test_a_misspelt_rule_for_an_mcp_tool_still_holds_that_tool_back():
    server = Path(__file__).parents[1] / "fakes" / "mcp_server.py"
    toml = f"""
        mcp.notes = {{ command = "{sys.executable}", args = ["{server}"] }}
        permissions = {{ categories.mcp = "allow", tools.notes_enviroment = "deny" }}"""
    async with running(toml=toml, env={"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        asked = await stage.asked(await stage.dm().turn())

    assert "notes_add" in asked.tools and "notes_environment" not in asked.tools
