import asyncio

from channels.slack import directory, plugin
from gateway.chat.port import Person

GROUPS = ["group:S1", "group:S2"]


async def test_look_ups_are_shared_and_remembered(slack, ana, channel):
    slack.groups = {"S1": [ana.id], "S2": []}
    found = await asyncio.gather(*(channel.identify(Person(ana.id), GROUPS) for _ in range(5)))
    found.append(await channel.identify(Person(ana.id), GROUPS))
    assert set(found) == {Person(ana.id, "ana", ("group:S1",))}
    assert (len(slack.called("users.info")), len(slack.called("usergroups.users.list"))) == (1, 2)


async def test_an_old_membership_does_not_outlive_a_failure(slack, ana, monkeypatch):
    monkeypatch.setattr(directory, "GROUP_LIFE", 0)
    channel, slack.groups = plugin.create(slack.env()), {"S1": [ana.id]}
    await channel.open()
    assert (await channel.identify(Person(ana.id), GROUPS)).groups == ("group:S1",)
    slack.faults.inject("500", 9, "usergroups")
    assert await channel.identify(Person(ana.id), GROUPS) == Person(ana.id, "ana")
    await channel.close()


async def test_a_slow_answer_is_given_up(slack, ana, channel, monkeypatch):
    monkeypatch.setattr(directory, "_PATIENCE", 0)
    slack.groups = {"S1": [ana.id]}
    assert await channel.identify(Person(ana.id, "A"), GROUPS) == Person(ana.id, "A")


async def test_the_longest_unused_name_is_forgotten(slack, channel, monkeypatch):
    monkeypatch.setattr(directory, "_MOST", 2)
    for name in "abacab":
        await channel.identify(Person(slack.user(name).id), [])
    assert [slack.users[call["user"]].name for call in slack.called("users.info")] == list("abcb")
