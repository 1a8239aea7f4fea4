"""The `send_file` tool."""

import mimetypes
from collections.abc import Mapping
from pathlib import PurePath

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import origin_of
from gateway.chat.outbox.store import Notice, Outbox
from gateway.controller.core.extension import Extension
from gateway.controller.tool_context import ToolContext
from gateway.masking import mask
from gateway.tools.tool import ToolError, as_tool


class SendFile(Extension):
    """Lets the agent post a file in its conversation."""

    def __init__(self, channels: Mapping[str, ChannelHandle], outbox: Outbox) -> None:
        self._channels, self._outbox = channels, outbox
        self.tools = [as_tool(self.send_file, category="read", read_only=True, display="path")]

    async def send_file(self, path: str, context: ToolContext) -> str:
        """Post a workspace file or picture in the chat."""
        origin = origin_of(context.lease.thread)
        handle = origin and self._channels.get(origin.conversation.channel)
        if not (origin and handle and handle.uploads):
            raise ToolError("This conversation cannot take files.")
        if not (data := await context.workspace.read_bytes(path, handle.channel.limits.upload)):
            raise ToolError("The file is empty.")
        data = mask(data.decode("latin-1")).encode("latin-1")  # every byte maps to itself
        name = PurePath(path).name
        media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        notice = Notice(to=origin.conversation, file=(name, media_type))
        async with context.lease.change() as change:
            self._outbox.put(change.tx, f"file:{context.tool_call_id}", notice, data)
        return f"{name} is on its way to the chat."
