"""How a program puts its controller into chats."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.chat.settings import ChatSettings
from gateway.controller.controller import AgentController
from gateway.controller.engine import Engine

if TYPE_CHECKING:
    from gateway.chat.service import ChatService


@dataclass(frozen=True)
class ChannelsConfig(ChatSettings):
    """Pass it to `AgentController` as `channels`."""

    def attach(self, controller: AgentController, engine: Engine) -> "ChatService":
        """Called by the controller. A program with no channels never imports the chat layer."""
        from gateway.chat.service import ChatService

        return ChatService(self, controller, engine)
