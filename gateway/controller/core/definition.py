"""What a program said when it made its controller."""

from collections.abc import Callable
from dataclasses import dataclass

from gateway.context import Dynamic, maybe_await
from gateway.controller.core.state import States
from gateway.controller.modes import Modes, Subagent, Tools
from gateway.controller.records import Rules
from gateway.controller.runtime import ThreadLock
from gateway.memory.settings import Memory, OMConfig
from gateway.tools.browser.browser import Browser
from gateway.tools.workspace.workspace import Workspace


@dataclass(frozen=True)
class Defaults:
    """A scope's own starting mode and model, where it has them."""

    mode_id: str | None = None
    model_id: str | None = None


@dataclass(eq=False, kw_only=True)
class Definition:
    """The controller's settings, checked. docs/library.md describes each."""

    id: str
    modes: Modes
    states: States
    rules: Rules
    subagents: dict[str, Subagent]
    instructions: Dynamic[str]
    tools: Dynamic[Tools]
    memory: Dynamic[Memory | None]
    om_config: OMConfig
    workspace: Dynamic[Workspace | None]
    browser: Dynamic[Browser | None]
    thread_lock: ThreadLock | None
    new_id: Callable[[], str]
    track_model_use: Callable[[str], object]
    max_steps: int
    plans_cover_contained: bool
    wait_for_model: float  # seconds
    shutdown_grace: float  # seconds
    defaults: Callable[[str | None], Defaults] = lambda scope: Defaults()  # set by channels

    async def count_model_use(self, model_id: str) -> None:
        """Tell the program that somebody chose this model."""
        await maybe_await(self.track_model_use(model_id))

    def tool_settings(self) -> list[Dynamic[Tools]]:
        """Every setting that brings tools."""
        modes = self.modes.all
        settings = [
            *(subagent.tools for subagent in self.subagents.values()),
            *(setting for mode in modes for setting in (mode.tools, mode.additional_tools)),
            self.tools,
            *(self.modes.agent_of(mode).tools for mode in modes),
        ]
        return [setting for setting in settings if setting]
