import asyncio
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from fakes.mcp_http import approve, guarded
from rig.server import free_port


@pytest.mark.slow
@pytest.mark.parametrize("pasted", [False, True])
async def test_doctor_fails_a_server_until_it_is_signed_in_to(gateway, home, pasted):
    async with guarded() as (url, authority):
        (home / "gateway.toml").write_text(f"sandbox.mode = 'off'\nmcp.docs.url = '{url}'")
        status, said = await gateway("doctor")
        assert status == 1 and "mcp.docs: needs a sign-in (HTTP 401" in said

        command = (Path(sys.executable).with_name("gateway"), "mcp", "login", "docs")
        login = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
        await login.stdout.readuntil(b"\n\n")
        link = (await login.stdout.readline()).decode().strip()
        if address := await approve(link, comes_back=not pasted):
            login.stdin.write(f"what?\n {address} \r\n".encode())
        assert b"Signed in to docs" in await login.stdout.read()
        assert await login.wait() == 0

        status, said = await gateway("doctor")
        assert status == 0 and "mcp.docs: answers, with 1 tool" in said

        assert "revoked the tokens" in (await gateway("mcp", "logout", "docs"))[1]
        assert not authority.refresh and (await gateway("doctor"))[0] == 1


async def test_doctor_says_why_each_server_cannot_answer(gateway, home):
    (home / "gateway.toml").write_text(
        f"""sandbox.mode = "off"
        mcp.down.url = "http://127.0.0.1:{free_port()}/mcp"
        mcp.broken = {{ command = "sh", args = ["-c", "echo no such table >&2"] }}"""
    )

    status, said = await gateway("doctor")

    assert status == 1 and "mcp.down: cannot be reached" in said
    assert "mcp.broken: has exited" in said and "no such table" in said


@pytest.mark.parametrize(
    ("toml", "said"),
    [
        ("", "has no [mcp.docs]"),
        ("mcp.doc.command = 'x'", "did you mean doc?"),
        ("mcp.docs.command = 'x'", "is a program"),
        ("mcp.docs.url = 'http://ana:hunter22@127.0.0.1:{port}'", "Remove that"),
        ("mcp.docs.url = 'http://127.0.0.1:{port}'", "could not be signed in to"),
    ],
)
async def test_a_sign_in_that_cannot_work_says_why(gateway, home, toml, said):
    (home / "gateway.toml").write_text(toml.format(port=free_port()))

    status, output = await gateway("mcp", "login", "docs")

    assert status == 2 and said in output
