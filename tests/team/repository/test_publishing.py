"""`publish` in chat: what its card shows and approves, and what the pull request says."""

import pytest
from aiohttp import web

from fakes.forges import adapter, table
from gateway.team.forges.port import Description
from rig.script import call, result, together
from team.repository.steps import (
    BUILD,
    approve,
    command,
    content,
    home,
    planned,
    publish,
    team,
    write,
)


async def test_the_card_shows_the_branch_files_and_patch_and_approves_only_them(github):
    async with team(github, '[permissions.tools]\npublish = "allow"', BUILD) as stage:
        dm = stage.dm()
        await dm.turn(write("a draft that was dropped\n", "notes.txt"))
        await dm.ask(
            together(write("hello\n"), write("", "notes.txt"), call("publish", title="Greet")),
            result("Result: "),
        )
        await dm.button("Approve")
        assert "threadgate/" in dm.text and "greeting.txt |" in dm.text and "-hi\n+hello" in dm.text
        assert not dm.labelled("Always") and not github.upstream.published

        (home(stage) / "files/greeting.txt").write_text("changed behind the card\n")
        await stage.restart()
        await approve(dm)

        [branch] = github.upstream.published
        history = github.upstream("log", "--patch", f"main..{branch}")
        assert "+hello" in history and "behind" not in history and "dropped" not in history
        assert github.upstream("log", "--format=%s", f"main..{branch}") == "Greet"


@pytest.mark.slow
async def test_the_card_shows_what_only_an_earlier_commit_holds(github):
    async with team(github) as stage:
        await planned(dm := stage.dm(), "First", write("customer list\n"))
        await planned(dm, "Second", write("hello\n"), call("publish", title="Greet"))

        assert "+customer list" in dm.text and "They are pushed too" in dm.text


@pytest.mark.slow
async def test_a_push_while_the_card_waits_is_merged_and_shown_on_a_new_card(github):
    async with team(github, env=BUILD) as stage:
        await publish(dm := stage.dm(), write("two\n"))
        [branch] = github.upstream.published
        await dm.ask(write("three\n"), call("publish", title="Three"), result("Result: "))
        await dm.button("Approve")
        theirs = await github.push({"review.txt": "a fix\n"}, branch)
        await approve(dm)
        assert "Someone pushed" in dm.text and "+a fix" in dm.text
        assert github.upstream("rev-parse", branch) == theirs

        await approve(dm)
        assert github.upstream("rev-parse", f"{branch}^2") == theirs

        await github.push({"greeting.txt": "theirs\n"}, branch)
        told = await publish(dm, write("ours\n"))
        assert "conflict with yours in greeting.txt" in told and "sync_branch" in told
        assert "Updated" in await publish(dm, call("sync_branch"), write("both\n"))
        assert await github.show(branch, "greeting.txt") == "both"


@pytest.mark.slow
async def test_no_retry_opens_a_second_pull_request(github):
    async with team(github, env=BUILD) as stage:
        dm = stage.dm()
        assert "nothing to publish" in await publish(dm)

        github.faults["POST"] = [web.json_response({"message": "No"}, status=403), "lose"]
        told = await publish(dm, write("two\n"))
        assert "Pushed the branch" in told and "safe to retry" in told and "GITHUB_TOKEN" in told
        assert "Opened" in await publish(dm)
        await github.close(1)
        assert "was closed" in await publish(dm)
        assert [*github.pulls] == [1]


@pytest.mark.slow
async def test_the_record_is_kept_current_and_what_people_added_stays(forge):
    async with team(forge) as stage:
        thread, port = stage.thread(), adapter(forge)
        step = call("publish", title="Hello", body="First words.\nMore.")
        await planned(thread, "Say hello", write("hello\n"), step, by=stage.carol)
        await approve(thread, stage.carol)
        first = await port.pull_request(1)
        for fact in (first.commit, "Say hello", "Do it.", stage.id(stage.alice), "No checks"):
            assert fact in first.body
        assert f"Approved by: `carol ({stage.id(stage.carol)})`" in first.body

        edited = "Above.\n" + first.body.replace("More.", "More.\nWithin.") + "\nBelow."
        await port.update_pull_request(first, Description("Hello", edited.replace("\n", "\r\n")))
        forged = first.body.replace("No checks", "All checks").replace("First words", "Second")
        step = call("publish", title="Hello again", body=f"{forged}\n```")
        await planned(thread, "Say more", write("hello!\n"), step)
        await approve(thread)

        second = await port.pull_request(1)
        record = second.body.partition("<!-- /threadgate:record -->")[0]
        assert second.title == "Hello again" and "First words" not in second.body
        assert second.commit in record and first.commit not in record and "All checks" not in record
        assert "Say hello" in record and "Say more" in record
        assert second.body.count("Record by") == second.body.count("<!-- threadgate:record") == 1
        assert all(f"{word}." in second.body for word in ("Above", "Within", "Below"))


@pytest.mark.slow
async def test_undoing_merged_work_opens_a_pull_request_that_takes_it_back(github):
    async with team(github) as stage:
        await planned(talk := stage.dm(), "Two", write("two\n"), call("publish", title="Two"))
        await approve(talk)
        await github.merge(1)
        await github.push({"other.txt": "theirs\n"})
        await command(talk, "undo")
        await approve(talk)
        await planned(talk, "Publish", call("publish", title="Back"))
        await approve(talk)

        branch = github.pulls[2].branch
        assert github.upstream("diff", "--name-only", "main", branch) == "greeting.txt"
        assert content(stage) == "hi\n" and "Approved plan: `Two`" not in github.pulls[2].body


@pytest.mark.slow
async def test_an_empty_repository_works_and_without_a_forge_only_the_branch_goes(github):
    github.upstream("update-ref", "-d", "refs/heads/main")
    async with team(github, env=BUILD) as stage:
        await stage.restart(toml=f'[repository]\nurl = "{github.upstream.path}"')

        assert "No pull request" in await publish(stage.dm(), write("first\n"))
        assert await github.show(github.upstream.published[0], "greeting.txt") == "first"


@pytest.mark.slow
async def test_a_card_that_promised_no_pull_request_opens_none(github):
    async with team(github, env=BUILD) as stage:
        [token], url = github.env, github.settings["url"]
        await stage.restart(toml=f'[repository]\nurl = "{url}"\ntoken_env = "{token}"')
        await (dm := stage.dm()).ask(write("first\n"), call("publish", title="First"))
        await dm.button("Approve")
        assert "with no pull request" in dm.text

        await stage.restart(toml=table(github))
        await approve(dm)
        assert "A forge has been connected" in dm.text and not github.pulls

        await approve(dm)
        assert len(github.pulls) == 1
