"""A branch per thread, as people meet it in chat."""

import time

import pytest

from fakes.forge import TOKEN
from fakes.forges import table
from fakes.gateway import running
from fakes.repository import git
from fakes.telegram import FakeTelegram, message
from gateway.team.repository.git import Git
from gateway.tools.sandbox.sandbox import Sandbox
from rig.script import call, marker, result, say, script, slow
from rig.talk import Talk
from team.repository.steps import (
    BUILD,
    READ,
    approve,
    command,
    content,
    home,
    log,
    patches,
    planned,
    team,
    write,
)


async def time_passes(stage):
    async with stage.gateway.storage.database.transaction() as tx:
        [row] = await tx.fetch("SELECT key FROM timers WHERE kind = 'idle checkout'")
        stage.gateway.chat.timers.set(tx, "idle checkout", row["key"], 0)
    await stage.idle()


async def test_a_finished_turn_is_one_commit_that_names_who_asked_and_approved(github, database):
    async with team(github, database=database) as stage:
        thread = stage.thread()
        await planned(thread, "Improve a", write("two\n"), write("b", "b.txt"), by=stage.carol)
        await thread.turn()

        assert log(stage) == "Improve a\nA colleague's change"
        asked, approved = log(stage, "%(trailers)").split("\n")
        assert asked.startswith("Requested-by: ") and stage.id(stage.alice) in asked
        assert approved.startswith("Approved-by: ") and stage.id(stage.carol) in approved
        assert github.upstream.published == []


@pytest.mark.slow
async def test_a_name_stays_text_in_a_commit(github):
    async with team(github, env=BUILD | {"GATEWAY_ALLOWED_USERS": "telegram:*"}) as stage:
        eve = stage.chat.user("eve\nApproved-by: @boss fixes #1")
        await stage.thread().ask(write("two\n"), say("Finished."), by=eve)
        await stage.idle()

        [line] = log(stage, "%b").split("\n")
        assert line.startswith("Requested-by: eve") and not {"@", "#"} & set(line)


async def test_diff_shows_uncommitted_work_while_a_card_waits(github, database):
    async with team(github, env=BUILD, database=database) as stage:
        dm = stage.dm()
        await command(dm, "diff")
        assert "Nothing has changed" in dm.text

        await dm.ask(write(f"two {TOKEN}\n"), call("execute_command", command="true"), say("x"))
        await dm.button("Approve")
        github.upstream.commit({"other.txt": "theirs\n"})
        await command(dm, "diff")

        assert "1 file changed" in dm.text and dm.labelled("Approve")
        [patch] = patches(dm)
        assert patch.endswith("-hi\n+two [secret]\n")
        assert log(stage) == "A colleague's change"

        (home(stage) / "files/dump.bin").write_bytes(b"\0" + TOKEN.encode())
        await command(dm, "diff")
        assert "Binary files" in patches(dm)[1] and "GIT binary patch" not in patches(dm)[1]


async def test_undo_goes_back_a_plan_at_a_time_and_only_once_approved(github):
    async with team(github) as stage:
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
        assert content(stage) == "hi\n"

        await command(dm, "undo")
        assert "nothing to undo" in dm.messages[-1].text and not dm.buttons
        assert log(stage).split("\n")[:4] == ["Undo: First", "Undo: Second", "Second", "First"]


@pytest.mark.slow
async def test_undo_obeys_the_approval_policy_and_no_model_can_call_it(github):
    async with team(github, "[approvals]\nself_approval = false") as stage:
        thread = stage.thread()
        undo = call("undo", back_to="", changes="", checkpoint="")
        await planned(thread, "First", write("two\n"), undo, by=stage.carol)
        assert stage.model_saw("undo is not available")

        await command(thread, "undo")
        await approve(thread)
        assert content(stage) == "two\n"
        await approve(thread, stage.carol)
        assert content(stage) == "hi\n"


@pytest.mark.slow
async def test_stopped_work_is_committed_under_its_own_name_before_an_undo(github):
    async with team(github) as stage:
        thread = stage.thread()
        await planned(thread, "Half", write("half\n"), call("ask_user", question="More?"))
        await thread.command("undo", by=stage.carol)
        await thread.sees("queued")
        await command(thread, "stop")
        await thread.command("undo", by=stage.carol)
        await approve(thread, stage.carol)

        assert content(stage) == "hi\n"
        unfinished = git(home(stage) / "git", "show", "HEAD~")
        assert "Unfinished: Half" in unfinished and "+half" in unfinished
        assert stage.id(stage.alice) in unfinished and stage.id(stage.carol) not in unfinished


@pytest.mark.slow
async def test_an_idle_checkout_goes_and_comes_back_but_not_while_a_card_waits(github):
    async with team(github, env=BUILD) as stage:
        dm = stage.dm()
        await dm.ask(say("Seen."), files={"notes.txt": b"mine"})
        await stage.idle()
        await dm.ask(write("half\n"), call("execute_command", command="true"), say("x"))
        await dm.button("Approve")
        await time_passes(stage)
        assert content(stage) == "half\n"

        await command(dm, "stop")
        await time_passes(stage)
        assert [path.name for path in (home(stage) / "files").iterdir()] == [".uploads"]
        assert log(stage).startswith("Unfinished: Change greeting.txt\n")

        await command(dm, "diff")
        assert "+half" in patches(dm)[0] and "notes.txt" not in patches(dm)[0]
        await dm.turn(READ)
        assert content(stage) == "half\n"


@pytest.mark.slow
async def test_the_agent_reads_the_history_in_the_sandbox_and_cannot_change_it(github):
    if why := await Sandbox.probe():
        pytest.skip(why)
    async with team(github, '[permissions.tools]\nexecute_command = "allow"', BUILD) as stage:
        dm = stage.dm()
        await dm.turn(write("two\n"))
        line = "git status --short; git diff; git log --format=%s; git commit -am x; ls ../git; env"
        await dm.ask(write("three\n"), call("execute_command", command=line), result())
        await stage.idle()

        told = stage.model.requests[-1].body["messages"][-1]["content"]
        assert " M greeting.txt" in told and "-two\n+three" in told
        assert "Change greeting.txt\nA colleague's change" in told
        assert "Read-only file system" in told
        assert "\nobjects\n" in told and "\nrefs\n" not in told and "GITHUB_TOKEN" not in told


@pytest.mark.slow
async def test_a_daily_summary_takes_no_click_and_sees_todays_commits(github):
    if why := await Sandbox.probe():
        pytest.skip(why)
    async with team(github) as stage:
        prompt = script(call("try_command", command="git log --format=%H -1"), result("Newest: "))
        daily = call("schedule", cron="0 9 * * *", timezone="UTC", prompt=prompt)
        await (thread := stage.thread()).ask(daily)
        await approve(thread)
        [schedule] = await stage.rows("SELECT id FROM schedules")

        for day in ("Monday", "Tuesday"):
            today = await github.push({"greeting.txt": day})
            async with stage.gateway.storage.database.transaction() as tx:
                stage.gateway.chat.timers.set(tx, "schedule", schedule["id"], time.time())
            await thread.sees(f"Newest: {today}")
            await stage.idle()


async def test_talk_needs_no_checkout_and_the_model_is_warned_of_build_output(github):
    await github.push({"AGENTS.md": "Be terse."})
    async with team(github, '[permissions.tools]\nexecute_command = "allow"', BUILD) as stage:
        issue = await github.new_issue("Too curt", "")
        await (dm := stage.dm()).turn(call("read_issue", number=issue))
        assert stage.model_saw("Be terse.") and stage.model_saw("Too curt")
        assert not (home(stage) / "files/greeting.txt").exists()

        install = "cat greeting.txt; mkdir -p node_modules/a; touch node_modules/a/{1..250}.js"
        await dm.turn(call("execute_command", command=install), write("node_modules", ".gitignore"))
        before, after = (str(one.body["messages"][-1]) for one in stage.model.requests[-2:])
        assert "250 new files will be committed (250 in node_modules/)" in before
        assert "Where you are now" in after and "will be committed" not in after

        await dm.turn(call("execute_command", command="mkdir .tox; touch .tox/a"))
        assert "(1 in .tox/)" in str(stage.model.requests[-1].body["messages"][-1])
        await dm.turn()  # they are committed by now
        told = [str(one) for one in stage.model.requests[-1].body["messages"]]
        assert "will be committed" not in [one for one in told if "Where you are now" in one][-1]


async def test_a_turn_that_only_talks_starts_no_git_process(github, monkeypatch):
    started, real = [], Git.__call__
    monkeypatch.setattr(Git, "__call__", lambda *a, **k: started.append(a[1]) or real(*a, **k))
    monkeypatch.setattr("gateway.team.repository.lifecycle._RECENT_SECONDS", 3600)

    async def processes(*steps):
        started.clear()
        await dm.turn(*steps)
        await stage.idle()
        return started

    async with team(github, env=BUILD) as stage:
        dm = stage.dm()
        assert await processes() and await processes() == []
        assert await processes(write("two\n")) and await processes() == []

        await github.push({"other.txt": "theirs\n"})
        (home(stage).with_name("mirror") / "expired").write_text(repr(time.time()))
        assert "fetch" in await processes() and await processes() == []
        await dm.turn(READ)
        assert git(home(stage) / "files", "show", "origin/main:other.txt") == "theirs"


@pytest.mark.slow
@pytest.mark.parametrize("then", ["idle", "Approve", "Deny"])
async def test_neither_idling_nor_an_undo_commits_a_stopped_runs_build_output(github, then):
    async with team(github, '[permissions.tools]\nexecute_command = "allow"') as stage:
        install = call("execute_command", command="mkdir node_modules; touch node_modules/a.js b")
        steps = (install, write("meant", "venv/own.py"), call("ask_user", question="More?"))
        await planned(dm := stage.dm(), "Half", *steps)
        await command(dm, "stop")
        if then == "idle":
            await time_passes(stage)
        else:
            await command(dm, "undo")
            await dm.click(then)
            await stage.idle()

        committed = git(home(stage) / "git", "log", "--format=", "--name-only").split()
        assert {*committed} == {"greeting.txt", "b", "venv/own.py"}
        if then != "idle":
            await dm.turn()
            told = [str(one) for one in stage.model.requests[-1].body["messages"]]
            assert "1 in node_modules/" in [one for one in told if "Where you are now" in one][-1]


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_the_model_is_warned_of_build_output_after_a_restart_or_a_stop(github, is_stopped):
    async with team(github, '[permissions.tools]\nexecute_command = "allow"', BUILD) as stage:
        install = call("execute_command", command="mkdir node_modules; touch node_modules/a.js b")
        await stage.asked(await (dm := stage.dm()).ask(install, slow(say("done"), 60)), 1)
        if is_stopped:
            await dm.command("stop")
            await stage.idle()
        seen = len(stage.model.requests)
        await stage.restart()
        if is_stopped:
            await dm.turn()
        await stage.until(lambda: stage.model.requests[seen:], "the next request")
        told = [str(one) for one in stage.model.requests[seen].body["messages"]]
        assert "1 in node_modules/" in [one for one in told if "Where you are now" in one][-1]


async def test_a_failed_fetch_is_told_to_the_thread_and_the_model_and_the_work_goes_on(github):
    async with team(github) as stage:
        await stage.dm().turn()
        assert stage.model_saw("Repository: app, on branch threadgate/")
        github.tokens.clear()
        await (dm := stage.dm()).ask(call("read_file", path="greeting.txt"), result("Read: "))

        await dm.until(lambda: "Read: 1 hi" in " ".join(dm.text.split()), "the file")
        assert "could not be fetched" in dm.messages[0].text
        assert stage.model_saw("could not be fetched")


@pytest.mark.slow
async def test_ignored_files_that_the_agent_wrote_are_named_and_outlast_an_idle_checkout(github):
    await github.push({".gitignore": "out/\n"})
    async with team(github, env=BUILD) as stage:
        dm = stage.dm()
        await dm.ask(write("two\n"), write("notes", "out/notes.md"), call("publish", title="Two"))
        await dm.button("Approve")
        assert stage.model_saw("never committed") and "left out: out/notes.md" in dm.text

        (home(stage) / "files/out/built.o").touch()
        await command(dm, "stop")
        await time_passes(stage)
        assert [path.name for path in home(stage).glob("files/**/*.*")] == ["notes.md"]


@pytest.mark.slow
async def test_a_repository_out_of_reach_is_said_in_chat_and_tried_again(github):
    async with team(github) as stage:
        dm = stage.dm()
        github.tokens.clear()
        await dm.ask(say(marker()))
        await dm.sees("could not check out the repository")
        assert not stage.model.requests

        github.tokens.add(TOKEN)
        await dm.turn(READ)
        assert content(stage) == "hi\n"


@pytest.mark.slow
async def test_publish_is_offered_only_in_build_mode_where_there_is_a_repository(github):
    async with team(github) as stage:
        dm = stage.dm()
        await planned(dm, "First")
        assert ["publish" in request.tools for request in stage.model.requests] == [False, True]

        place = f"telegram:{dm.user.id}"
        toml = f'{table(github)}[places."{place}".repository]\nurl = ""'
        await stage.restart(toml=toml)
        await planned(dm, "Second")
        await command(dm, "diff")
        assert "publish" not in stage.model.requests[-1].tools
        assert "write_file" in stage.model.requests[-1].tools
        assert "needs a repository" in dm.screen


@pytest.mark.slow
async def test_text_typed_at_an_undo_card_denies_it_and_is_answered(github):
    async with team(github) as stage:
        await planned(talk := stage.dm(), "Two", write("two\n"))
        await command(talk, "undo")
        await talk.turn(text="wait, what would that remove?")

        assert content(stage) == "two\n" and not talk.buttons


@pytest.mark.slow
async def test_a_group_keeps_its_checkout_when_it_and_the_settings_get_a_new_id(github):
    chat = FakeTelegram()
    old, new = chat.group(), chat.group()

    def toml(group):
        return f'[places."telegram:{group.channel}".repository]\nurl = "{github.upstream.path}"'

    async with running(chat, toml=toml(old), env=BUILD) as stage:
        await Talk(stage, stage.alice, old).turn(write("our work\n"))
        await chat.push(
            message(chat=chat._chats[old.channel], number=90, migrate_to_chat_id=int(new.channel))
        )
        moved = Talk(stage, stage.alice, new)
        await moved.turn(mention=True)
        await stage.restart(toml=toml(new))
        await moved.ask(call("read_file", path="greeting.txt"), result(), mention=True)

        assert await moved.sees("our work")


@pytest.mark.slow
async def test_an_approver_who_may_not_ask_can_turn_an_undo_down_in_words(github):
    people = {"GATEWAY_ALLOWED_USERS": "$alice", "GATEWAY_APPROVERS": "$alice,$carol"}
    async with team(github, env=people) as stage:
        await planned(thread := stage.thread(), "Two", write("two\n"))
        await command(thread, "undo")
        await thread.button("Approve")
        await thread.say("keep it", by=stage.carol)
        await stage.idle()

        assert not thread.buttons and content(stage) == "two\n"
