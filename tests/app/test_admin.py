import re

import pytest

from fakes.command import command, conversation_of, json_lines
from fakes.gateway import running
from gateway.app.config.errors import SettingsError
from rig.script import call, marker, say
from rig.talk import Talk

PLAN = call("submit_plan", title="Tidy \x1b[2J up", plan="P")


async def test_pairing_lets_a_stranger_in_and_removing_shuts_them_out(database):
    async with running(database=database) as stage:
        chat, id = Talk(stage, stage.mallory, stage.chat.dm(stage.mallory)), stage.id(stage.mallory)
        await chat.say("hello")
        code = re.search(r"gateway pair (\w+)", (await chat.sees("gateway pair")).text)[1]

        assert "talk and approve" in await command(stage, "pair", f" {code.lower()}", "--approver")

        await chat.ask(PLAN, say("carried out"))
        await chat.click("Approve")
        await chat.sees("carried out")
        listed = await command(stage, "users")
        assert re.search(rf"{id} +talk, approve +paired +mallory", listed)
        assert re.search(rf"{stage.id(stage.bob)} +talk +GATEWAY_ALLOWED_USERS", listed)
        with pytest.raises(SettingsError, match="used"):
            await command(stage, "pair", code)
        with pytest.raises(SettingsError, match="take them out of GATEWAY_ALLOWED_USERS"):
            await command(stage, "users", "--remove", stage.id(stage.bob))

        await command(stage, "users", "--remove", id.title())

        word = await chat.ask(say("never"))
        await stage.idle()
        assert not stage.model.requests_for(word)
        changes = await json_lines(stage, "audit", "--kind", "member")
        assert [one["outcome"] for one in changes] == ["talk and approve", "removed"]


async def test_a_paired_person_is_promoted_by_their_id(database):
    async with running(database=database) as stage:
        chat, id = Talk(stage, stage.mallory, stage.chat.dm(stage.mallory)), stage.id(stage.mallory)
        await chat.say("hello")
        code = re.search(r"gateway pair (\w+)", (await chat.sees("gateway pair")).text)[1]
        with pytest.raises(SettingsError, match="not let in by pairing"):
            await command(stage, "pair", id, "--approver")
        await command(stage, "pair", code)
        with pytest.raises(SettingsError, match="with --approver"):
            await command(stage, "pair", id)

        assert "talk and approve" in await command(stage, "pair", id, "--approver")

        await chat.ask(PLAN, say("carried out"))
        await chat.click("Approve")
        await chat.sees("carried out")


async def test_forget_names_only_what_there_is():
    async with running() as stage:
        chat, word = stage.dm(), marker()
        await chat.turn(text=word)
        other = stage.dm()
        await other.turn()

        said = await command(stage, "forget", await conversation_of(stage, word), "-y")
        assert "branch" not in said
        said = await command(stage, "forget", "--person", stage.id(other.user), "-y")
        assert "in 1 conversation." in said


async def test_pending_threads_and_export(database):
    async with running(database=database) as stage:
        assert "Nothing is waiting" in await command(stage, "pending")
        chat, before, after = stage.dm(), marker(), marker()
        await chat.turn(text=before)
        await chat.command("new")
        await chat.ask(PLAN, text=f"{after} é\u202e")
        await chat.button("Approve")

        [card] = await json_lines(stage, "pending", "--json")
        assert card["code"] in chat.text and card["asked_by"] == stage.id(chat.user)
        table = await command(stage, "pending")
        assert card["code"] in table and "Tidy" in table and "\x1b" not in table

        _, new, old = (line.split() for line in (await command(stage, "threads")).splitlines())
        assert new[0] == old[0] == await conversation_of(stage, before)
        earlier = await json_lines(stage, "export", old[1])
        assert [one["role"] for one in earlier] == ["user", "assistant"]
        assert before in earlier[0]["text"]
        asked, planned = await json_lines(stage, "export", new[0])
        assert asked["text"].startswith(f"{after} é\u202e")
        assert planned["tool_calls"][0]["args"]["plan"] == "P"
        with pytest.raises(SettingsError, match="gateway threads"):
            await command(stage, "export", "nothing")


@pytest.mark.parametrize(
    "words",
    ["pair A", "users", "pending", "audit", "backup a.db", "threads", "export a", "forget a -y"],
)
async def test_no_command_makes_a_database(gateway, home, words):
    status, printed = await gateway(*words.split())
    assert status == 2 and "there is no database" in printed
    assert list(home.iterdir()) == []


@pytest.mark.slow
async def test_no_command_sets_up_an_empty_postgres_database(postgres_url, gateway, home):
    (home / ".env").write_text(f"GATEWAY_DATABASE_URL={postgres_url}")
    for words, said in ((["pending"], "is empty"), (["backup", "a.db"], "pg_dump")):
        status, printed = await gateway(*words)
        assert status == 2 and said in printed


@pytest.mark.slow
async def test_copy_database_carries_a_waiting_card_over_to_postgres(postgres_url):
    async with running() as stage:
        chat = stage.dm()
        await chat.ask(PLAN, say("carried out"))
        await chat.button("Approve")
        await stage.idle()
        await stage.stop()

        assert "Copied" in await command(stage, "copy-database", postgres_url)

        await stage.restart(env={"GATEWAY_DATABASE_URL": postgres_url})
        await chat.click("Approve")
        await chat.sees("carried out")
        kinds = [one["kind"] for one in await json_lines(stage, "audit")]
        assert kinds[0] == "request" and "vote" in kinds


async def test_places_and_kinds_are_read_as_the_settings_read_them():
    async with running("slack") as stage:
        await stage.dm().turn(text=(word := marker()))
        key = await conversation_of(stage, word)
        typed = key.rpartition(":")[0].swapcase().replace(":", ": ")

        assert key in await command(stage, "threads", "--place", typed)
        assert await json_lines(stage, "audit", "--place", typed, "--kind", "request,")
        assert await json_lines(stage, "export", key.lower())


@pytest.mark.parametrize("many", ["slack:*", "slack:group:S1"])
async def test_forget_does_not_claim_to_have_forgotten_a_group(many):
    async with running() as stage:
        with pytest.raises(SettingsError, match="not one person's id"):
            await command(stage, "forget", "--person", many, "-y")


@pytest.mark.parametrize("setting", ["DATA_DIR", "CONFIG"])
async def test_a_path_that_the_system_refuses_is_one_line(gateway, home, setting):
    (home / ".env").write_text(f"GATEWAY_{setting}={'x' * 300}")

    status, printed = await gateway("users")
    assert status == 2 and printed.endswith(": File name too long\n")
