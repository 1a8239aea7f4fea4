"""A session's state loses nothing silently."""

import asyncio

import pytest
from pydantic import BaseModel, ConfigDict, Field


class Look(BaseModel):
    colour: str = "red"


class State(BaseModel):
    count: int = 0
    look: Look = Look()
    user_name: str = Field("", alias="userName")


class NewerLook(Look):
    size: int = 1


class Newer(State):
    look: NewerLook = NewerLook()
    plan: str = "free"


@pytest.mark.parametrize(
    ("updates", "key"),
    [({"cuont": 1}, "cuont"), ({"count": 1, "look": {"color": ""}}, "look.color")],
)
async def test_a_misspelt_key_is_refused(bench, updates, key):
    with pytest.raises(ValueError, match=key):
        bench.make(state_schema=State, initial_state=updates)
    session = await bench.start(state_schema=State)
    with pytest.raises(ValueError, match=key):
        await session.state.set(updates)
    with pytest.raises(ValueError, match=key):
        await session.state.update(lambda state: updates)
    assert session.state.get(State) == State()


async def test_aliases_and_allowed_extras_are_no_misspellings(bench):
    class Open(State):
        model_config = ConfigDict(extra="allow")

    session = await bench.start(state_schema=Open)
    await session.state.set(userName="ana", anything=1)
    assert (session.state.get(Open).user_name, session.state.get()["anything"]) == ("ana", 1)


async def test_an_older_program_keeps_the_fields_of_a_newer_one(stored):
    session = await stored.start(state_schema=Newer)
    await session.state.set(plan="pro", look={"size": 9})
    session = await stored.restart(state_schema=State)
    await session.state.update(lambda state: state | {"count": 1, "look": {"colour": "blue"}})
    session = await stored.restart(state_schema=Newer)
    look = NewerLook(colour="blue", size=9)
    assert session.state.get(Newer) == Newer(count=1, plan="pro", look=look)


async def test_writing_inside_an_update_is_an_error_and_no_hang(bench):
    session = await bench.start()

    async def nested(state):
        await asyncio.gather(session.state.set(a=1))

    with pytest.raises(RuntimeError, match="cannot be written inside"):
        await session.state.update(nested)
    await session.state.set(a=2)
    assert session.state.get() == {"a": 2}
