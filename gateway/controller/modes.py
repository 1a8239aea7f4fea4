"""Who does the work and with what: agents, modes and subagents, as a program describes them."""

import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard, cast

from gateway.context import Dynamic
from gateway.memory.settings import Memory
from gateway.models.messages import Message
from gateway.tools.tool import Tool, as_tool

if TYPE_CHECKING:
    from pydantic_ai.models import Model


class ToolSource(Protocol):
    """Something that brings tools of its own, as an `McpServer` does."""

    async def tools(self) -> Sequence[Tool]:
        """Its tools as they are now. This is asked before every step."""


ToolLike: TypeAlias = Tool | Callable[..., Any]
Tools: TypeAlias = Collection[ToolLike | ToolSource] | Mapping[str, ToolLike]


@dataclass(frozen=True)
class Agent:
    """A model with its instructions, tools and memory."""

    id: str
    _: KW_ONLY
    name: str | None = None
    instructions: Dynamic[str] = ""
    model: "str | Model | None" = None
    tools: Dynamic[Tools] = ()
    memory: Dynamic[Memory | None] = None
    fallback_model: "str | Model | None" = None  # tried when the thread's model keeps failing


@dataclass(frozen=True)
class Mode:
    """A way of working, such as planning: it adds instructions and limits the agent's tools."""

    id: str
    _: KW_ONLY
    name: str | None = None
    description: str | None = None
    default_model_id: str | None = None
    instructions: Dynamic[str] = ""
    transitions_to: str | None = None
    available_tools: Collection[str] | None = None
    # Offers the tools that declare `read_only` or `while_planning`, and any `available_tools`.
    read_only: bool = False
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tools: Dynamic[Tools] | None = None
    additional_tools: Dynamic[Tools] | None = None
    agent: Agent | None = None
    default: bool = False

    def __post_init__(self) -> None:
        if self.tools is not None and self.additional_tools is not None:
            raise ValueError(f"mode {self.id!r} has both tools and additional_tools; give one")
        if isinstance(self.available_tools, str):  # `in` would match any part of it
            raise ValueError(f"available_tools of mode {self.id!r} must be a list of names")
        if self.agent:
            advice = "Mode(agent=...) is deprecated: give the controller one agent"
            warnings.warn(advice, DeprecationWarning, stacklevel=3)
        if self.default:
            advice = "Mode(default=True) is deprecated: give the controller a default_mode_id"
            warnings.warn(advice, DeprecationWarning, stacklevel=3)

    def offers(self, tool: Tool) -> bool:
        """Whether the model may call the tool in this mode."""
        if self.read_only and (tool.read_only or tool.while_planning):
            return True
        return self.lists(tool.name)

    def is_within(self, other: "Mode", known: Mapping[str, Tool]) -> bool:
        """Whether being in this mode gives no tool that `other` withholds."""
        if self is other:
            return True
        if self.tools or self.additional_tools or self.agent:
            return False
        if self.is_unlimited:
            return other.is_unlimited and other.tools is None and not other.agent
        if self.read_only and not (other.read_only or other.is_unlimited):
            return False
        return all(
            other.offers(known[name]) if name in known else other.lists(name)
            for name in self.available_tools or ()
        )

    @property
    def is_unlimited(self) -> bool:
        """Whether the mode withholds none of its agent's tools."""
        return self.available_tools is None and not self.read_only

    def lists(self, name: str) -> bool:
        """Whether the mode offers a tool of this name, whatever that declares."""
        return self.is_unlimited or name in (self.available_tools or ())


@dataclass(frozen=True)
class Subagent:
    """A helper to which the agent can hand a task, with the `subagent` tool."""

    id: str
    _: KW_ONLY
    name: str
    description: str
    instructions: Dynamic[str]
    tools: Dynamic[Tools] = ()
    allowed_controller_tools: Sequence[str] = ()
    allowed_workspace_tools: Sequence[str] | None = None
    default_model_id: str | None = None
    max_steps: int | None = None
    stop_when: Callable[[Sequence[Message]], bool | Awaitable[bool]] | None = None
    forked: bool = False
    read_only: bool = False  # with no `allowed_workspace_tools`, it gets those that only read

    def sees(self, tool: Tool) -> bool:
        """Whether the subagent is given this tool of the workspace."""
        if self.allowed_workspace_tools is None:
            return tool.read_only or not self.read_only
        return tool.name in self.allowed_workspace_tools

    @property
    def step_cap(self) -> int | None:
        """The most model calls that it may make, or None for no limit."""
        return 50 if self.max_steps is None and self.stop_when is None else self.max_steps


class Modes:
    """A controller's modes, checked against each other."""

    def __init__(self, modes: Iterable[Mode], agent: Agent | None, default_id: str | None) -> None:
        self.all = list(modes)
        if not self.all:
            raise ValueError("a controller needs at least one mode")
        refuse_repeats("mode", [mode.id for mode in self.all])
        self._by_id = {mode.id: mode for mode in self.all}
        self._agents: dict[str, Agent] = {}
        for mode in self.all:
            if not (own := mode.agent or agent):
                raise ValueError(f"mode {mode.id!r} has no agent: give the controller one")
            self._agents[mode.id] = own
            if mode.transitions_to is not None and self[mode.transitions_to] is mode:
                raise ValueError(f"mode {mode.id!r} cannot transition to itself")
        marked = (mode for mode in self.all if mode.default or (mode.metadata or {}).get("default"))
        self.default = next(marked, self.all[0]) if default_id is None else self[default_id]

    def __getitem__(self, mode_id: str) -> Mode:
        if mode_id not in self._by_id:
            raise ValueError(f"unknown mode {mode_id!r}; the modes are {', '.join(self._by_id)}")
        return self._by_id[mode_id]

    def get(self, mode_id: str | None) -> Mode | None:
        """The mode with this id, if there still is one."""
        return self._by_id.get(mode_id or "")

    def agent_of(self, mode: Mode) -> Agent:
        """The mode's own agent, or the controller's."""
        return self._agents[mode.id]


def as_tools(tools: Tools) -> list[Tool]:
    """Tools from a list of functions or tools, or a mapping of them. Sources are left out."""
    if isinstance(tools, Mapping):
        return [as_tool(tool, name=name) for name, tool in tools.items()]
    return [as_tool(cast(ToolLike, tool)) for tool in tools if not _is_source(tool)]


def sources_in(tools: Tools) -> list[ToolSource]:
    """The items that `as_tools` leaves out."""
    return [tool for tool in tools if _is_source(tool)]


def _is_source(item: object) -> TypeGuard[ToolSource]:
    return not callable(item) and hasattr(item, "tools")


def refuse_repeats(kind: str, ids: Iterable[str]) -> None:
    """Raise `ValueError` if an id occurs twice."""
    if repeated := [id for id, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"duplicate {kind} id {repeated[0]!r}")
