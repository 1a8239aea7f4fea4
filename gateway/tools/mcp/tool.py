"""One tool of an MCP server."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from gateway.models.files import media_type as shown_as
from gateway.models.messages import File, ToolSpec
from gateway.tools.context import WorkspaceContext
from gateway.tools.tool import CallContext, Output, Tool, ToolError, presentable

if TYPE_CHECKING:
    from mcp import types

# Schema keywords that can admit arguments which `properties` does not name.
_ADMIT_MORE = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")


class McpTool(Tool):
    """`call` takes the server's own name for the tool, and the arguments."""

    def __init__(
        self,
        name: str,
        listed: types.Tool,
        call: Callable[[str, dict[str, Any]], Awaitable[Output]],
    ) -> None:
        # Some servers write an empty list or object as null.
        given = {key: value for key, value in listed.input_schema.items() if value is not None}
        schema = {"properties": {}, **given}
        super().__init__(ToolSpec(name, listed.description or "", schema), "mcp")
        self._send = partial(call, listed.name)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """Only the names: the server judges the values, by a schema that is its own."""
        schema = self.spec.parameters
        faults = [f"{name} is missing" for name in schema.get("required", ()) if name not in args]
        if all(schema.get(keyword, False) is False for keyword in _ADMIT_MORE):
            faults += [f"{name} is unknown" for name in args if name not in schema["properties"]]
        if faults:
            raise ToolError(presentable(f"Wrong arguments for {self.name}: {'; '.join(faults)}."))
        return args

    async def _call(self, arguments: dict[str, Any], context: CallContext) -> Output:
        output = await self._send(arguments)
        return replace(output, files=tuple([await _kept(file, context) for file in output.files]))


async def _kept(file: File, context: CallContext) -> File:
    """Save a file that no model can be shown in the workspace, unless that is shared."""
    if isinstance(context, WorkspaceContext) and not (
        shown_as(file) or context.workspace.is_shared
    ):
        with suppress(ToolError, OSError):  # no folder, or no room
            return replace(file, path=await context.workspace.save_upload(file.name, file.data))
    return file
