"""A tool: what the model is shown, how its arguments are checked and what it gets back."""

import asyncio
import inspect
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError
from pydantic_core import to_json

from gateway.context import Context, settled
from gateway.masking import mask
from gateway.models.messages import File, ToolSpec
from gateway.tools.schema import Signature, signature_of

if TYPE_CHECKING:
    from gateway.tools.workspace.workspace import Workspace

log = logging.getLogger(__name__)

Category = Literal["read", "edit", "execute", "mcp", "other"]

MAX_OUTPUT = 30_000
_CUT = "\n[... output cut here: it is too long to show whole ...]\n"
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
# asyncio's own pool is small, and slow tools in it would hold up every look-up of a host's name.
_THREADS = ThreadPoolExecutor(max_workers=512, thread_name_prefix="tool")


class ToolError(Exception):
    """Its text is the error result that the model gets."""


@dataclass(frozen=True)
class ToolContext(Context):
    thread_id: str
    tool_call_id: str
    author: str | None
    workspace: "Workspace"
    session: Any


@dataclass(frozen=True, slots=True)
class Output:
    text: str
    is_error: bool = False
    files: tuple[File, ...] = ()
    in_doubt: bool = False  # the call may or may not have taken effect


class Tool(ABC):
    def __init__(self, spec: ToolSpec, category: Category | None) -> None:
        self.name = spec.name
        self.spec = spec
        self.category = category

    @abstractmethod
    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """The validated keyword arguments, or a `ToolError` that says what is wrong."""

    @abstractmethod
    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> object: ...

    async def run(self, args: dict[str, Any], context: ToolContext) -> Output:
        """Check and call. Any failure is an error result; only cancellation is raised."""
        try:
            output = _as_output(await self._call(self.check(args), context))
        except ToolError as error:
            output = Output(str(error), is_error=True)
        except (Exception, SystemExit) as error:
            log.warning("Tool %s raised %s", self.name, type(error).__name__)
            output = Output(f"{type(error).__name__}: {error}", is_error=True)
        return replace(output, text=presentable(output.text))


class _FunctionTool(Tool):
    def __init__(
        self,
        function: Callable[..., Any],
        signature: Signature,
        name: str,
        category: Category | None,
    ) -> None:
        super().__init__(ToolSpec(name, signature.description, signature.schema), category)
        self._function = function
        self._signature = signature

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._signature.validate(args)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
            )
        except Exception as error:  # from one of the tool's own validators
            faults = f"{type(error).__name__}: {error}"
        takes = ", ".join(self.spec.parameters["properties"]) or "no arguments"
        text = f"Wrong arguments for {self.name}. {faults}. It takes {takes}."
        raise ToolError(presentable(text))

    async def _call(self, arguments: dict[str, Any], context: ToolContext) -> object:
        arguments |= dict.fromkeys(self._signature.context_names, context)
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**arguments)
        running = _THREADS.submit(copy_context().run, self._call_blocking, arguments)
        return await settled(await asyncio.wrap_future(running))

    def _call_blocking(self, arguments: dict[str, Any]) -> object:
        try:
            return self._function(**arguments)
        except StopIteration as error:  # a future cannot carry it, so the call would never end
            raise RuntimeError("the tool raised StopIteration") from error


def as_tool(
    function_or_tool: Callable[..., Any] | Tool,
    *,
    name: str | None = None,
    category: Category | None = None,
) -> Tool:
    """A tool from a typed function, or a copy of a tool under another name or category."""
    if name is not None and not _NAME.fullmatch(name):
        raise ValueError(f"Tool name {name!r} must be 1 to 64 ASCII letters, digits, _ or -")
    if isinstance(function_or_tool, Tool):
        if name is None and category is None:
            return function_or_tool
        tool = copy(function_or_tool)
        tool.name, tool.category = name or tool.name, category or tool.category
        tool.spec = replace(tool.spec, name=tool.name)
        return tool
    own_name, signature = signature_of(function_or_tool)
    if name is None and not _NAME.fullmatch(own_name):
        raise ValueError(f"{own_name!r} cannot name a tool: use as_tool(function, name=...)")
    return _FunctionTool(function_or_tool, signature, name or own_name, category)


def presentable(text: str) -> str:
    """Text fit to store and to show to a model. Masked first, so that no cut splits a secret."""
    text = mask(text)
    if len(text) > MAX_OUTPUT:
        kept = (MAX_OUTPUT - len(_CUT)) // 2
        text = text[:kept] + _CUT + text[-kept:]
    return _UNSTORABLE.sub("\ufffd", text)


def _as_output(result: object) -> Output:
    match result:
        case Output():
            return result
        case str():
            return Output(result)
        case File():
            return Output(f"{result.name} ({result.media_type}) is attached.", files=(result,))
        case _:
            try:
                return Output(to_json(result, fallback=str).decode())
            except ValueError:  # the tool has done its work, so this must not read as a failure
                return Output(repr(result))
