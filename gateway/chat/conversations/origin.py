"""What is stored with an input from chat: where to answer, who asked, what is left to fetch."""

from dataclasses import dataclass

from gateway.chat import address
from gateway.chat.port import Attachment, Conversation, MessageId, Person
from gateway.controller.records import Input, Note, Record, ThreadRecord


@dataclass(frozen=True)
class QuotedFile:
    """A file of a message that is quoted as background."""

    name: str  # of that message's author
    author_id: str | None
    attachment: Attachment


class Origin(Record):
    """Where an input came from. It is stored as `Input.origin`."""

    conversation: Conversation
    asker: Person | None = None  # None when a program or the gateway itself sent the input
    source: str = ""  # what started the turn, if no message did: a schedule or a pull request
    title: str = ""  # what such a turn is called in the report
    message_id: MessageId | None = None
    attachments: tuple[Attachment, ...] = ()
    quoted_files: tuple[QuotedFile, ...] = ()
    links: tuple[str, ...] = ()  # to messages that have yet to be opened
    unnamed: tuple[str, ...] = ()  # mentions that still show an id
    read_earlier: bool = False  # the bot has just been called into a thread that it has not read
    overheard: bool = False  # said in a thread that the bot follows, without calling it
    opens_thread: bool = False
    album: str = ""
    may_continue: bool = False
    forwarded: bool = False  # its last part is a forward, whose comment may follow
    revises: str | None = None  # the text of the plan that this message asks to change
    shaped_by: tuple[str, ...] = ()  # who asked for or redirected the work that this carries on

    @classmethod
    def of(cls, input: Input) -> "Origin | None":
        """None for an input that a program has sent."""
        return cls.model_validate(input.origin) if input.origin else None

    @property
    def asker_id(self) -> str:
        """The asker as settings name them, or nothing."""
        return address.on_channel(self.conversation.channel, self.asker.id) if self.asker else ""

    @property
    def has_more_to_fetch(self) -> bool:
        """Whether the platform has to be asked for something before the run can begin."""
        files = self.attachments or self.quoted_files
        return bool(files or self.links or self.unnamed or self.read_earlier)

    def stored(self) -> dict[str, object]:
        """The value for `Input.origin`."""
        return self.model_dump(mode="json", exclude_defaults=True)


HOME = Note("origin", Origin)  # on a thread: the conversation that it began in


def origin_of(thread: ThreadRecord | None) -> Origin | None:
    """The origin of the thread's run, or else the conversation that the thread began in."""
    if not thread:
        return None
    return (thread.run and Origin.of(thread.run.input)) or HOME.get(thread)
