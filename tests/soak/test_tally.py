"""The soak's count must find each broken promise, so each is planted in a made-up record."""

from types import SimpleNamespace

import pytest

from rig.model import ModelRequest
from rig.records import Conversation, Event
from soak.people import Sent
from soak.tally import CORRECTED, PROMISES, UNDER_WAY, Tally
from soak.world import World


@pytest.fixture
def counted(tmp_path):
    """One person sends `a` at 10 s, with a command to decide, and `b` at 11 s."""

    def count(
        posts=("a", "b"), ran="run", choice="Approve", acknowledged=10.1, server=None, told=""
    ):
        world, where = World(tmp_path, 0, server), Conversation("C1")
        (tmp_path / "workspace").mkdir()
        (tmp_path / "workspace" / "ran").write_text(ran)
        world.acknowledged["1"] = acknowledged
        world.model.requests.append(ModelRequest(0, {"messages": told}, "first"))
        sent = [
            Sent(where, "first", ["a"], "run", choice, Event([], "1", 10), presses=1),
            Sent(where, "second", ["b"], event=Event([], "2", 11)),
        ]
        person = SimpleNamespace(
            chat=world.slack, conversation=where, sent=sent, duplicates=0, shown=lambda: posts
        )
        counts = Tally(world, [person]).counts
        return {name: counts[name] for name in (*PROMISES, UNDER_WAY, CORRECTED) if counts[name]}

    return count


@pytest.mark.parametrize(
    ("record", "found"),
    [
        ({}, None),
        ({"posts": ["a"]}, "messages lost"),
        ({"ran": ""}, "messages lost"),
        ({"ran": "run run"}, "tools run twice"),
        ({"choice": "Deny"}, "tools run unapproved"),
        ({"posts": ["b", "a"]}, "conversations out of order"),
        ({"posts": ["b", "a"], "acknowledged": 12}, "conversations out of order"),
        ({"posts": ["b", "a"], "server": True}, "conversations out of order"),
        ({"posts": ["b", "a"], "server": True, "acknowledged": 12}, UNDER_WAY),
        ({"posts": ["a"], "told": "second first"}, "messages lost"),
        ({"posts": ["a"], "server": True, "acknowledged": 12, "told": "first"}, "messages lost"),
        ({"posts": ["a"], "server": True, "acknowledged": 12, "told": "second first"}, CORRECTED),
    ],
)
def test_what_is_planted_is_found_and_nothing_else(counted, record, found):
    assert counted(**record) == ({found: 1} if found else {})
