"""The `send_file` tool."""

import mimetypes
from pathlib import PurePath
from typing import TYPE_CHECKING

from gateway.chat.conversations.origin import origin_of
from gateway.chat.outbox.store import Notice
from gateway.controller.core.extension import Extension
from gateway.controller.tool_context import ToolContext
from gateway.masking import mask
from gateway.tools.tool import ToolError, as_tool

if TYPE_CHECKING:
    from gateway.chat.service import ChatService


class SendFile(Extension):
    def __init__(self, hub: "ChatService") -> None:
        self._hub = hub
        self.tools = [as_tool(self.send_file, category="read")]

    async def send_file(self, path: str, context: ToolContext) -> str:
        """Post a workspace file or picture in the chat."""
        hub, live = self._hub, context.lease.core
        origin = origin_of(live.thread)
        link = origin and hub.links.get(origin.conversation.channel)
        if not (origin and link and link.uploads):
            raise ToolError("This conversation cannot take files.")
        if not (data := await context.workspace.read_bytes(path, link.channel.limits.upload)):
            raise ToolError("The file is empty.")
        data = mask(data.decode("latin-1")).encode("latin-1")  # every byte maps to itself
        name = PurePath(path).name
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        notice = Notice(to=hub.places.current(origin.conversation), file=(name, media_type))
        async with live.change() as change:
            hub.outbox.put(change.tx, f"file:{context.tool_call_id}", notice, data)
        return f"{name} is on its way to the chat."
