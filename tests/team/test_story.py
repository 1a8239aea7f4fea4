"""A change goes from a request to a pull request. Only the chat, git and the CLI are looked at."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from fakes.forge import TOKEN
from fakes.forge_github import GitHub
from fakes.forges import table
from rig import Stage
from rig.script import call, marker, result, say

GATEWAY = str(Path(sys.executable).with_name("gateway"))
TEST = "sh test.sh"
PLATFORMS = ["slack", "telegram", "discord"]
pytestmark = pytest.mark.deadlines


async def both_approve(thread):
    await thread.click("Approve", by=thread.stage.alice)
    await thread.until(lambda: "1 of 2 approvals" in thread.text, "the first vote")
    await thread.click("Approve", by=thread.stage.carol)


async def patch_of(thread):
    def patches():
        return [data.decode() for message in thread.messages for data in message.files.values()]

    seen = len(patches())
    await thread.command("diff")
    return (await thread.until(lambda: patches()[seen:], "the patch"))[0]


async def audit(bot):
    env = {name: value for name, value in bot.env.items() if value}
    process = await asyncio.create_subprocess_exec(
        GATEWAY, "audit", cwd=bot.home, env=env, stdout=asyncio.subprocess.PIPE
    )
    output, _ = await process.communicate()
    assert process.returncode == 0 and TOKEN.encode() not in output
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
async def test_two_threads_two_approvers_a_kill_and_one_pull_request(platform, tmp_path):
    github = GitHub(tmp_path)
    upstream = github.upstream
    upstream.commit({"greeting.txt": "hi\n", "test.sh": 'echo "tested $(cat greeting.txt)"\n'})
    stage = Stage(f"{GATEWAY} run", platform, env={"GITHUB_TOKEN": TOKEN}, patience=45, start=False)
    async with github, stage:
        (stage.bot.home / "gateway.toml").write_text(f"{table(github)}[approvals]\nquorum = 2\n")
        await stage.bot.start()
        alice, bob, carol = (f"{platform}:{u.id}" for u in (stage.alice, stage.bob, stage.carol))
        english, french = stage.thread(), stage.thread()
        for thread, word in ((english, "hello"), (french, "bonjour")):
            await thread.ask(
                call("submit_plan", title=f"Say {word}", plan="Edit and test.", commands=[TEST]),
                call("write_file", path="greeting.txt", content=f"{word}\n"),
                call("execute_command", command=TEST),
                result(),
                by=stage.bob,
            )
            await thread.button("Approve")
            assert TEST in thread.text

        await english.click("Approve", by=stage.alice)
        await english.sees("1 of 2 approvals")
        await stage.bot.restart()
        await english.click("Approve", by=stage.carol)
        await both_approve(french)
        await english.sees("tested hello")
        await french.sees("tested bonjour")

        assert (await patch_of(english)).endswith("-hi\n+hello\n")
        assert (await patch_of(french)).endswith("-hi\n+bonjour\n")

        await french.command("undo")
        await french.sees('before the plan "Say bonjour"')
        await both_approve(french)
        await french.sees("The files are back")
        await french.command("diff")
        await french.sees("Nothing has changed")

        await english.ask(
            call("submit_plan", title="Publish", plan="Open a pull request."),
            call("publish", title="Say hello"),
            say(done := marker()),
        )
        await both_approve(english)
        await english.until(lambda: english.labelled("Deny"), "the card for publishing")
        await both_approve(english)
        await english.sees(done)

        [branch], [pull] = upstream.published, github.pulls.values()
        assert (pull.branch, pull.base) == (branch, "main")
        assert upstream("show", f"{branch}:greeting.txt", "main:greeting.txt") == "hello\nhi"
        subject, _, *trailers = upstream("log", "--format=%B", f"main..{branch}").split("\n")
        assert subject == "Say hello"
        assert [(line.split()[0], line.split()[-1]) for line in trailers] == [
            ("Requested-by:", f"({bob})"),
            ("Approved-by:", f"({alice})"),
            ("Approved-by:", f"({carol})"),
        ]

        entries = await audit(stage.bot)

        def listed(kind, field):
            return [entry[field] for entry in entries if entry["kind"] == kind]

        assert listed("request", "person") == [bob, bob, alice]
        assert listed("command", "name") == ["diff", "diff", "undo", "diff"]
        assert listed("card", "name") == [*["submit_plan"] * 2, "undo", "submit_plan", "publish"]
        votes = zip(listed("vote", "call"), listed("vote", "person"), strict=True)
        expected = [(card, person) for card in listed("card", "call") for person in (alice, carol)]
        assert sorted(votes) == sorted(expected)
        assert listed("tool_start", "details").count({"args": {"command": TEST}}) == 2
        assert set(listed("tool_end", "outcome")) == {"ok"}
        assert not stage.violations() and TOKEN not in stage.bot.log.read_text()
