"""Who may talk and approve, and the approval policy with the ways round it."""

import re

import pytest

from fakes.discord import Server
from fakes.slack import FullerSlack
from fakes.talk import BUILD, ask, click, codes, command, give, plan, ran, running, tell
from gateway.chat.conversations import pairing
from rig.script import call, say, script
from rig.slack_workspace import CHANNEL
from rig.talk import Talk
from rig.telegram_sim import FORUM

WRITE = call("write_file", path="log", content="written")
TWO = "[approvals]\nquorum = 2\n"
NOT_SELF = "[approvals]\nself_approval = false\n"
strictly = pytest.mark.parametrize("toml", [TWO, NOT_SELF], ids=["quorum", "self_approval"])


def direct(stage, user):
    return Talk(stage, user, stage.chat.dm(user))


async def test_a_wildcard_lets_everyone_talk_and_nobody_approve():
    env = BUILD | {"GATEWAY_ALLOWED_USERS": "telegram:*,$carol", "GATEWAY_APPROVERS": ""}
    async with running(env=env) as stage:
        thread = stage.thread()
        await ask(thread, command(), by=stage.mallory)
        await click(thread, "Approve", by=stage.mallory)
        assert not ran(stage)
        await click(thread, "Approve", by=stage.carol)
        assert ran(stage) == ["ran"]


async def test_a_places_own_lists_mode_and_instructions_hold_only_there():
    toml = f"""[places."telegram:{FORUM}"]
        allowed_users = ["$mallory"]
        approvers = ["$bob"]
        mode = "build"
        instructions = "Speak like a sailor."
    """
    async with running(toml=toml) as stage:
        thread = stage.thread()
        await ask(direct(stage, stage.mallory), say("no"))
        await ask(thread, say("no"))
        assert not stage.model.requests
        await ask(thread, command(), by=stage.mallory, mention=True)
        assert stage.model_saw("sailor")
        await click(thread, "Approve", by=stage.alice)
        assert not ran(stage)
        await give(thread, "approve", by=stage.bob)
        assert ran(stage) == ["ran"]


async def test_a_slack_user_group_stands_for_its_members():
    slack = FullerSlack()
    slack.groups["S1"] = [slack.user("mallory").id]
    env = BUILD | dict.fromkeys(("GATEWAY_ALLOWED_USERS", "GATEWAY_APPROVERS"), "slack:group:S1")
    async with running(slack, env=env) as stage:
        thread = stage.thread()
        await ask(thread, command(), by=stage.mallory)
        await click(thread, "Approve", by=stage.alice)
        assert not ran(stage)
        await click(thread, "Approve", by=stage.mallory)
        assert ran(stage) == ["ran"]


async def test_a_discord_role_stands_for_its_members():
    async with running(Server(), env={"GATEWAY_ALLOWED_USERS": "discord:role:77"}) as stage:
        for roles in ([], ["77"]):
            thread = stage.thread()
            event = stage.chat._said(stage.mallory, "hi", thread.conversation, True, {})
            event.payloads[0]["d"]["member"]["roles"] = roles
            await stage.chat._emit(event)
            await stage.idle()
            assert bool(thread.text) == bool(roles)


@pytest.mark.parametrize("platform", ["telegram", "discord"])
async def test_a_stranger_gets_one_code_and_is_let_in_by_it_until_removed(platform):
    async with running(platform, env=BUILD) as stage:
        dm, thread, database = (
            direct(stage, stage.mallory),
            stage.thread(),
            stage.gateway.storage.database,
        )
        await give(dm, "help")
        await tell(dm, "let me in")
        await tell(thread, "and here", by=stage.mallory)
        [code] = re.findall(r"gateway pair (\w+)", dm.text)
        assert not (thread.text or stage.model.requests)
        assert await pairing.confirm(database, f" {code.lower()} ", approver=False)
        assert not await pairing.confirm(database, code, approver=True)
        await ask(dm, command())
        await click(dm, "Approve")
        assert dm.buttons
        assert not stage.model_saw("let me in")
        await pairing.remove(database, stage.id(stage.mallory))
        await give(dm, "stop")
        assert dm.buttons


async def test_a_run_by_one_who_may_not_approve_gains_nothing_from_earlier_approvals():
    async with running() as stage:
        thread, bob = stage.thread(), stage.bob
        await ask(thread, plan(), command())
        await click(thread, "Approve")
        await click(thread, "Always allow")
        await give(thread, "mode", "build")
        await ask(thread, WRITE, by=bob)
        assert ran(stage) == ["ran"]
        await ask(thread, plan(), command(), by=bob)
        await click(thread, "Approve")
        await click(thread, "Deny")
        await ask(thread, command())
        assert ran(stage) == ["ran", "ran"], "the grant still holds for an approver"


async def test_a_quorum_counts_distinct_people_across_a_restart(database):
    async with running(toml=TWO, database=database) as stage:
        thread = stage.thread()
        await ask(thread, plan(commands=["echo ran >> log"]), command())
        await click(thread, "Approve")
        await stage.restart()
        await click(thread, "Approve")
        await give(thread, "approve")
        assert "1 of 2 approvals: alice" in thread.text
        assert not ran(stage)
        await click(thread, "Approve", by=stage.carol)
        assert "Approved by alice, carol" in thread.text
        assert ran(stage) == ["ran"]
        await ask(thread, WRITE)
        assert ran(stage) == ["ran"], "the next request needs a plan of its own"


async def test_one_denial_ends_it_and_a_revised_plan_starts_with_no_votes():
    async with running(toml=TWO) as stage:
        thread = stage.thread()
        await ask(thread, plan("One."), plan("Two."), WRITE)
        await click(thread, "Approve")
        await tell(thread, "smaller", by=stage.carol)
        await click(thread, "Approve", by=stage.carol)
        assert "1 of 2 approvals: carol" in thread.text
        await click(thread, "Reject")
        assert not (ran(stage) or thread.buttons)


@strictly
async def test_one_person_cannot_switch_the_mode_or_approve_alone(toml):
    async with running(toml=toml) as stage:
        thread = stage.thread()
        await give(thread, "mode", "build")
        await give(thread, "mode")
        await click(thread, "Build")
        await ask(thread, WRITE, plan(), WRITE)
        await click(thread, "Approve")
        await give(thread, "approve")
        await give(thread, "mode", "build")
        assert codes(thread)
        assert not ran(stage)


@strictly
async def test_a_stricter_rule_covers_old_grants_waiting_cards_and_subagents(toml):
    worker = '[subagents.worker]\ndescription = "works"\ninstructions = "Work."\n'
    async with running(toml=worker, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, command("granted"), command("waiting"))
        await click(thread, "Always allow")
        await stage.restart(toml=toml + worker)
        await click(thread, "Always allow")
        assert ran(stage) == ["granted"]
        await click(thread, "Always allow", by=stage.carol)
        task = script(command("granted"), command("waiting"), say("reported"))
        await ask(thread, call("subagent", agent_type="worker", task=task))
        assert "subagent worker asks" in thread.text
        assert not thread.labelled("Always")
        for before in (2, 3):
            await click(thread, "Approve")
            assert len(ran(stage)) == before
            await click(thread, "Approve", by=stage.carol)
        assert "Result: reported" in thread.text


async def test_an_askers_vote_lapses_when_self_approval_is_switched_off():
    async with running(toml=TWO, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, command())
        await click(thread, "Approve")
        await stage.restart(toml=TWO + "self_approval = false")
        await click(thread, "Approve", by=stage.carol)
        assert "1 of 2 approvals: carol" in thread.text
        assert not ran(stage)


@strictly
async def test_a_second_account_is_the_same_person_and_either_copy_decides(toml):
    def settings(stage):
        slack = stage.on("slack")
        people = f'[people]\nalice = ["$alice", "{slack.id(slack.alice)}"]'
        return f'{toml}notify = "slack:{CHANNEL}"\n{people}'

    async with running(also=["slack"], toml=settings, env=BUILD) as stage:
        thread, slack = stage.thread(), stage.on("slack")
        copy = slack.thread()
        await ask(thread, command())
        assert codes(copy) == codes(thread)
        await click(thread, "Approve")
        for by in (slack.alice, slack.bob, slack.mallory):
            await click(copy, "Approve", by=by)
        assert not ran(stage)
        await slack.chat.slash(slack.carol, f"approve {codes(copy)[0]}", copy.conversation)
        await stage.idle()
        assert ran(stage) == ["ran"]
        assert not (thread.buttons or copy.buttons)
        assert "Result" not in copy.text
        assert not slack.violations()


async def test_a_card_is_recalled_once_and_then_expires_as_denied(database):
    toml = '[approvals]\nremind_after = "1h"\nexpire_after = "24h"'
    async with running(toml=toml, env=BUILD, database=database) as stage:

        async def hours_pass(hours):
            async with stage.gateway.storage.database.transaction() as tx:
                tx.execute("UPDATE timers SET due_at = due_at - ?", hours * 3600.0)
            await stage.restart()
            await stage.idle()

        tool, planned = stage.dm(), stage.dm()
        await ask(tool, command())
        await ask(planned, plan(), WRITE)
        await hours_pass(2)
        assert tool.buttons
        await hours_pass(23)
        for talk in (tool, planned):
            assert talk.text.count("still waiting") == 1
            assert "expired" in talk.text
            assert not talk.buttons
        assert not ran(stage)


async def test_with_a_plan_for_every_request_the_thread_returns_to_plan_mode():
    async with running(toml="[approvals]\nplan_every_request = true", env=BUILD) as stage:
        dm = stage.dm()
        await ask(dm, WRITE, plan(commands=["echo ran >> log"]), command())
        await click(dm, "Approve")
        await ask(dm, WRITE)
        await ask(dm, plan(), command())
        await click(dm, "Approve")
        await give(dm, "stop")
        await ask(dm, WRITE)
        assert ran(stage) == ["ran"]


async def test_a_plans_commands_are_allowed_to_the_letter_until_the_work_ends():
    async with running() as stage:
        dm, listed = stage.dm(), command("listed")
        await ask(dm, plan(commands=["echo listed >> log"]), listed, command("listed "), listed)
        assert "echo listed >> log" in dm.text
        await click(dm, "Approve")
        assert ran(stage) == ["listed"]
        await stage.restart()
        await click(dm, "Deny")
        assert ran(stage) == ["listed"] * 2, "waiting for a card does not end the work"
        await give(dm, "mode", "build")
        await ask(dm, listed)
        assert dm.buttons
        assert len(ran(stage)) == 2


@pytest.mark.parametrize("mode", ["ask", "draft", "docs"])
async def test_planning_every_request_gives_a_place_no_more_tools(mode):
    toml = f"""
        approvals.plan_every_request = true
        places."telegram:{FORUM}".mode = "{mode}"
        modes.ask.available_tools = ["read_file"]
        modes.draft = {{ available_tools = ["submit_plan"], transitions_to = "docs" }}
        modes.docs.available_tools = ["write_file"]"""
    async with running(toml=toml) as stage:
        await ask(thread := stage.thread(), plan(commands=["echo ran >> log"]), command(), WRITE)
        assert not ran(stage)
        if mode != "ask":
            await click(thread, "Approve")

        assert "execute_command" not in {name for r in stage.model.requests for name in r.tools}
        assert ran(stage) == ([] if mode == "ask" else ["written"])


@strictly
async def test_tightening_the_policy_ends_old_grants_for_work_that_waits(toml):
    async with running(env=BUILD) as stage:
        await ask(thread := stage.thread(), command("granted"))
        await click(thread, "Always allow")
        await ask(thread, command("other"), command("granted"))
        await stage.restart(toml=toml)
        await click(thread, "Deny")

        assert ran(stage) == ["granted"] and len(codes(thread)) == 1


async def test_an_approver_who_may_not_ask_can_still_type_what_should_change():
    env = {"GATEWAY_ALLOWED_USERS": "$bob", "GATEWAY_APPROVERS": "$carol"}
    async with running(env=env) as stage:
        await ask(thread := stage.thread(), plan(), by=stage.bob)
        await tell(thread, "from a stranger", by=stage.mallory)
        await tell(thread, "use staging", by=stage.carol)
        await tell(thread, "and a new request", by=stage.carol)

        assert stage.model_saw("use staging")
        assert not (stage.model_saw("a new request") or stage.model_saw("a stranger"))


async def test_a_places_own_approver_can_deny_by_command_where_the_copy_is():
    def toml(stage):
        place = f'[places."telegram:{FORUM}"]\napprovers = ["$mallory"]\n'
        return f'{place}approvals.notify = "telegram:{stage.mallory.id}"'

    async with running(toml=toml) as stage:
        dm = direct(stage, stage.mallory)
        await ask(stage.thread(), plan())
        [code] = codes(dm)
        await tell(dm, "a request of my own")
        await give(dm, "deny", f"{code} use staging")

        assert stage.model_saw("use staging") and not stage.model_saw("of my own")
