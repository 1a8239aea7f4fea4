"""What `from gateway import ...` gives. Everything here keeps working in later releases."""

from gateway.chat.config import ChannelsConfig
from gateway.chat.policy import Approvals, ChatLimits, Place
from gateway.chat.settings import ChatThread
from gateway.context import Context
from gateway.controller.controller import AgentController
from gateway.controller.display import DisplayState, OpenCall, QueuedMessage, RunResult, SessionInfo
from gateway.controller.events import AnyEvent as Event
from gateway.controller.intervals import IntervalHandler
from gateway.controller.modes import Agent, Mode, Subagent
from gateway.controller.postgres import PostgresPubSub, PostgresThreadLock
from gateway.controller.records import Task
from gateway.controller.runtime import PubSub, Runtime, ThreadLock
from gateway.controller.session import Session
from gateway.controller.tool_context import ToolContext
from gateway.controller.transitions.threads import Thread, ThreadNotFound
from gateway.masking import keep_secret
from gateway.memory.observations import OMRecord
from gateway.memory.settings import Memory, OMConfig
from gateway.models.catalogue import AvailableModel
from gateway.models.gateways import AuthStatus, ModelGateway
from gateway.models.messages import File, Message, Usage
from gateway.storage import Storage, StorageError
from gateway.tools.browser.browser import Browser
from gateway.tools.browser.playwright import PlaywrightBrowser
from gateway.tools.mcp import McpServer
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import (
    AskAgain,
    Block,
    Display,
    Preview,
    Reach,
    ToolError,
    as_tool,
)
from gateway.tools.workspace.workspace import Workspace

__all__ = [
    "Agent",
    "AgentController",
    "Approvals",
    "AskAgain",
    "AuthStatus",
    "AvailableModel",
    "Block",
    "Browser",
    "ChannelsConfig",
    "ChatLimits",
    "ChatThread",
    "Context",
    "Display",
    "DisplayState",
    "Event",
    "File",
    "IntervalHandler",
    "McpServer",
    "Memory",
    "Message",
    "Mode",
    "ModelGateway",
    "OMConfig",
    "OMRecord",
    "OpenCall",
    "Place",
    "PlaywrightBrowser",
    "PostgresPubSub",
    "PostgresThreadLock",
    "Preview",
    "PubSub",
    "QueuedMessage",
    "Reach",
    "RunResult",
    "Runtime",
    "Sandbox",
    "Session",
    "SessionInfo",
    "Storage",
    "StorageError",
    "Subagent",
    "Task",
    "Thread",
    "ThreadLock",
    "ThreadNotFound",
    "ToolContext",
    "ToolError",
    "Usage",
    "Workspace",
    "as_tool",
    "keep_secret",
]
