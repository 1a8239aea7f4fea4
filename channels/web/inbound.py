"""What the page sends, and its translation to the port's events. No I/O."""

import json
from typing import Annotated

from pydantic import BaseModel, Field, StringConstraints

from channels.web.store import Row
from gateway.chat.port import Attachment, Click, Conversation, Message, MessageId, Person

OPERATOR = Person("operator", "Operator")
MOST_FILES = 10

_ROOM_ITSELF = "notices"  # the thread that shows what is posted to `web:operator`

# The page makes up the ids, so that it can repeat a request whose answer it did not get.
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


class Typed(BaseModel):
    """A message from the message box."""

    id: Id
    thread: Id
    text: str = ""
    files: Annotated[list[Id], Field(max_length=MOST_FILES)] = []
    # Seconds since it was typed. Not a time, as a tunnel's other end has a clock of its own.
    waited: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0


class Pressed(BaseModel):
    """A press of a button, or a filled-in form."""

    id: Id
    thread: Id
    data: str
    text: str | None = None


class NewFile(BaseModel):
    """What an upload says about its file."""

    name: Annotated[str, Field(min_length=1, max_length=255)]
    thread: Id = ""


class Renaming(BaseModel):
    """A thread's new title."""

    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class Seen(BaseModel):
    """The thread that a page shows, and the last revision that it has."""

    thread: str = ""
    after: Annotated[int, Field(ge=0, lt=2**53)] | None = None  # None: answer at once, with all


def conversation(thread: str) -> Conversation:
    """The conversation that one of the page's threads is."""
    return Conversation("web", OPERATOR.id, "" if thread == _ROOM_ITSELF else thread, direct=True)


def thread_of(where: Conversation) -> str:
    """The page's thread for a conversation."""
    return where.thread or _ROOM_ITSELF


def message(row: Row) -> Message:
    """The port's event for a stored message of the operator's."""
    return Message(
        conversation(row["thread"]),
        MessageId(row["id"]),
        OPERATOR,
        row["text"],
        row["sent_at"],
        tuple(Attachment(**file) for file in json.loads(row["files"])),
        to_bot=True,
    )


def click(pressed: Pressed) -> Click:
    """The port's event for a press."""
    return Click(conversation(pressed.thread), pressed.id, OPERATOR, pressed.data, pressed.text)
