from contextlib import aclosing

import pytest

from fakes.mcp_http import approve, guarded
from gateway.masking import mask
from gateway.tools.mcp import McpServer
from gateway.tools.mcp.errors import McpFailure


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_one_sign_in_is_kept_privately_refreshed_and_masked(path, context, tmp_path):
    folder = tmp_path / "tokens"
    async with guarded(path) as (url, authority):
        first = McpServer("web", url=url, sign_ins=folder)
        with pytest.raises(McpFailure, match=r"HTTP 401.*gateway mcp login web"):
            await first.check()
        assert not folder.exists()
        await first.oauth().login(approve)
        assert not any(it.stat().st_mode & 0o077 for it in [folder, *folder.iterdir()])

        async with aclosing(McpServer("web", url=url, sign_ins=folder)) as server:
            [whoami] = await server.tools()
            assert (await whoami.run({}, context)).text == "Bearer [secret]"

            [used] = authority.refresh
            authority.access.clear()
            assert (await whoami.run({}, context)).text == "Bearer [secret]"
            [rotated] = authority.refresh
            assert rotated != used and mask(rotated) == "[secret]"

            await authority.revoke_token(None)
            refused = await whoami.run({}, context)
            assert "gateway mcp login web" in refused.text and not refused.in_doubt

            await first.oauth().login(approve)
            assert (await whoami.run({}, context)).text == "Bearer [secret]"


async def test_an_address_from_another_sign_in_stores_nothing(tmp_path):
    async def mixed_up(link):
        return (await approve(link, comes_back=False)).replace("state=", "state=x")

    async with guarded() as (url, authority):
        server = McpServer("web", url=url, sign_ins=tmp_path / "tokens")
        with pytest.raises(McpFailure, match="could not be signed in to"):
            await server.oauth().login(mixed_up)

    assert not authority.access


async def test_a_server_that_registers_no_clients_is_given_a_token_instead(tmp_path):
    async with guarded(registers=False) as (url, _):
        server = McpServer("web", url=url, sign_ins=tmp_path / "tokens")
        with pytest.raises(McpFailure, match="token_env"):
            await server.oauth().login(approve)
