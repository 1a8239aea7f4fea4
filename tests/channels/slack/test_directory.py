import asyncio

import pytest

from channels.slack import directory, plugin
from gateway.chat.port import ChannelError, Conversation, Person
from rig.slack_workspace import CHANNEL, TEAM

GROUPS = ["group:S1", "group:S2"]


async def test_look_ups_are_shared_and_remembered(slack, ana, channel):
    slack.groups = {"S1": [ana.id], "S2": []}
    found = await asyncio.gather(*(channel.identify(Person(ana.id), GROUPS) for _ in range(5)))
    found.append(await channel.identify(Person(ana.id), GROUPS))
    assert set(found) == {Person(ana.id, "ana", ("group:S1",))}
    assert (len(slack.called("users.info")), len(slack.called("usergroups.users.list"))) == (1, 2)


async def test_an_old_membership_does_not_outlive_a_failure(slack, ana, monkeypatch):
    monkeypatch.setattr(directory, "LIFE", 0)
    channel, slack.groups = plugin.create(slack.env()), {"S1": [ana.id]}
    await channel.open()
    assert (await channel.identify(Person(ana.id), GROUPS)).groups == ("group:S1",)
    slack.faults.inject("500", 9, "usergroups")
    assert await channel.identify(Person(ana.id), GROUPS) == Person(ana.id, "ana", unverified=True)
    await channel.close()


async def test_a_slow_answer_grants_nothing_until_it_has_come(slack, ana, channel, monkeypatch):
    monkeypatch.setattr(directory, "_PATIENCE", 0)
    slack.groups = {"S1": [ana.id]}
    doubted = Person(ana.id, "A", outsider=True, unverified=True)
    assert await channel.identify(Person(ana.id, "A"), []) == doubted
    while (found := await channel.identify(Person(ana.id), GROUPS)).unverified:
        await asyncio.sleep(0.01)
    assert found == Person(ana.id, "ana", ("group:S1",))


async def test_the_longest_unused_name_is_forgotten(slack, channel, monkeypatch):
    monkeypatch.setattr(directory, "_CACHE_SIZE", 2)
    for name in "abacab":
        await channel.identify(Person(slack.user(name).id), [])
    assert [slack.users[call["user"]].name for call in slack.called("users.info")] == list("abcb")


@pytest.mark.parametrize(
    ("facts", "outsider"),
    [
        ({}, False),
        ({"team_id": "T0OTHER", "enterprise_user": {"teams": ["T0OTHER", TEAM]}}, False),
        ({"is_restricted": True}, True),
        ({"is_ultra_restricted": True}, True),
        ({"is_stranger": True}, True),
        ({"deleted": True}, True),
        ({"team_id": "T0OTHER"}, True),
        ({"team_id": "T0OTHER", "enterprise_user": {"teams": ["T0OTHER"]}}, True),
        ({"team_id": None}, True),
    ],
)
async def test_only_full_members_of_the_workspace_are_insiders(
    slack, ana, channel, facts, outsider
):
    slack.profiles[ana.id] = facts
    assert await channel.identify(Person(ana.id), []) == Person(ana.id, "ana", outsider=outsider)


async def test_without_the_scope_everyone_is_an_outsider(slack, ana, channel):
    slack.refuse("users.info", "missing_scope")
    assert await channel.identify(Person(ana.id), []) == Person(ana.id, outsider=True)


async def test_a_look_up_sees_a_change_at_once_or_fails(slack, ana, channel):
    slack.groups, where = {"S1": [ana.id], "S2": []}, Conversation("slack", CHANNEL)
    before = await channel.identify(Person(ana.id), GROUPS)
    slack.groups, slack.profiles[ana.id] = {"S1": [], "S2": [ana.id]}, {"is_restricted": True}
    now = await channel.look_up(before, where, GROUPS)
    assert now == Person(ana.id, "ana", ("group:S2",), outsider=True)
    slack.faults.inject("500", 1, "usergroups")
    with pytest.raises(ChannelError):
        await channel.look_up(before, where, GROUPS)
