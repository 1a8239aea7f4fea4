import subprocess

import aiohttp
import pytest

from channels.web.store import Store
from fakes.command import command, conversation_of, files_holding, json_lines, tables_of
from fakes.gateway import running
from gateway.app.config.errors import SettingsError
from gateway.chat.port import Post, Upload
from rig.script import call, held, marker, say, script

OWN_FOLDERS = {"GATEWAY_WORKSPACE": ""}


async def tables_holding(stage, text):
    return [
        table
        for table in await tables_of(stage)
        if any(text in str(dict(row)) for row in await stage.rows(f"SELECT * FROM {table}"))
    ]


async def holders(stage, text):
    return await tables_holding(stage, text) + files_holding(stage, text)


def plan(text):
    return call("submit_plan", title=text, plan=text)


async def test_a_forgotten_conversation_leaves_no_word_and_can_begin_again(database):
    toml = '[approvals]\nnotify = "telegram:$carol_id"\nexpire_after = "1h"'
    async with running(
        toml=lambda stage: toml.replace("$carol_id", stage.carol.id),
        env=OWN_FOLDERS,
        database=database,
    ) as stage:
        chat, other, secret, kept = stage.dm(), stage.dm(), marker(), marker()
        await other.turn(text=kept)
        await chat.turn(call("subagent", agent_type="explorer", task=secret), text=secret)
        await chat.ask(call("schedule", cron="0 9 29 2 *", timezone="UTC", prompt=secret))
        await chat.click("Approve")
        await stage.idle()
        await chat.ask(call("remember", text=secret))
        await chat.click("Approve")
        await stage.idle()
        await chat.command("new")
        await chat.ask(plan(secret), files={"notes.txt": secret.encode()})
        approve = await chat.button("Approve")
        await chat.say(secret, files={"more.txt": b"x"})
        await chat.ask(plan(secret), text=secret)
        await stage.idle()
        key = await conversation_of(stage, secret)

        assert "Aborted" in await command(stage, "forget", key, typed="n\n")
        tables = {"messages", "cards", "schedules", "audit", "runs", "memories", "calls"}
        assert tables <= set(await holders(stage, secret))
        threads = {one["thread"] for one in await json_lines(stage, "audit", "--place", key)}
        await command(stage, "forget", key.rstrip(":"), "--yes")

        assert await holders(stage, secret) == []
        for id in filter(None, [key, *threads]):  # only the figures stay
            assert set(await tables_holding(stage, id)) <= {"audit", "runs", "receipts"}
        assert not await stage.rows("SELECT 1 FROM timers")
        trail = await json_lines(stage, "audit", "--place", key)
        assert (trail[0]["person"], trail[0]["details"]) == (stage.id(chat.user), None)
        assert trail[-1]["kind"] == "forget"
        await chat.press(approve)
        word = await chat.turn(call("list_files"))
        assert secret not in (await stage.asked(word, 1)).text
        assert kept in (await stage.asked(await other.turn())).text


@pytest.mark.slow
async def test_a_turn_that_is_under_way_cannot_bring_a_conversation_back(database):
    async with running(database=database) as stage:
        chat, secret = stage.dm(), marker()
        await stage.asked(await chat.ask(held(say(secret)), text=secret))
        await command(stage, "forget", await conversation_of(stage, secret), "--yes")
        await stage.idle()
        stage.model.released.set()
        assert await holders(stage, secret) == []
        await chat.turn()


async def test_a_forgotten_persons_turns_go_and_other_peoples_stay(database):
    async with running(database=database) as stage:
        group, direct, secret, kept = stage.thread(), stage.dm(), marker(), marker()
        them = direct.user
        await direct.turn(text=secret)
        await group.turn(text=kept)
        fork = call("subagent", agent_type="explorer", task=script(say("x")), forked=True)
        await group.ask(fork, say(secret), text=secret, by=them, files={"a.txt": secret.encode()})
        await group.sees(secret)
        await group.ask(call("ask_user", question="Which?", options=["one"]), say("thanks"))
        await group.button("one")
        await group.say(secret, by=them)
        await group.sees("thanks")
        await group.ask(plan("hers"), say("carried out"), by=stage.carol)
        await group.button("Approve")
        await stage.idle()

        await command(stage, "forget", "--person", stage.id(them), "--yes")

        assert await holders(stage, secret) == []
        await group.click("Approve")
        await group.sees("carried out")
        history = (await stage.asked(await group.turn())).text
        assert kept in history and "Which?" in history and secret not in history
        assert not stage.violations()


async def test_a_forgotten_persons_card_and_queue_go_and_the_thread_carries_on():
    async with running() as stage:
        group, secret = stage.thread(), marker()
        await group.turn()
        await group.ask(plan(secret), text=secret, by=stage.bob)
        await group.button("Approve")
        await group.say(secret, by=stage.bob)
        await stage.idle()

        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")

        assert await holders(stage, secret) == []
        assert secret not in (await stage.asked(await group.turn())).text
        assert not stage.violations()


async def test_the_memorys_notes_and_quoted_asides_go_too():
    async with running(toml="[memory]\nobservation_threshold = 1") as stage:
        group, secret = stage.thread(), marker()
        await group.ask(say(secret), text=secret, by=stage.bob)
        await group.sees(secret)
        await group.turn()
        await stage.idle()
        [row] = await stage.rows("SELECT body FROM threads")
        assert '"observations"' in row["body"]
        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")
        assert await holders(stage, secret) == []
        [row] = await stage.rows("SELECT body FROM threads")
        assert '"observations"' not in row["body"]

    async with running() as stage:
        room = stage.chat.thread()
        group = stage.thread()
        await stage.chat.say(stage.bob, secret, room, mention=False)
        group.conversation = room
        assert secret in (await stage.asked(await group.turn())).text
        await group.ask(say("his"), by=stage.bob)
        await stage.idle()
        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")
        assert await holders(stage, secret) == []


async def test_a_person_who_was_only_quoted_goes_and_other_quotes_stay():
    async with running() as stage:
        group, secret, kept = stage.thread(), marker(), marker()
        await group.say(secret, by=stage.bob, mention=False)
        await group.say(kept, by=stage.carol, mention=False)
        assert secret in (await stage.asked(await group.turn())).text
        await stage.idle()

        said = await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")

        assert "in 1 conversation" in said and await holders(stage, secret) == []
        assert kept in (await stage.asked(await group.turn())).text


async def test_a_forgotten_conversations_command_is_stopped_and_its_files_go():
    toml = 'sandbox.mode = "off"\npermissions.tools.execute_command = "allow"'
    async with running(toml=toml, env=OWN_FOLDERS | {"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        secret = marker()
        loop = f"for n in $(seq 300); do mkdir -p $PWD; echo {secret} > $PWD/kept; sleep 0.1; done"
        await stage.dm().ask(call("execute_command", command=loop), text=secret)
        await stage.until(lambda: list(stage.bot.data.glob("workspaces/*/kept")), "the command")

        await command(stage, "forget", await conversation_of(stage, secret), "--yes")
        await stage.idle()

        await command(stage, "backup", stage.bot.home / "copy.db")
        assert not list(stage.bot.data.glob("workspaces/*"))
        assert secret.encode() not in (stage.bot.home / "copy.db").read_bytes()


async def test_forget_needs_one_thing_that_exists():
    async with running() as stage:
        for words in ((), ("telegram:1", "--person", "telegram:1"), ("telegram:404",)):
            with pytest.raises(SettingsError):
                await command(stage, "forget", *words, "--yes")


async def test_the_web_chats_own_store_forgets_a_thread_and_its_files(tmp_path):
    store, secret = Store(tmp_path / "chat.db"), marker()
    await store.open()
    await store.add_post("kept", "1", Post("hello"))
    file = await store.add_file("f", Upload("a.txt", secret.encode(), "text/plain"))
    await store.add_typed("gone", "1", secret, [file])
    for thread in ("gone", "never-begun", ""):  # attached, but never sent
        await store.add_file(f"in-{thread}", Upload("b.txt", secret.encode(), "text/plain"), thread)
    await store.add_file("draft", Upload("c.txt", b"another's", "text/plain"), "kept")
    seen = max(row["revision"] for row in await store.threads(0))

    await store.forget("gone")

    assert not any(secret.encode() in path.read_bytes() for path in tmp_path.iterdir())
    assert await store.file("draft") == b"another's"
    await store.add_post("kept", "2", Post("again"))
    assert [row["id"] for row in await store.threads(0)] == ["kept"]
    assert [row["id"] for row in await store.messages("kept", seen)] == ["2"]
    await store.close()


async def test_retention_removes_only_what_is_old_and_has_nothing_left_to_do(database):
    toml = '[retention]\nkeep_for = "30d"'
    async with running(toml=toml, env=OWN_FOLDERS, database=database) as stage:
        old, waiting, planned, fresh = (stage.dm() for _ in range(4))
        words = [marker() for _ in range(4)]
        await old.ask(say("ok"), text=words[0], files={"a.txt": words[0].encode()})
        await waiting.ask(plan("P"), say("carried out"), text=words[1])
        ask = call("schedule", cron="0 9 29 2 *", timezone="UTC", prompt="p")
        await planned.ask(ask, text=words[2])
        await planned.click("Approve")
        await stage.idle()
        await stage.gateway.storage.database.execute("UPDATE conversations SET active_at = ?", 1e9)
        await fresh.turn(text=words[3])
        await stage.idle()

        await stage.gateway.upkeep.sweep()

        assert await holders(stage, words[0]) == []
        assert all([("messages" in await holders(stage, word)) for word in words[1:]])
        await waiting.click("Approve")
        await waiting.sees("carried out")
        await old.turn()


async def test_retention_sweeps_when_the_gateway_starts():
    async with running() as stage:
        await stage.dm().turn(text=(word := marker()))
        await stage.idle()
        await stage.gateway.storage.database.execute("UPDATE conversations SET active_at = 0")

        await stage.restart(toml='retention.keep_for = "1d"')

        await stage.until(lambda: not files_holding(stage, word), "the sweep")


async def test_without_retention_nothing_is_removed():
    async with running() as stage:
        chat, word = stage.dm(), marker()
        await chat.turn(text=word)
        await stage.idle()
        await stage.gateway.storage.database.execute("UPDATE conversations SET active_at = 0")

        await stage.gateway.upkeep.sweep()

        assert word in (await stage.asked(await chat.turn())).text


async def test_whoever_was_queued_behind_a_forgotten_person_is_served(database):
    async with running(database=database) as stage:
        group = stage.thread()
        await group.ask(plan("hers"))
        await group.button("Approve")
        await group.ask(say("his answer"), by=stage.bob)
        await stage.idle()
        await command(stage, "forget", "--person", stage.id(stage.alice), "--yes")
        await group.sees("his answer")


@pytest.mark.slow
async def test_retention_keeps_a_branch_and_forget_removes_it(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        subprocess.run([*git, *words], check=True, capture_output=True)
    toml = f'[repository]\nurl = "{tmp_path}"\n[retention]\nkeep_for = "1d"'
    async with running(toml=toml, env=OWN_FOLDERS | {"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        chat, upload, work = stage.dm(), marker(), marker()
        write = call("write_file", path="work.txt", content=work)
        await chat.ask(write, say("done"), files={"a.txt": upload.encode()})
        await stage.idle()
        assert files_holding(stage, upload)
        await stage.gateway.storage.database.execute("UPDATE conversations SET active_at = 0")
        await stage.gateway.upkeep.sweep()
        await stage.idle()
        assert not files_holding(stage, upload)

        await chat.turn(call("list_files"), text=upload)
        await stage.idle()
        assert files_holding(stage, work)
        await command(stage, "forget", await conversation_of(stage, upload), "--yes")
        assert not files_holding(stage, work)
        await chat.turn(call("write_file", path="new.txt", content="begun again"))
        assert list(stage.bot.data.glob("repositories/*/*/files/new.txt"))


async def test_the_web_chat_is_backed_up_and_forgotten_with_the_rest(tmp_path):
    async with running(env={"GATEWAY_WEB": "true"}) as stage:
        secret, key = marker(), (stage.bot.data / "web" / "secret").read_text()
        await stage.until(lambda: not stage.gateway.chat.channels["web"].problem, "the web chat")
        headers = {"Authorization": f"Bearer {key}", "Origin": stage.bot.url}
        async with aiohttp.ClientSession(stage.bot.url, headers=headers) as http:
            typed = {"id": "m1", "thread": "t1", "text": f"{secret} {key}"}
            assert (await http.post("/web/messages", json=typed)).ok
        await stage.idle()
        assert stage.model_saw(secret) and not stage.model_saw(key)

        await command(stage, "backup", tmp_path)
        await command(stage, "forget", await conversation_of(stage, secret), "--yes")

        assert [secret.encode() in one.read_bytes() for one in tmp_path.iterdir()] == [True, True]
        assert await holders(stage, secret) == []


@pytest.mark.slow
async def test_a_turn_that_has_read_a_forgotten_persons_words_is_taken_again(database):
    async with running(database=database) as stage:
        group, secret = stage.thread(), marker()
        await group.ask(say("his answer"), text=secret, by=stage.bob)
        await group.sees("his answer")
        word = await group.ask(held(say("her answer")))
        await stage.asked(word)

        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")

        await stage.until(lambda: len(stage.model.requests_for(word)) > 1, "the second try")
        stage.model.released.set()
        await group.sees("her answer")
        assert secret not in (await stage.asked(await group.turn())).text
        assert group.text.count("her answer") == 1 and not stage.violations()
