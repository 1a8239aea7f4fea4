"""How long an approval lasts, and rights that are checked when they are used."""

import pytest

from fakes.discord import Server
from fakes.talk import BUILD, ask, click, command, give, plan, ran, running, tell
from gateway.chat.conversations import pairing
from rig.script import call, fail, say, script

WRITE = call("write_file", path="log", content="written")
QUESTION = call("ask_user", question="Which?", options=["this", "that"])
TWO, NOT_SELF = "approvals.quorum = 2", "approvals.self_approval = false"
OLD_WAY = "approvals.plan_every_request = false"


async def can_write(talk, **how):
    word = await ask(talk, say("done"), **how)
    return "write_file" in talk.stage.model.requests_for(word)[0].tools


@pytest.mark.parametrize(
    "end", [say("done"), fail(say("no"), 400), QUESTION], ids=["done", "error", "stop"]
)
async def test_an_approval_ends_with_its_work(end):
    async with running() as stage:
        await ask(dm := stage.dm(), plan(), WRITE, end)
        await click(dm, "Approve")
        await give(dm, "stop")
        assert ran(stage) == ["written"]
        assert not await can_write(dm)


async def test_a_request_that_was_queued_behind_approved_work_is_planned_again():
    async with running() as stage:
        thread = stage.thread()
        await ask(thread, plan(), QUESTION, say("done"))
        await ask(thread, WRITE, by=stage.bob)
        await click(thread, "Approve")
        await give(thread, "mode", "build", by=stage.bob)
        await click(thread, "this")
        assert not ran(stage) and not await can_write(thread)


async def test_an_approvers_choice_of_mode_outlasts_plans_and_restarts():
    async with running() as stage:
        await give(thread := stage.thread(), "mode", "build")
        await ask(thread, plan(), say("done"), by=stage.bob)
        await click(thread, "Approve")
        await stage.restart()
        assert await can_write(thread) and not await can_write(thread, by=stage.bob)


async def test_a_thread_put_in_plan_mode_returns_there_where_the_default_is_build():
    async with running(env=BUILD) as stage:
        dm = stage.dm()
        assert await can_write(dm)
        await give(dm, "mode", "plan")
        await ask(dm, plan(), say("done"))
        await click(dm, "Approve")
        assert not await can_write(dm)


async def test_the_old_way_keeps_build_mode_only_while_it_is_set():
    async with running(toml=OLD_WAY) as stage:
        await ask(dm := stage.dm(), plan(), say("done"))
        await click(dm, "Approve")
        assert await can_write(dm)
        await stage.restart(toml="")
        assert not await can_write(dm)


async def test_a_queued_request_has_the_rights_that_its_asker_has_when_its_turn_comes():
    async with running() as stage:
        await give(thread := stage.thread(), "mode", "build")
        await ask(thread, QUESTION, say("done"), by=stage.bob)
        await stage.rows("UPDATE posts SET shown_at = 1e12 RETURNING 1")  # so it is no answer
        await ask(thread, WRITE, by=stage.carol)
        await stage.restart(env={"GATEWAY_APPROVERS": "$alice"})
        await click(thread, "this")
        assert "not available in plan mode" in thread.text and not ran(stage)


@pytest.mark.parametrize("how", ["settings", "pairing", "role"])
async def test_the_vote_of_someone_who_is_no_longer_an_approver_lapses(how):
    env = BUILD | {"GATEWAY_APPROVERS": "$alice,$carol,$bob"}
    if how != "settings":
        env["GATEWAY_APPROVERS"] = "$alice,$carol" + ",discord:role:77" * (how == "role")
    async with running(Server() if how == "role" else "telegram", toml=TWO, env=env) as stage:
        thread, bob, database = stage.thread(), stage.bob, stage.gateway.storage.database
        if how == "role":
            stage.chat.set_roles(bob, "77")
        if how == "pairing":
            async with database.transaction() as tx:
                code = await pairing.offer(tx, stage.id(bob), "bob")
            await pairing.confirm(database, code, approver=True)
        await ask(thread, command())
        await click(thread, "Approve", by=bob)
        assert "1 of 2 approvals: bob" in thread.text
        if how == "role":
            stage.chat.set_roles(bob)
        elif how == "pairing":
            await pairing.remove(database, stage.id(bob))
        else:
            await stage.restart(env={"GATEWAY_APPROVERS": "$alice,$carol"})

        await click(thread, "Approve", by=stage.carol)
        assert "1 of 2 approvals: carol" in thread.text and not ran(stage)
        await click(thread, "Approve")
        assert "Approved by carol, alice" in thread.text and ran(stage) == ["ran"]


async def test_votes_by_role_count_while_the_role_is_held():
    env = BUILD | {"GATEWAY_APPROVERS": "discord:role:77"}
    async with running(Server(), toml=TWO, env=env) as stage:
        await ask(thread := stage.thread(), command())
        for voter in (stage.bob, stage.carol):
            stage.chat.set_roles(voter, "77")
            await click(thread, "Approve", by=voter)
        assert ran(stage) == ["ran"]


@pytest.mark.parametrize("how", ["reply", "deny", "answer", "option", "file"])
async def test_whoever_redirects_a_request_needs_a_second_person(how):
    async with running(toml=NOT_SELF) as stage:
        thread, carol = stage.thread(), stage.carol
        await ask(
            thread, QUESTION if how in ("answer", "option") else plan("A."), plan("B."), WRITE
        )
        if how == "deny":
            await give(thread, "deny", "do it my way", by=carol)
        elif how == "option":
            await click(thread, "that", by=carol)
        elif how == "file":
            await ask(thread, plan("B."), WRITE, by=carol, files={"way.txt": b"mine"})
        else:
            await tell(thread, "do it my way", by=carol)

        first, second = (stage.alice, carol) if how == "file" else (carol, stage.alice)
        for _ in range(2):
            await click(thread, "Approve", by=first)
        assert f"1 of 2 approvals: {first.name}" in thread.text and not ran(stage)
        await click(thread, "Approve", by=second)
        assert ran(stage) == ["written"]


async def test_a_plan_is_compared_only_with_the_one_that_it_revises():
    async with running() as stage:
        await ask(dm := stage.dm(), plan("Use tabs."), say("Then I will leave it."))
        await tell(dm, "never mind")
        await ask(dm, plan("Something else."))
        assert "Changed since" not in dm.text
        await ask(dm, plan("As drawn."), files={"sketch.txt": b"sketch"})
        assert "-Something else.\n+As drawn." in dm.text


@pytest.mark.parametrize("env", [{}, BUILD], ids=["plan", "build"])
async def test_a_turn_that_nobody_asked_for_starts_in_plan_mode_with_no_grants(env):
    async with running(env=env) as stage:
        await give(dm := stage.dm(), "mode", "build")
        await ask(dm, command())
        await click(dm, "Always allow")
        [row], chat = await stage.rows("SELECT * FROM conversations"), stage.gateway.chat
        async with (
            await chat.sessions.reopen(row["resource_id"], row["scope"])
        ).change() as change:
            chat.outbox.reply(change, "A check failed.")
            assert chat.turns.start(
                change, script(WRITE, plan(), command(), say("done")), source="ci", title="CI"
            )
            assert await chat.turns.is_open(change, "ci")
        await stage.idle()
        await click(dm, "Approve")

        assert "A check failed." in dm.text
        assert ran(stage) == ["ran"] and dm.labelled("Approve")
        await click(dm, "Deny")
        assert await can_write(dm)
