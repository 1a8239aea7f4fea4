"""Keys and settings name the right room and thread, whatever their ids hold."""

import asyncio
import time
from itertools import product

import pytest

from gateway import Agent, AgentController, Approvals, ChannelsConfig, Mode, Place
from gateway.chat import address
from gateway.chat.port import Click, Conversation, Limits, Message, Person, Post
from gateway.models.gateways import Providers
from rig import Model
from rig.script import call, result, script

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


class Matrix:
    """A channel in memory, all of whose ids hold colons."""

    name, limits, exclusive = "matrix", Limits(text=4000), False
    measure = staticmethod(len)

    def __init__(self):
        self.host, self.posts = asyncio.Future(), asyncio.Queue()

    async def open(self): ...

    async def close(self): ...

    async def listen(self, host):
        self.host.set_result(host)
        await asyncio.Future()

    async def send(self, to, post, key):
        self.posts.put_nowait((to, post))
        return f"${key}:example.org"


@pytest.mark.parametrize("pressed_in", ["!work:example.org", "!ops:example.org"])
async def test_a_card_and_its_copy_work_where_every_id_holds_a_colon(pressed_in):
    def refund() -> str:
        """Pay money back."""
        return "paid"

    matrix, ana = Matrix(), Person("@ana:example.org")
    where = Conversation("matrix", "!work:example.org", "$first:example.org")
    place = Place(
        allowed_users=[f"matrix:{ana.id}"], approvals=Approvals(notify="matrix:!ops:example.org")
    )
    async with (
        Model() as model,
        AgentController(
            "shop",
            agent=Agent("clerk", model=model.env()["GATEWAY_MODEL"]),
            modes=[Mode("chat")],
            tools=[refund],
            gateways=[Providers(model.env())],
            channels=ChannelsConfig([matrix], places={where.place: place}),
        ),
        asyncio.timeout(30),
    ):
        host, text = await matrix.host, script(call("refund"), result("Result: "))
        await host.receive(Message(where, "$1:example.org", ana, text, time.time(), to_bot=True))
        cards = dict([await matrix.posts.get(), await matrix.posts.get()])
        assert set(cards) == {where, Conversation("matrix", "!ops:example.org")}

        [(to, card)] = ((to, card) for to, card in cards.items() if to.room == pressed_in)
        assert await host.receive(Click(to, "$2:example.org", ana, card.buttons[0].data)) is None
        while await matrix.posts.get() != (where, Post("Result: paid")):
            pass
