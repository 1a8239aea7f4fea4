"""A branch per thread, as people meet it in chat."""

import contextlib

import pytest

from fakes.gateway import running
from fakes.repository import TOKEN, GitHub, Upstream, git
from fakes.telegram import FakeTelegram, message
from gateway.tools.sandbox.sandbox import Sandbox
from rig.script import call, marker, result, say
from rig.talk import Talk

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}


@pytest.fixture
def upstream(tmp_path):
    upstream = Upstream(tmp_path)
    upstream.commit({"a.txt": "one\n"})
    return upstream


@contextlib.asynccontextmanager
async def team(upstream, toml="", env=None, **more):
    async with GitHub(upstream) as github:
        table = f'url = "{upstream.path}"\napi_url = "{github.url}"\ngithub = "acme/app"'
        env = {"GITHUB_TOKEN": TOKEN} | (env or {})
        async with running(toml=f"[repository]\n{table}\n{toml}", env=env, **more) as stage:
            stage.github = github
            yield stage
            assert not stage.violations()


def write(text, path="a.txt"):
    return call("write_file", path=path, content=text)


def home(stage):
    [folder] = stage.bot.data.glob("repositories/*/*/git")
    return folder.parent


def log(stage, format="%s"):
    return git(home(stage) / "git", "log", f"--format={format}")


def content(stage, name="a.txt"):
    return (home(stage) / "files" / name).read_text()


async def approve(talk, by=None):
    await talk.click("Approve", by=by)
    await talk.stage.idle()


async def planned(talk, title, *steps, by=None):
    await talk.ask(call("submit_plan", title=title, plan="Do it."), *steps, say("Finished."))
    await approve(talk, by)


async def command(talk, name):
    await talk.command(name)
    await talk.stage.idle()


async def publish(talk):
    await talk.ask(call("publish", title="Better a", body="Why."), result("Result: "))
    await approve(talk)
    return talk.text.rpartition("Result: ")[2]


def patches(talk):
    return [data.decode() for message in talk.messages for data in message.files.values()]


async def test_a_finished_turn_is_one_commit_that_names_who_asked_and_approved(upstream, database):
    async with team(upstream, database=database) as stage:
        thread = stage.thread()
        await planned(thread, "Improve a", write("two\n"), write("b", "b.txt"), by=stage.carol)
        await thread.turn()

        assert log(stage) == "Improve a\nA colleague's change"
        asked, approved = log(stage, "%(trailers)").split("\n")
        assert asked.startswith("Requested-by: ") and stage.id(stage.alice) in asked
        assert approved.startswith("Approved-by: ") and stage.id(stage.carol) in approved
        assert upstream.published == []


async def test_a_name_stays_text_in_a_commit(upstream):
    async with team(upstream, env=BUILD | {"GATEWAY_ALLOWED_USERS": "telegram:*"}) as stage:
        eve = stage.chat.user("eve\nApproved-by: @boss fixes #1")
        await stage.thread().ask(write("two\n"), say("Finished."), by=eve)
        await stage.idle()

        [line] = log(stage, "%b").split("\n")
        assert line.startswith("Requested-by: eve") and not {"@", "#"} & set(line)


async def test_diff_shows_uncommitted_work_while_a_card_waits(upstream, database):
    async with team(upstream, env=BUILD, database=database) as stage:
        dm = stage.dm()
        await command(dm, "diff")
        assert "Nothing has changed" in dm.text

        await dm.ask(write(f"two {TOKEN}\n"), call("execute_command", command="true"), say("x"))
        await dm.button("Approve")
        upstream.commit({"other.txt": "theirs\n"})
        await command(dm, "diff")

        assert "1 file changed" in dm.text and dm.labelled("Approve")
        [patch] = patches(dm)
        assert patch.endswith("-one\n+two [secret]\n")
        assert log(stage) == "A colleague's change"


async def test_undo_goes_back_a_plan_at_a_time_and_only_once_approved(upstream):
    async with team(upstream) as stage:
        dm = stage.dm()
        await planned(dm, "First", write("two\n"))
        await planned(dm, "Second", write("three\n"), write("new", "new.txt"))
        await command(dm, "undo")
        assert 'before the plan "Second"' in dm.text and "new.txt" in dm.messages[-1].text
        assert not dm.labelled("Always")
        await dm.click("Deny")
        await stage.idle()
        assert content(stage) == "three\n"

        await command(dm, "undo")
        await stage.restart()
        await approve(dm)
        assert content(stage) == "two\n" and not (home(stage) / "files/new.txt").exists()
        assert 'The files are back to before the plan "Second"' in dm.text

        await command(dm, "new")
        await command(dm, "undo")
        await approve(dm)
        assert content(stage) == "one\n"

        await command(dm, "undo")
        assert "nothing to undo" in dm.messages[-1].text and not dm.buttons
        assert log(stage).split("\n")[:4] == ["Undo: First", "Undo: Second", "Second", "First"]


async def test_undo_obeys_the_approval_policy_and_no_model_can_call_it(upstream):
    async with team(upstream, "[approvals]\nself_approval = false") as stage:
        thread = stage.thread()
        undo = call("undo", back_to="", changes="", checkpoint="")
        await planned(thread, "First", write("two\n"), undo, by=stage.carol)
        assert stage.model_saw("undo is not available")

        await command(thread, "undo")
        await approve(thread)
        assert content(stage) == "two\n"
        await approve(thread, stage.carol)
        assert content(stage) == "one\n"


async def test_stopped_work_is_committed_under_its_own_name_before_an_undo(upstream):
    async with team(upstream) as stage:
        thread = stage.thread()
        await planned(thread, "Half", write("half\n"), call("execute_command", command="true"))
        await thread.command("undo", by=stage.carol)
        await thread.sees("queued")
        await command(thread, "stop")
        await thread.command("undo", by=stage.carol)
        await approve(thread, stage.carol)

        assert content(stage) == "one\n"
        unfinished = git(home(stage) / "git", "show", "HEAD~")
        assert "Unfinished: Half" in unfinished and "+half" in unfinished
        assert stage.id(stage.alice) in unfinished and stage.id(stage.carol) not in unfinished


async def test_an_idle_checkout_goes_and_comes_back_but_not_while_a_card_waits(upstream):
    async def time_passes():
        async with stage.hub.database.transaction() as tx:
            [row] = await tx.fetch("SELECT key FROM timers WHERE kind = 'idle checkout'")
            stage.hub.timers.set(tx, "idle checkout", row["key"], 0)
        await stage.idle()

    async with team(upstream, env=BUILD) as stage:
        dm = stage.dm()
        await dm.ask(say("Seen."), files={"notes.txt": b"mine"})
        await stage.idle()
        await dm.ask(write("half\n"), call("execute_command", command="true"), say("x"))
        await dm.button("Approve")
        await time_passes()
        assert content(stage) == "half\n"

        await command(dm, "stop")
        await time_passes()
        assert [path.name for path in (home(stage) / "files").iterdir()] == [".uploads"]
        assert log(stage).startswith("Unfinished: Change a.txt\n")

        await command(dm, "diff")
        assert "+half" in patches(dm)[0] and "notes.txt" not in patches(dm)[0]
        await dm.turn()
        assert content(stage) == "half\n"


async def test_the_agent_reads_the_history_in_the_sandbox_and_cannot_change_it(upstream):
    if why := await Sandbox.probe():
        pytest.skip(why)
    async with team(upstream, '[permissions.tools]\nexecute_command = "allow"', BUILD) as stage:
        dm = stage.dm()
        await dm.turn(write("two\n"))
        line = "git status --short; git diff; git log --format=%s; git commit -am x; ls ../git; env"
        await dm.ask(write("three\n"), call("execute_command", command=line), result())
        await stage.idle()

        told = stage.model.requests[-1].body["messages"][-1]["content"]
        assert " M a.txt" in told and "-two\n+three" in told
        assert "Change a.txt\nA colleague's change" in told and "Read-only file system" in told
        assert "\nobjects\n" in told and "refs" not in told and "GITHUB_TOKEN" not in told


async def test_publish_always_asks_and_no_retry_opens_a_second_pull_request(upstream):
    async with team(upstream, '[permissions.tools]\npublish = "allow"', BUILD) as stage:
        dm, github = stage.dm(), stage.github
        assert "nothing to publish" in await publish(dm)

        await dm.ask(write("two\n"), call("publish", title="Better a"), result("Result: "))
        await dm.button("Approve")
        assert not dm.labelled("Always") and not upstream.published
        github.faults = ["403", "lose"]
        await approve(dm)
        [branch] = upstream.published
        assert "Check that GITHUB_TOKEN" in dm.text and upstream("show", f"{branch}:a.txt") == "two"

        assert "pull/1" in await publish(dm)
        assert "pull/1" in await publish(dm)
        github.pulls[0]["state"] = "closed"
        assert "pull/1" in await publish(dm)
        [pull] = github.pulls
        assert (pull["title"], pull["body"], pull["base"]) == ("Better a", "Why.", "main")


async def test_publishing_after_an_undo_keeps_every_commit_and_a_colleagues_too(upstream):
    async with team(upstream) as stage:
        dm = stage.dm()
        await planned(dm, "First", write("two\n"))
        await publish(dm)
        [branch] = upstream.published
        upstream.commit({"review.txt": "a fix\n"}, branch)
        before = upstream("rev-parse", branch)

        await command(dm, "undo")
        await approve(dm)
        await publish(dm)
        assert upstream("merge-base", before, branch) == before
        assert upstream("diff", "--name-only", "main", branch) == "review.txt"

        upstream.commit({"a.txt": "theirs\n"}, branch)
        await dm.turn(write("ours\n"))
        assert "conflict" in await publish(dm)
        assert upstream("show", f"{branch}:a.txt") == "theirs" and len(stage.github.pulls) == 1


async def test_an_empty_repository_works_and_without_a_token_only_the_branch_goes(tmp_path):
    empty = Upstream(tmp_path)
    async with team(empty, env=BUILD | {"GITHUB_TOKEN": ""}) as stage:
        dm = stage.dm()
        await dm.turn(write("first\n"))
        await command(dm, "diff")

        assert "+first" in patches(dm)[0]
        assert "GITHUB_TOKEN is not set" in await publish(dm)
        assert empty("show", f"{empty.published[0]}:a.txt") == "first"


async def test_a_repository_out_of_reach_is_said_in_chat_and_tried_again(upstream, tmp_path):
    async with team(upstream) as stage:
        dm = stage.dm()
        upstream.path.rename(tmp_path / "away")
        await dm.ask(say(marker()))
        await dm.sees("could not check out the repository")
        assert not stage.model.requests

        (tmp_path / "away").rename(upstream.path)
        await dm.turn()
        assert content(stage) == "one\n"


async def test_publish_is_offered_only_in_build_mode_where_there_is_a_repository(upstream):
    async with team(upstream) as stage:
        dm = stage.dm()
        await planned(dm, "First")
        assert ["publish" in request.tools for request in stage.model.requests] == [False, True]

        place = f"telegram:{dm.user.id}"
        toml = f'[repository]\nurl = "{upstream.path}"\n[places."{place}".repository]\nurl = ""'
        await stage.restart(toml=toml)
        await dm.turn()
        await command(dm, "diff")
        assert "publish" not in stage.model.requests[-1].tools
        assert "write_file" in stage.model.requests[-1].tools
        assert "needs a repository" in dm.screen


async def test_text_typed_at_an_undo_card_denies_it_and_is_answered(upstream):
    async with team(upstream) as stage:
        await planned(talk := stage.dm(), "Two", write("two\n"))
        await command(talk, "undo")
        await talk.turn(text="wait, what would that remove?")

        assert content(stage) == "two\n" and not talk.buttons


async def test_undoing_merged_work_opens_a_pull_request_that_takes_it_back(upstream):
    async with team(upstream) as stage:
        await planned(talk := stage.dm(), "Two", write("two\n"), call("publish", title="Two"))
        await approve(talk)
        upstream("update-ref", "refs/heads/main", *upstream.published)
        stage.github.pulls[0]["state"] = "closed"
        await command(talk, "undo")
        await approve(talk)
        await talk.ask(call("publish", title="Back"), say("Finished."))
        await approve(talk)

        assert len(stage.github.pulls) == 2


async def test_a_failure_after_the_push_says_that_the_branch_is_pushed(upstream):
    async with team(upstream) as stage:
        await planned(talk := stage.dm(), "Two", write("two\n"), call("publish", title="Two"))
        await approve(talk)
        stage.github.pulls[0]["state"] = "closed"
        await command(talk, "undo")
        await approve(talk)
        hook = upstream.path / "hooks" / "post-receive"  # nothing is left to fetch after a push
        hook.write_text("#!/bin/sh\ngit update-ref -d refs/heads/main\n")
        hook.chmod(0o755)
        await talk.ask(call("publish", title="Back"), result())
        await approve(talk)

        said = talk.messages[-1].text
        assert "Pushed the branch" in said and "safe to retry" in said
        assert "Not published" not in said


async def test_a_group_keeps_its_checkout_when_it_and_the_settings_get_a_new_id(upstream):
    chat = FakeTelegram()
    old, new = chat.group(), chat.group()

    def toml(group):
        return f'[places."telegram:{group.channel}".repository]\nurl = "{upstream.path}"'

    async with running(chat, toml=toml(old), env=BUILD) as stage:
        await Talk(stage, stage.alice, old).turn(write("our work\n"))
        await chat.push(
            message(chat=chat._chats[old.channel], number=90, migrate_to_chat_id=int(new.channel))
        )
        moved = Talk(stage, stage.alice, new)
        await moved.turn(mention=True)
        await stage.restart(toml=toml(new))
        await moved.ask(call("read_file", path="a.txt"), result(), mention=True)

        assert await moved.sees("our work")


async def test_an_approver_who_may_not_ask_can_turn_an_undo_down_in_words(upstream):
    people = {"GATEWAY_ALLOWED_USERS": "$alice", "GATEWAY_APPROVERS": "$alice,$carol"}
    async with team(upstream, env=people) as stage:
        await planned(thread := stage.thread(), "Two", write("two\n"))
        await command(thread, "undo")
        await thread.button("Approve")
        await thread.say("keep it", by=stage.carol)
        await stage.idle()

        assert not thread.buttons and content(stage) == "two\n"
