"""How the layers above take part in a run without the controller knowing them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.controller.events import Event, Reason
from gateway.controller.records import Call, Input
from gateway.controller.resolving import Overrides
from gateway.facts import Fact
from gateway.models.messages import Usage
from gateway.tools.tool import Tool

if TYPE_CHECKING:
    from gateway.controller.core.lease import RunLease
    from gateway.controller.core.session_core import SessionCore
    from gateway.controller.core.unit_of_work import UnitOfWork


@dataclass(frozen=True)
class Briefing:
    """What an extension adds to the agent's prompt in one conversation."""

    instructions: str = ""
    tools: Sequence[Tool] = ()


class Extension:
    """Override what you need. The sync methods run inside a unit of work, and commit with it.

    A `Halt` from `prepare`, `begin` or `before_model` ends the run with its text as the error.
    """

    # Offered to the agent beside its own.
    tools: Sequence[Tool] = ()
    # Tools that no model is offered: only an `Input.call` reaches them.
    private_tools: Sequence[Tool] = ()

    async def waits_for_slot(self, core: "SessionCore") -> None:
        """The session's next run must wait, because as many as are allowed are going."""

    async def restore(self, lease: "RunLease") -> Overrides | None:
        """The run's overrides, given anew because this process does not have them."""
        return None

    async def begin(self, lease: "RunLease") -> None:
        """A run starts or resumes, in this process."""

    async def prepare(self, lease: "RunLease", input: Input) -> Input:
        """Complete an input before it joins the transcript. A crash may repeat this."""
        return input

    async def accompany(self, lease: "RunLease") -> None:
        """Runs beside a lease that does not end at once, and is cancelled when it ends."""

    async def briefing(self, lease: "RunLease") -> Briefing:
        """It is asked for at every step. A change to it ends the provider's cached prefix."""
        return Briefing()

    async def situation(self, lease: "RunLease") -> Sequence[str]:
        """Lines that tell the model where it is working. It comes before every step: do no I/O.

        The lines of all extensions join the transcript whenever they change, so the instructions,
        and with them the provider's cached prefix, stay as they are.
        """
        return ()

    async def before_model(self, lease: "RunLease", model_id: str) -> None:
        """Comes before every model call, a subagent's and the memory's too."""

    async def before_tool(self, lease: "RunLease", tool: Tool) -> None:
        """Comes before a call is previewed or run, except for the controller's own tools."""

    async def finish(self, lease: "RunLease") -> None:
        """The run is about to complete. A crash may repeat this."""

    def on_event(self, change: "UnitOfWork", event: Event) -> None:
        """An event is being committed."""

    def on_preview(self, change: "UnitOfWork", call: Call) -> None:
        """The call's tool is about to work out its card, which may take minutes."""

    def on_usage(self, change: "UnitOfWork", model_id: str, usage: Usage) -> None:
        """A model call's usage is being committed."""

    def on_fact(self, change: "UnitOfWork", fact: Fact) -> None:
        """Somebody did something that is no event: a request, a command, a vote, a grant."""

    def on_run_end(self, change: "UnitOfWork", reason: Reason) -> None:
        """The run is over for good, which `agent_end` alone does not say. It is still readable."""


class Halt(Exception):
    """Ends a run. Its text is shown to people: what happened, and what to do."""
