"""What is stored with an input from chat: where to answer, who asked, what is left to fetch."""

from gateway.chat.port import Attachment, Conversation, MessageId, Person
from gateway.controller.records import Record, ThreadRecord


class Quote(Record):
    name: str
    text: str


class Origin(Record):
    conversation: Conversation
    asker: Person | None = None  # None when a program sent the message
    message_id: MessageId | None = None
    attachments: tuple[Attachment, ...] = ()
    background: tuple[Quote, ...] = ()
    read_earlier: bool = False  # the bot has just been called into a thread that it has not read
    opens_thread: bool = False
    album: str = ""
    may_continue: bool = False

    @property
    def asker_id(self) -> str:
        return f"{self.conversation.channel}:{self.asker.id}" if self.asker else ""

    def stored(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)


def origin_of(thread: ThreadRecord | None) -> Origin | None:
    """The current run's; failing that, just the conversation that the thread is bound to."""
    if not thread:
        return None
    stored = (thread.run and thread.run.input.origin) or thread.notes.get("origin")
    return Origin.model_validate(stored) if stored else None
