"""How a call ends, and how the results of a step join the transcript."""

from dataclasses import replace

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
WARN_AT_FAILURES, STOP_AT_FAILURES = 3, 6
_REPEATING = (
    "\n\nThis same call has now failed {} times, and nothing has changed in between. Do not repeat "
    "it: do something else, or tell the user what is in the way."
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
    pinned = by is not None or call.waits_for != "approval"
    call.status = "done"
    call.result = ToolResult(
        request.id, request.name, output.text, output.is_error, denied, output.files, by, pinned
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
    _count_failures(cursor)
    results = tuple(call.result for call in cursor.calls if call.result)
    assert len(results) == len(cursor.calls)
    change.append(cursor, Message(change.definition.new_id(), "tool", tool_results=results))
    cursor.calls = []


def close_step_if_over(change: UnitOfWork, cursor: AgentCursor) -> None:
    """`close_step`, unless a call has yet to get its result."""
    if cursor.calls and all(call.status == "done" for call in cursor.calls):
        close_step(change, cursor)


def _count_failures(cursor: AgentCursor) -> None:
    """A call may fail again and again for good reason, but only if something changes between."""
    failed = set()
    for call in cursor.calls:
        assert call.result
        if not call.result.is_error:
            if call.category != "read" and not (call.terms and call.terms.unasked):
                cursor.failures = {}
        elif (digest := permissions.digest(call.request)) not in failed:
            failed.add(digest)
            count = cursor.failures.pop(digest, 0) + 1
            cursor.failures = dict([*cursor.failures.items(), (digest, count)][-10:])
            if count >= WARN_AT_FAILURES:
                warned = call.result.result + _REPEATING.format(count)
                call.result = replace(call.result, result=warned)
