"""`/undo`. It is a run that makes one call, so its card obeys the place's approval policy."""

from gateway.chat.markdown import escape
from gateway.chat.outbox.store import Outbox
from gateway.chat.request import Request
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
from gateway.team.repository.checkout import Checkout, checkout_of
from gateway.team.repository.git import GitError
from gateway.tools.tool import Arguments, Block, Display, ToolError, as_tool

_NAME = "undo"


async def command(request: Request) -> None:
    """Queue the run."""
    diff.require_checkout(request)
    call = {"call": ToolCall("", _NAME, {}), "incomplete": True}
    async with request.change() as change:
        if not inputs.enqueue(change, request.input(change, "/undo").model_copy(update=call)):
            request.say(change, "The undo is queued behind the current work, which `/stop` ends.")


async def undo(back_to: str, changes: str, checkpoint: str, context: ToolContext) -> str:
    """Put the files back. `back_to` and `changes` are there for the card."""
    try:
        async with checkout_of(context).paths.branch() as branch:
            for one in await branch.checkpoints.newest_first():
                if one.commit.startswith(checkpoint):
                    await branch.go_back(one, Attribution.of(context.lease.thread))
                    return f"The files are back to {back_to}. The undone work stays in the history."
    except GitError as error:
        raise ToolError(f"The undo failed: {error}") from None
    raise ToolError("That plan has been undone already.")


def _display(arguments: Arguments) -> Display:
    return Display(f"Put the files back to {arguments['back_to']}?", (Block(arguments["changes"]),))


class Undo(Extension):
    """Chooses the checkpoint for an undo, and reports how the undo went."""

    private_tools = (as_tool(undo, always_asks=True, display=_display),)

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    async def prepare(self, lease: RunLease, input: Input) -> Input:
        """Choose the checkpoint only now, when all that was queued before has run."""
        workspace = lease.core.workspace
        if not _is_undo(input):
            return input
        if not isinstance(workspace, Checkout):
            raise Halt("This place no longer has a repository.")
        try:
            async with workspace.paths.branch() as branch:
                tree = await branch.tree(build_output=False)  # which an undo leaves where it is
                checkpoints = await branch.checkpoints.newest_first()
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
        """Post the result, as no model speaks in this run. Chat reports a denial or a doubt."""
        if not isinstance(event, ToolEnd) or event.denied or event.outcome_unknown:
            return
        if _is_undo(change.run.input):
            self._outbox.reply(change, f"{'⚠️' if event.is_error else '↩️'} {escape(event.result)}")


def _is_undo(input: Input) -> bool:
    return input.call is not None and input.call.name == _NAME
