"""What a chat platform must do, and what it may do, to carry the agent.

A channel translates and nothing more. Who may talk, what a command means, when to retry and what
a card says are decided behind `Host`, once, for every platform.

`Channel` is required. Each protocol after it is one optional ability: a channel has it by having
its methods.
"""

from collections.abc import AsyncIterable, AsyncIterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, NewType, Protocol, runtime_checkable

from gateway.chat import address

if TYPE_CHECKING:
    from aiohttp import web

MessageId = NewType("MessageId", str)  # only the channel that made one reads it

# Name and description of every command, for the platforms' own menus. Each takes optional text.
COMMANDS = {
    "new": "Start over with an empty history",
    "stop": "Stop the work and drop what is queued",
    "status": "Show the mode, model, usage and what is waiting",
    "mode": "Show or switch the mode",
    "model": "Show or switch the model",
    "approve": "Approve the waiting card",
    "deny": "Deny the waiting card",
    "retry": "Try again after the model was down",
    "pending": "List the cards that wait",
    "revoke": "Forget what Always allow granted here",
    "diff": "Show what changed on this branch",
    "undo": "Go back to before the last approved plan",
    "setup": "Show, refresh or drop the set-up",
    "usage": "Show today's tokens and cost",
    "schedules": "List or cancel schedules",
    "memory": "List or remove what is remembered here",
    "help": "List the commands",
}


def resembles_command(name: str) -> bool:
    """`/aprove` is a slip for one of ours. `/tmp` and another bot's `/roll` are not."""
    return bool(get_close_matches(name[:40].lower(), [*COMMANDS, "start"], 1, 0.8))


@dataclass(frozen=True, slots=True)
class Conversation:
    """A place in chat that has one history. It is stored, so every field must stay true."""

    channel: str  # the `Channel.name`
    room: str  # the platform's id of the channel, group or direct chat, as an operator writes it
    thread: str = ""  # the thread or topic within the room; empty for the room itself
    direct: bool = False

    @property
    def key(self) -> str:
        """What the conversation is stored under."""
        return address.key(self.channel, self.room, self.thread)

    @property
    def place(self) -> str:
        """The room as settings name it: `slack:C123`."""
        return address.on_channel(self.channel, self.room)


@dataclass(frozen=True, slots=True)
class Person:
    """Who wrote or clicked."""

    id: str  # one that the platform vouches for; empty if it cannot (an anonymous admin)
    name: str = ""
    groups: tuple[str, ...] = ()  # as settings name them after the channel: `role:1`, `group:S1`
    is_bot: bool = False
    outsider: bool = False  # a guest, or of another organisation: `channel:*` leaves them out
    unverified: bool = False  # the platform did not answer, so `groups` and `outsider` deny


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file by reference. It is stored as such, and fetched after the acknowledgement."""

    ref: str  # enough for `download` to find the file later; never holds a token
    name: str
    media_type: str = ""
    size: int = 0  # in bytes; 0 if unknown
    voice: bool = False


@dataclass(frozen=True, slots=True)
class Message:
    """Something a person or a bot wrote. A channel does not report its own bot's messages.

    A message in a room that has threads belongs to the thread that would open under it.
    """

    conversation: Conversation
    id: MessageId  # the same on every delivery; unique within the room
    author: Person
    text: str  # as typed: unescaped, without the bot's mention, `/stop@bot` as `/stop`
    sent_at: float  # Unix time by the platform's clock
    attachments: tuple[Attachment, ...] = ()
    to_bot: bool = False  # mentions the bot or replies to it
    to_others: bool = False  # opens with another person's mention, or replies to another person
    opens_thread: bool = False  # the thread is the one under this message
    quoted: "Message | None" = None  # what it replies to
    album: str = ""  # messages that share this are one
    may_continue: bool = False  # so long that the client may have split it
    space: str = ""  # the workspace or server, on platforms that have them
    shared: "tuple[Message, ...]" = ()  # other messages that it shows, each with its own author
    links: tuple[str, ...] = ()  # to messages that it does not show, as `open_link` takes them
    unnamed: tuple[str, ...] = ()  # the mentions in `text` that show an id, as `name_of` takes them
    own: bool = False  # the bot's own post, which is reported only inside another message
    edited: bool = False  # it has just been edited, and mentions the bot; `sent_at` is the edit's
    forwarded: bool = False  # a copy of other words, which may come with a comment of its own
    may_introduce: bool = False  # it could be the comment on a forward that follows at once


@dataclass(frozen=True, slots=True)
class Command:
    """A command from the platform's own menu. One that is typed as text is just a `Message`."""

    conversation: Conversation
    id: str  # the same on every delivery
    author: Person
    name: str
    text: str
    sent_at: float
    space: str = ""


@dataclass(frozen=True, slots=True)
class Click:
    """A pressed button, or the submitted `Form` that a press opened."""

    conversation: Conversation
    id: str  # the same on every delivery
    author: Person
    data: str  # the `Button.data` or `Form.data`
    text: str | None = None  # what was typed into the form
    message: MessageId | None = None  # the post that has the button, as `send` named it


Incoming = Message | Command | Click


@dataclass(frozen=True, slots=True)
class Whisper:
    """Plain text, at most 200 characters, for the one who clicked or gave the command."""

    text: str


@dataclass(frozen=True, slots=True)
class Form:
    """Asks the one who clicked for text. A channel without forms whispers `otherwise`."""

    title: str  # at most 24 characters
    label: str  # at most 45
    data: str
    otherwise: str


Response = Whisper | Form | None


@dataclass(frozen=True, slots=True)
class Button:
    """A choice under a post. Pressing it gives a `Click` with its `data`."""

    label: str  # plain text, at most 75 UTF-16 units
    data: str  # opaque ASCII, at most 64 bytes, unique in its post
    style: str = ""  # "primary", "danger" or neither


@dataclass(frozen=True, slots=True)
class Post:
    """One message of ours. Nothing in `text` may notify anybody, whatever it looks like."""

    text: str  # Markdown, never blank
    buttons: tuple[Button, ...] = ()  # at most 25
    notify: Person | None = None  # the one person to mention for real, ahead of the text
    plain: bool = False  # the formatted post was refused: show `text` letter for letter


@dataclass(frozen=True, slots=True)
class Upload:
    """A file to post."""

    name: str
    data: bytes
    media_type: str


@dataclass(frozen=True, slots=True)
class Limits:
    """What the platform can show. The gateway fits its posts to these."""

    text: int  # the most that `measure` may give for a post, leaving room for `Post.notify`
    upload: int = 0  # the largest file, in bytes
    buttons: bool = True  # without them, a card says which command to type
    long: int = 12_000  # characters; a longer text goes in a file, and the chat gets its start


class ChannelError(Exception):
    """Its text may be shown in a chat or a log, so it holds no token and no message text."""


class RateLimited(ChannelError):
    """Nothing happened. Leave the room alone for `retry_after` seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"rate limited for {retry_after:g} s")
        self.retry_after = retry_after


class Unavailable(ChannelError):
    """Nothing happened, for certain. It may work later."""


class OutcomeUnknown(ChannelError):
    """It may have happened: a timeout, a broken connection or a server error."""


class Rejected(ChannelError):
    """Nothing happened, and repeating will not help. A plainer post might."""


class MessageGone(Rejected):
    """The message to edit or delete is no longer there, or can no longer be changed."""


class Unreachable(Rejected):
    """Nothing can be posted in this conversation: it is deleted, locked or closed to the bot."""


class TooLarge(Rejected):
    """The file to download has more than `most` bytes."""

    def __init__(self, most: int) -> None:
        super().__init__(f"the file is larger than {most:,} bytes")


class Misconfigured(ChannelError):
    """The channel cannot work until an operator acts. One line: the setting and the remedy."""


class Host(Protocol):
    """The gateway, as a channel sees it."""

    async def receive(self, incoming: Incoming) -> Response:
        """Store `incoming` together with its effect. Acknowledge it only once this returns.

        Call it in the order of arrival, with no I/O first; calls may overlap, and repeats are
        harmless. If it raises, nothing was stored: have the platform deliver it again.
        A `Message` never gets a response.
        """

    async def connected(self) -> None:
        """Events flow. Await it before the first `receive` of each new connection.

        What a channel with `History` missed in between is then fetched in the background.
        """

    def disconnected(self, reason: str) -> None:
        """Events have stopped and the channel is reconnecting; `/readyz` fails meanwhile."""

    async def moved(self, room: str, to: str) -> None:
        """A room got a new id. Its conversations carry on there."""


class Channel(Protocol):
    """One platform's connection: events in, posts out."""

    name: str
    limits: Limits
    exclusive: bool  # only one process at a time may `listen`

    async def open(self) -> None:
        """Log in. Comes before every other call that does I/O, and again after a failure.

        Raises:
            Misconfigured: the channel stays off.
            ChannelError: any other kind is tried again later.
        """

    async def close(self) -> None:
        """Free what `open` took, also if it failed."""

    async def listen(self, host: Host) -> None:
        """Pass events to `host` until cancelled. Raises as `open` does, and is then run again."""

    def measure(self, text: str) -> int:
        """The size of this Markdown once rendered, in the unit of `limits.text`. No I/O."""

    async def send(self, to: Conversation, post: Post, key: str) -> MessageId:
        """Show one post that already fits `limits`. One attempt: the caller retries.

        `key` is at most 25 letters and digits, and is the same on every attempt at this post.

        Raises:
            RateLimited, Unavailable, OutcomeUnknown, Rejected: as each says.
        """


@runtime_checkable
class Edits(Protocol):
    """Without it nothing is streamed, and a settled card is followed by a line that says so."""

    async def edit(self, to: Conversation, message: MessageId, post: Post) -> None:
        """Make the message look like `post`, buttons included. No change is a success."""

    async def delete(self, to: Conversation, message: MessageId) -> None:
        """Remove the message. Raises `MessageGone` if it is not there."""


@runtime_checkable
class Finds(Protocol):
    """Without it, a post repeated after an unknown outcome is marked as a possible repeat."""

    async def find(self, to: Conversation, post: Post, key: str, since: float) -> MessageId | None:
        """The message that `send` made for `key` after the Unix time `since`, if it made one.

        None means that sending with the same key is safe.
        """


@runtime_checkable
class Paced(Protocol):
    """For a platform that rations edits."""

    def pace(self, to: Conversation) -> dict[str, float]:
        """The allowances that a progress edit draws on: a name, and seconds between two edits.

        The intervals leave room for cards and answers, which do not wait for them. No I/O.
        """


@runtime_checkable
class Drafts(Protocol):
    """For a platform that previews an answer by itself, in place of progress edits."""

    def has_drafts(self, to: Conversation) -> bool:
        """Whether `draft` works there. No I/O."""

    async def draft(self, to: Conversation, text: str, key: str) -> None:
        """Preview an answer that is being written. It fades by itself; `send` follows."""


@runtime_checkable
class Typing(Protocol):
    """For a platform with a sign that someone is writing."""

    typing_lasts: float  # seconds

    async def typing(self, to: Conversation, on: bool) -> None:
        """Show that the agent is at work, or take the sign down if a post does not."""


@runtime_checkable
class Threads(Protocol):
    """For a platform whose threads have to be created or can be named."""

    async def start_thread(self, to: Conversation, title: str) -> None:
        """Create or name the thread of a conversation that began with `Message.opens_thread`.

        Comes before anything else is sent there, and may be repeated.
        """


@runtime_checkable
class Uploads(Protocol):
    """Without it, the agent cannot post files."""

    async def upload(self, to: Conversation, file: Upload, key: str) -> None:
        """Post a file that fits `limits.upload`; a picture is shown as one."""


@runtime_checkable
class Downloads(Protocol):
    """Without it, the model is told that an attachment could not be read."""

    async def download(self, attachment: Attachment, most: int) -> bytes:
        """Fetch a file, from the platform's own hosts only. `TooLarge` past `most` bytes."""


async def read_at_most(chunks: AsyncIterable[bytes], most: int) -> bytes:
    """Join a download's chunks. Raises `TooLarge` as soon as they pass `most` bytes."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > most:
            raise TooLarge(most)
    return bytes(data)


@runtime_checkable
class History(Protocol):
    """Without it, the gateway itself keeps a thread's latest messages as background."""

    def missed(self, where: Conversation, after: MessageId) -> AsyncIterator[Message]:
        """Every message there after `after`, oldest first, as `listen` would have passed it."""

    async def earlier(self, where: Conversation, before: MessageId, most: int) -> list[Message]:
        """A thread's opening post, then its latest `most` replies in order.

        The opening post has `opens_thread`, and is given even if it is the bot's `own`.
        """


@runtime_checkable
class Backlog(Protocol):
    """Finds messages that would begin a conversation, after a time in which no events flowed.

    Both methods wait out rate limits, and bound their own cost. `since` is a Unix time.
    """

    notices_breaks: bool  # False for a webhook, whose backlog is then searched at intervals

    def rooms(
        self, since: float, known: Sequence[Conversation], people: Sequence[str]
    ) -> AsyncIterator[Conversation]:
        """The rooms, threads and direct chats where something may have been written since then.

        For a platform that cannot list them all, `known` are the rooms that the gateway knows
        and `people` the ids of those who are let in one by one.
        """

    async def written(self, room: Conversation, since: float) -> list[Message]:
        """Its messages since then, oldest first, as `listen` would have passed them.

        A channel that notices breaks may leave out those that are neither direct nor `to_bot`.
        """


@runtime_checkable
class Links(Protocol):
    """Without it, a link to a message is only text."""

    async def open_link(self, where: Conversation, link: str) -> Message | None:
        """The message behind one of `Message.links`, which was posted in `where`.

        None unless it is in the same room, or the platform's own preview shows it there.
        """


@runtime_checkable
class Names(Protocol):
    """For a platform whose mentions hold only an id."""

    async def name_of(self, mention: str) -> str:
        """One of `Message.unnamed` as people see it, such as `@ana` or `#ops`."""


@runtime_checkable
class Directory(Protocol):
    """For a platform whose events give neither a person's name nor their groups."""

    async def identify(self, person: Person, groups: Sequence[str]) -> Person:
        """`person` with a name, `outsider`, and those of `groups` that they belong to.

        It may be cached, and must be quick: if the platform is slow or fails, say `unverified`.
        """


@dataclass(frozen=True, slots=True)
class Description:
    """Where a conversation is, for somebody outside it."""

    name: str  # of its room, as people know it
    url: str | None = None  # opens it in the platform's client


@runtime_checkable
class Describes(Protocol):
    """Without it, the operator is shown a conversation's ids."""

    async def describe(self, where: Conversation) -> Description:
        """Never cached. Raises `ChannelError` if the platform cannot say."""


@runtime_checkable
class Members(Protocol):
    """Without it, groups that came with a message count for nothing once that is handled."""

    async def look_up(self, person: Person, where: Conversation, groups: Sequence[str]) -> Person:
        """`person` as a message of theirs in `where` would show them now. Never cached.

        It serves rights that are used later, as by a vote or a schedule. `groups` are those that
        matter. Someone who has left is an `outsider` with no groups.

        Raises:
            ChannelError: the platform cannot say at present.
        """


@runtime_checkable
class Whispers(Protocol):
    """Without it, a refusal of a typed message is posted for all to see."""

    async def whisper(self, where: Conversation, person: Person, text: str) -> None:
        """Show plain text to one person in a group, in answer to a typed message."""


@runtime_checkable
class Routes(Protocol):
    """For a platform that delivers its events by HTTP."""

    def routes(self) -> "list[web.RouteDef]":
        """HTTP routes for the gateway's server. Until `listen` runs they answer 503. No I/O."""
