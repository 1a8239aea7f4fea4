"""Keys and settings name the right room and thread, whatever their ids hold."""

from itertools import product

import pytest

from gateway.chat import address
from gateway.chat.port import Conversation

IDS = ["1", "a:b", "!a:example.org:8448", "a%3Ab", "%25", "%:", ":", "50%"]


def test_a_key_gives_back_its_parts_and_its_place():
    for room, thread in product(IDS, ["", *IDS]):
        where = Conversation("x", room, thread)
        assert address.split(where.key) == ("x", room, thread)
        assert address.place_of(where.key) == where.place == f"x:{room}"


def test_keys_of_the_first_release_are_unchanged():
    assert Conversation("slack", "C1", "17.01").key == "slack:C1:17.01"
    assert Conversation("matrix", "!a:example.org").key == "matrix:!a:example.org:"


@pytest.mark.parametrize(
    ("setting", "beside", "room", "thread"),
    [
        ("telegram:-100", "slack:C1", "-100", ""),
        ("telegram:-100:45", "telegram:7", "-100", "45"),
        ("slack:C2:17.01", "telegram:7", "C2", "17.01"),
        ("matrix:!b:localhost", "matrix:!a:localhost", "!b:localhost", ""),
        ("matrix:!b:localhost:$e:f", "matrix:!a:localhost", "!b:localhost", "$e:f"),
        ("matrix:!b:example.org", "slack:C1", "!b:example.org", ""),
        ("teams:19:b@thread.v2:17", "slack:C1", "19:b@thread.v2", "17"),
        ("matrix:!b:localhost:8448:", "slack:C1", "!b:localhost:8448", ""),
    ],
)
def test_where_a_copy_of_a_card_goes(setting, beside, room, thread):
    assert address.destination(setting, beside)[1:] == (room, thread)
