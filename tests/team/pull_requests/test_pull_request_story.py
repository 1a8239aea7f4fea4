"""From an issue to a merge on a real Gitea. Only the chat and the forge are looked at."""

import sys
from pathlib import Path

import pytest

from fakes.forges import table
from rig import Stage
from rig.script import call, marker, result, say, script

GATEWAY = str(Path(sys.executable).with_name("gateway"))
pytestmark = pytest.mark.slow


def plan(title):
    return call("submit_plan", title=title, plan="Edit greeting.txt, and publish.")


def write(text):
    return call("write_file", path="greeting.txt", content=text)


async def approve_and_publish(thread, done):
    """The two clicks that a change takes. Returns the second card's text."""
    await thread.click("Approve")
    await thread.until(lambda: thread.labelled("Deny"), "the card for publishing")
    card = next(message.text for message in thread.messages if message.buttons)
    await thread.click("Approve")
    await thread.sees(done)
    return card


async def test_an_issue_becomes_a_merged_pull_request(gitea):
    await gitea.push({"test.sh": "grep -i hello greeting.txt\n"})
    issue = await gitea.new_issue("The greeting is curt", "Please say hello.")
    publish = call("publish", title="Say hello", body=f"Closes #{issue}.")
    stage = Stage(f"{GATEWAY} run", "telegram", env=gitea.env, patience=60, start=False)
    async with stage:
        settings = table(gitea, checks=["sh test.sh"], poll_every="0.5s")
        (stage.bot.home / "gateway.toml").write_text(settings)
        await stage.bot.start()
        thread = stage.thread()

        # The issue, a plan, a check that fails and then passes, and the pull request.
        word = await thread.ask(
            call("read_issue", number=issue),
            plan("Say hello"),
            *(write("helo\n"), publish, write("hello\n"), publish),
            say(done := marker()),
            by=stage.bob,
        )
        assert "Please say hello." in (await stage.asked(word, 1)).text
        assert "sh test.sh" in await approve_and_publish(thread, done)
        assert "checks did not pass" in (await stage.asked(word, 4)).text
        [pull] = await gitea.api("GET", "/pulls")
        number, branch = pull["number"], pull["head"]["ref"]
        record = ("Say hello", "bob", "alice", pull["head"]["sha"], "sh test.sh", f"#{issue}")
        assert all(part in pull["body"] for part in record) and not pull["draft"]

        # A line review arrives while the gateway is dead.
        await stage.bot.kill()
        fix = script(plan("Capitalise"), write("Hello\n"), publish, say(done := marker()))
        lines = [("greeting.txt", 1, f"Start with a capital. {fix}")]
        await gitea.review(number, "Nearly.", "changes requested", lines)
        await gitea.say(number, "Words of a stranger", by="sam")
        await stage.bot.start()
        assert "greeting.txt:1" in (await thread.sees("Start with a capital.")).text
        await thread.button("Approve")
        await stage.bot.restart()
        await approve_and_publish(thread, done)
        assert await gitea.show(branch, "greeting.txt") == "Hello"

        # A status fails.
        commit = (await gitea.api("GET", f"/branches/{branch}"))["commit"]["id"]
        look = script(call("read_pull_request", number=number), result("It says: "))
        await gitea.report(commit, "spelling", "failed", f"Unknown word {look}")
        await thread.sees("https://ci.example.com/spelling")
        assert "Unknown word" in (await thread.sees("It says: ")).text

        # The default branch moves, and conflicts.
        await gitea.push({"greeting.txt": "hi, world\n"})
        assert "greeting.txt" in (await thread.sees("conflicts with main")).text
        await stage.until(lambda: stage.model_saw("plan to run sync_branch"), "the conflict's turn")
        steps = (plan("Merge main"), call("sync_branch"), write("Hello, world\n"), publish)
        await thread.ask(*steps, say(done := marker()))
        await approve_and_publish(thread, done)

        await gitea.merge(number)
        await thread.sees(f"Pull request #{number} was merged")
        assert await gitea.show("main", "greeting.txt") == "Hello, world"
        [pull] = await gitea.api("GET", "/pulls?state=all")
        assert all(title in pull["body"] for title in ("Say hello", "Capitalise", "Merge main"))
        await stage.quiet()
        assert thread.text.count(f"Pull request #{number} http") == 3
        assert not stage.model_saw("Words of a stranger") and not stage.violations()
        assert gitea.server.token not in stage.bot.log.read_text() + thread.text
