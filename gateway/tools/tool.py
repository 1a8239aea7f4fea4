"""A tool: what it declares about itself, how its arguments are checked and what it returns."""

import asyncio
import inspect
import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypedDict, Unpack

from pydantic import ValidationError
from pydantic_core import to_json

from gateway.context import Context, maybe_await
from gateway.facts import Fact
from gateway.masking import storable
from gateway.models.messages import File, ToolSpec
from gateway.tools.grants import Grant
from gateway.tools.schema import Signature, signature_of

log = logging.getLogger(__name__)

Category = Literal["read", "edit", "execute", "mcp", "other"]

MAX_OUTPUT = 30_000
_CUT = "\n[... {:,} characters cut here. To see them, ask the tool for a smaller part ...]\n"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")  # what every provider accepts
# asyncio's own pool is small, and slow tools in it would hold up every look-up of a host's name.
_THREADS = ThreadPoolExecutor(max_workers=512, thread_name_prefix="tool")


class ToolError(Exception):
    """Its text is the error result that the model gets."""


class AskAgain(Exception):
    """Raised by a tool that has done nothing yet, because what its card showed is no longer true.

    The call gets a new preview and a new card, which carries this text as a caution.
    """


class RunHandle(Protocol):
    """What a tool may do with the run that called it, during its call and afterwards."""

    async def record(self, fact: Fact) -> None:
        """Commit a fact. Its call and person default to this call and whoever asked."""

    async def hold(self, cleanup: Callable[[], Awaitable[object]], *, if_lost: str = "") -> None:
        """Keep something in this process until the run ends or the controller closes.

        A run that waits for a card has not ended. If the run goes on in another process, or after
        a restart, the model is told `if_lost`.
        """


@dataclass(frozen=True)
class CallContext(Context):
    """What a tool is told about its call. A parameter of this type is hidden from the model."""

    thread_id: str  # under a subagent, its parent's
    tool_call_id: str
    author: str | None
    run: RunHandle
    pinned: Mapping[str, Any] | None = None  # from the `Preview` that people were shown


@dataclass(frozen=True, slots=True)
class Output:
    """A call's result."""

    text: str
    is_error: bool = False
    files: tuple[File, ...] = ()
    in_doubt: bool = False  # the call may or may not have taken effect


@dataclass(frozen=True, slots=True)
class Block:
    """A part of a card that is shown verbatim, as a code block."""

    text: str
    label: str = ""
    language: str = ""


@dataclass(frozen=True, slots=True)
class Display:
    """How one call is shown to people. All of it is plain text, which the presenter escapes."""

    question: str = ""  # the card's heading; by default it asks whether to allow the tool
    blocks: tuple[Block, ...] | None = None  # the card's body; by default every argument
    cautions: tuple[str, ...] = ()  # lines that stay beside the card's buttons
    summary: str = ""  # one line for lists and notices; by default the tool's name
    label: str = ""  # the start of the status line; by default the tool's name
    detail: str = ""  # the rest of the status line
    quiet: bool = False  # the call has no status line


@dataclass(frozen=True, slots=True)
class Reach:
    """Which approvals, other than its own card, cover one call."""

    contained: bool = False  # an approved plan covers it, if its card named the tool's `covered_as`
    command: str | None = None  # an approved plan covers it by listing this command
    # Any of these covers it, and Always allow gives the first. By default, the whole tool.
    grants: tuple[Grant, ...] | None = None
    asks: bool = False  # nothing covers it, not even a rule that allows the tool


@dataclass(frozen=True, slots=True)
class Preview:
    """What a card shows, and the JSON data that approving it approves."""

    display: Display
    pinned: dict[str, Any] = field(default_factory=dict)


Arguments = dict[str, Any]  # validated, with defaults filled in
# The second parameter is a `CallContext`, or the controller's subclass of that.
Previewer = Callable[[Arguments, Any], Awaitable[Preview]]


class Declarations(TypedDict, total=False):
    """The keywords of `as_tool`. Each sets the attribute of `Tool` that has its name."""

    read_only: bool
    while_planning: bool
    always_asks: bool
    unasked: bool
    needs_files: bool
    ruled_by: str | None
    covered_as: str | None
    display: str | Callable[[Arguments], Display] | None
    reach: Reach | Callable[[Arguments], Reach]
    preview: Previewer | None


class Tool(ABC):
    """Something that the model can call. `as_tool` makes one from a function."""

    # It changes nothing, so read-only modes and subagents are offered it.
    read_only: bool = False
    # Read-only modes are offered it although it is not read-only: it asks before it acts.
    while_planning: bool = False
    # Every call gets a card, whatever the rules allow or people have granted.
    always_asks: bool = False
    # It runs without a card unless a rule says otherwise, as `read` and `edit` tools do.
    unasked: bool = False
    # It may use the workspace's files, so a repository is checked out before it runs.
    needs_files: bool = True
    # Another tool, whose rule applies when this one has none of its own.
    ruled_by: str | None = None
    # What a plan's card calls this tool's contained calls, such as "deletions".
    covered_as: str | None = None
    # How a call is shown, or just the name of the argument that its status line shows.
    display: str | Callable[[Arguments], Display] | None = None
    # What covers a call. Like `display`, it is worked out in a transaction and may do no I/O.
    reach: Reach | Callable[[Arguments], Reach] = Reach()
    # Works out the card of a call that will ask, once the calls before it have finished. A crash
    # may repeat it. A `ToolError` goes back to the model, and no card is raised.
    preview: Previewer | None = None

    def __init__(self, spec: ToolSpec, category: Category | None) -> None:
        self.name = spec.name
        self.spec = spec
        self.category = category

    @abstractmethod
    def check(self, args: dict[str, Any]) -> Arguments:
        """The validated keyword arguments, or a `ToolError` that says what is wrong."""

    @abstractmethod
    async def _call(self, arguments: Arguments, context: CallContext) -> object: ...

    def describe(self, arguments: Arguments) -> tuple[Display, Reach]:
        """How a call is shown and what covers it."""
        reach = self.reach(arguments) if callable(self.reach) else self.reach
        if reach.grants is None:
            reach = replace(reach, grants=(Grant("tool", self.name),))
        if callable(self.display):
            return self.display(arguments), reach
        return Display(detail=str(arguments.get(self.display or "") or "")), reach

    async def prepare(self, args: dict[str, Any], context: CallContext) -> Preview | Output:
        """The call's preview, or the error result that takes the place of its card."""
        assert self.preview
        try:
            preview = await self.preview(self.check(args), context)
            pinned = json.loads(to_json(preview.pinned))
            return Preview(_storable_display(preview.display), pinned)
        except (Exception, SystemExit) as error:
            return self._failure(error)

    async def run(
        self,
        args: dict[str, Any],
        context: CallContext,
        shorten: Callable[[str], Awaitable[str]] | None = None,
    ) -> Output:
        """Check and call. A failure is an error result; cancellation and `AskAgain` are raised.

        `shorten` is given a result that is too long, so that it can keep the whole of it.
        """
        try:
            output = _as_output(await self._call(self.check(args), context))
        except AskAgain:
            raise
        except (Exception, SystemExit) as error:
            return self._failure(error)
        if shorten and len(output.text) > MAX_OUTPUT:
            with suppress(OSError):  # the call has been made, so its result must not be lost
                output = replace(output, text=await shorten(output.text))
        return replace(output, text=presentable(output.text))

    def _failure(self, error: BaseException) -> Output:
        if isinstance(error, ToolError):
            return Output(presentable(str(error)), is_error=True)
        log.warning("Tool %s raised %s", self.name, type(error).__name__)
        return Output(presentable(f"{type(error).__name__}: {error}"), is_error=True)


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

    async def _call(self, arguments: dict[str, Any], context: CallContext) -> object:
        arguments |= dict.fromkeys(self._signature.context_names, context)
        if inspect.iscoroutinefunction(self._function):
            return await self._function(**arguments)
        running = _THREADS.submit(copy_context().run, self._call_blocking, arguments)
        return await maybe_await(await asyncio.wrap_future(running))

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
    **declared: Unpack[Declarations],
) -> Tool:
    """A tool from a typed function, or a copy of a tool with another name or declarations."""
    if name is not None and not _NAME.fullmatch(name):
        raise ValueError(f"Tool name {name!r} must be 1 to 64 ASCII letters, digits, _ or -")
    if unknown := declared.keys() - Declarations.__optional_keys__:
        raise TypeError(f"as_tool() got an unexpected keyword argument {unknown.pop()!r}")
    if isinstance(function_or_tool, Tool):
        if name is None and category is None and not declared:
            return function_or_tool
        tool = copy(function_or_tool)
        tool.name, tool.category = name or tool.name, category or tool.category
        tool.spec = replace(tool.spec, name=tool.name)
    else:
        own_name, signature = signature_of(function_or_tool)
        if name is None and not _NAME.fullmatch(own_name):
            raise ValueError(f"{own_name!r} cannot name a tool: use as_tool(function, name=...)")
        tool = _FunctionTool(function_or_tool, signature, name or own_name, category)
    vars(tool).update(declared)
    return tool


def presentable(text: str) -> str:
    """`storable` text of a length fit for a model. The cut comes last, so it splits no secret."""
    text = storable(text)
    if len(text) <= MAX_OUTPUT:
        return text
    kept = (MAX_OUTPUT - len(_CUT.format(len(text)))) // 2
    return text[:kept] + _CUT.format(len(text) - 2 * kept) + text[-kept:]


def _storable_display(display: Display) -> Display:
    blocks = display.blocks and tuple(
        Block(storable(block.text), storable(block.label), block.language)
        for block in display.blocks
    )
    return Display(
        storable(display.question),
        blocks,
        tuple(map(storable, display.cautions)),
        storable(display.summary),
        storable(display.label),
        storable(display.detail),
        display.quiet,
    )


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
