"""How a call ends, and how the results of a step join the transcript."""

from gateway.controller import permissions
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import SubagentEnd, ToolEnd
from gateway.controller.records import AgentCursor, Call
from gateway.models.messages import Message, ToolResult
from gateway.tools.tool import Output

_UNKNOWN = (
    "Outcome unknown: the process stopped while this call was running. It may have done all, "
    "some or none of its work. Check before you repeat it, and tell the user."
)


def finish(
    change: UnitOfWork, call: Call, output: Output, *, denied: bool = False, by: str | None = None
) -> None:
    """Give a call its result. `by` is the person whose words that quotes."""
    request, thread_id = call.request, change.thread.id
    if unknown := output.in_doubt:
        change.thread.doubts.append(permissions.digest(request))
    if call.status == "delegated":
        who = (request.args["agent_type"], request.args["task"])
        change.emit(SubagentEnd(thread_id, request.id, *who, output.text, output.is_error))
    call.status = "done"
    call.result = ToolResult(
        request.id, request.name, output.text, output.is_error, denied, output.files, by
    )
    change.emit(ToolEnd(thread_id, request.id, output.text, output.is_error, denied, unknown))


def fail(change: UnitOfWork, call: Call, text: str) -> None:
    """End a call with an error."""
    finish(change, call, Output(text, is_error=True))


def deny(change: UnitOfWork, call: Call, text: str, by: str | None = None) -> None:
    """End a call that was not allowed to run."""
    finish(change, call, Output(text, is_error=True), denied=True, by=by)


def doubt(change: UnitOfWork, call: Call) -> None:
    """For a call that a dead process left running."""
    finish(change, call, Output(_UNKNOWN, is_error=True, in_doubt=True))


def close_step(change: UnitOfWork, cursor: AgentCursor) -> None:
    """Every call has its result, so the model can be told them all."""
    results = tuple(call.result for call in cursor.calls if call.result)
    assert len(results) == len(cursor.calls)
    change.append(cursor, Message(change.definition.new_id(), "tool", tool_results=results))
    cursor.calls = []


def close_step_if_over(change: UnitOfWork, cursor: AgentCursor) -> None:
    """`close_step`, unless a call has yet to get its result."""
    if cursor.calls and all(call.status == "done" for call in cursor.calls):
        close_step(change, cursor)
