"""What a program tells the chat layer, and what its hooks are told."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gateway.chat.policy import Approvals, ChatLimits, Place
from gateway.chat.port import Channel, Command, Conversation, Message
from gateway.controller.controller import AgentController
from gateway.controller.session import Session
from gateway.models.messages import File


@dataclass(frozen=True)
class ChatThread:
    """A conversation in chat, and the session and thread that it is bound to."""

    conversation: Conversation
    resource_id: str
    scope: str | None
    thread_id: str | None = None

    @property
    def id(self) -> str:
        """The conversation's key."""
        return self.conversation.key


ResolveResourceId = Callable[[ChatThread, Message | Command, str], str | Awaitable[str]]
ResolveSession = Callable[
    [AgentController, ChatThread, dict[str, Any]], Session | Awaitable[Session]
]
Transcribe = Callable[[File], Awaitable[str]]


@dataclass(frozen=True)
class ChatSettings:
    """The fields of `ChannelsConfig`. docs/library.md describes each."""

    adapters: Sequence[Channel] | Mapping[str, Channel]
    _: KW_ONLY
    allowed_users: Sequence[str] = ()  # `slack:U1`, `discord:*`; nobody by default
    approvers: Sequence[str] | None = None  # by default the allowed users that are named one by one
    approvals: Approvals = field(default_factory=Approvals)
    places: Mapping[str, Place] = field(default_factory=dict)
    people: Mapping[str, Sequence[str]] = field(default_factory=dict)
    limits: ChatLimits = field(default_factory=ChatLimits)
    pairing: bool = False  # a stranger's direct message gets a code for `gateway pair`
    transcribe: Transcribe | None = None
    resolve_resource_id: ResolveResourceId | None = None
    resolve_session: ResolveSession | None = None
    on_session_start: Callable[[Session, ChatThread], object] | None = None
