"""`/undo`. It is a run that makes one call, so its card obeys the place's approval policy."""

from gateway.chat.conversations.origin import origin_of
from gateway.chat.markdown import escape
from gateway.chat.request import Request
from gateway.chat.service import ChatService
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, ToolEnd
from gateway.controller.records import Input
from gateway.controller.tool_context import ToolContext
from gateway.controller.transitions import inputs
from gateway.models.messages import ToolCall
from gateway.team.repository import diff
from gateway.team.repository.attribution import Attribution
from gateway.team.repository.checkout import Checkout
from gateway.team.repository.git import GitError
from gateway.tools.tool import ToolError, as_tool

_NAME = "undo"


async def command(request: Request) -> None:
    diff.require_checkout(request)
    call = {"call": ToolCall("", _NAME, {}), "incomplete": True}
    async with request.change() as change:
        if not inputs.enqueue(change, request.input(change, "/undo").model_copy(update=call)):
            request.say(change, "The undo is queued behind the current work, which `/stop` ends.")


async def undo(back_to: str, changes: str, checkpoint: str, context: ToolContext) -> str:
    """Put the files back. `back_to` and `changes` are there for the card."""
    assert isinstance(context.workspace, Checkout)
    try:
        async with context.workspace.paths.branch() as branch:
            for one in await branch.checkpoints.newest_first():
                if one.commit.startswith(checkpoint):
                    await branch.go_back(one, Attribution.of(context.lease.thread))
                    return f"The files are back to {back_to}. The undone work stays in the history."
    except GitError as error:
        raise ToolError(f"The undo failed: {error}") from None
    raise ToolError("That plan has been undone already.")


class Undo(Extension):
    private_tools = (as_tool(undo, always_asks=True),)

    def __init__(self, hub: ChatService) -> None:
        self._hub = hub

    async def prepare(self, turn: RunLease, input: Input) -> Input:
        """The target is chosen only now, when all that was queued before has run."""
        workspace = turn.core.workspace
        if not _is_undo(input):
            return input
        if not isinstance(workspace, Checkout):
            raise Halt("This place no longer has a repository.")
        try:
            async with workspace.paths.branch() as branch:
                tree, checkpoints = await branch.tree(), await branch.checkpoints.newest_first()
                target = next((one for one in checkpoints if one.tree != tree), None)
                if not target:
                    raise Halt("There is nothing to undo: no approved plan has changes left here.")
                args = {
                    "back_to": f'before the plan "{target.title}"',
                    "changes": await diff.summary(branch, tree, target.tree),
                    "checkpoint": target.commit[:12],
                }
        except GitError as error:
            raise Halt(f"I cannot undo: {error}") from None
        return input.model_copy(update={"call": ToolCall("", _NAME, args)})

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """No model speaks in this run. A denial shows on the card, and a doubt is posted anyway."""
        if not isinstance(event, ToolEnd) or event.denied or event.outcome_unknown:
            return
        if _is_undo(change.run.input) and (origin := origin_of(change.bound)):
            text = f"{'⚠️' if event.is_error else '↩️'} {escape(event.result)}"
            self._hub.outbox.say(change.tx, self._hub.places.current(origin.conversation), text)


def _is_undo(input: Input) -> bool:
    return input.call is not None and input.call.name == _NAME
