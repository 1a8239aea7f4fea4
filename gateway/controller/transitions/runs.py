"""The life of a run: claimed by a worker, parked or released, and ended."""

import logging
import secrets
import time

from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import (
    AgentEnd,
    AgentStart,
    Error,
    MessageEnd,
    ModeChanged,
    ModelChanged,
    ModelOutage,
    Reason,
    ToolSettled,
)
from gateway.controller.modes import Mode
from gateway.controller.records import Call, Input, Outage, Run
from gateway.controller.transitions import results
from gateway.masking import mask, mask_unfinished
from gateway.models.catalogue import model_id_of
from gateway.models.errors import ModelError
from gateway.models.messages import Message

MOST_CRASHES = 5
_LONGEST_BACKOFF = 60  # seconds

log = logging.getLogger(__name__)


def claim(change: UnitOfWork) -> str | None:
    """Take the thread's run, and with it the sole right to commit for that run."""
    run = change.run
    run.crashes = run.crashes_so_far
    run.status, run.claim = "running", secrets.token_hex(8)
    change.emit(AgentStart(change.thread.id, run.id))
    for call, _ in list(run.calls()):
        if call.status == "running":
            results.doubt(change, call)
    if run.crashes >= MOST_CRASHES:
        why = f"I gave up on this message: the gateway stopped {run.crashes} times while on it."
        fail(change, why)
        return None
    if not run.told and not run.input.incomplete:
        tell(change, run.input)
    return run.claim


def is_last_attempt(run: Run) -> bool:
    """Whether a crash has cut the run off, and one more after its next `claim` would end it."""
    return run.status == "running" and run.crashes_so_far + 1 == MOST_CRASHES


def tell(change: UnitOfWork, input: Input) -> None:
    """The input that began the run joins the transcript."""
    run = change.run
    change.append(run.cursor, input.as_message())
    run.input = input.model_copy(update={"content": "", "files": (), "background": ()})
    run.told = True


def pause(change: UnitOfWork) -> None:
    """Give the run up: until people have answered, or else for the next worker to take."""
    run = change.run
    waiting = run.pending and all(call.status != "running" for call, _ in run.calls())
    run.status, run.claim = "parked" if waiting else "due", ""
    change.emit(AgentEnd(change.thread.id, run.id, "suspended"))


def wait_out(change: UnitOfWork, error: ModelError) -> None:
    """Give the run up until it is time to ask its model again, or for good if time is up."""
    run, now = change.run, time.time()
    outage = run.outage = run.outage or Outage(since=now)
    left = outage.since + change.definition.wait_for_model - now
    if left <= 0 and not (run.input.offers_retry and change.definition.wait_for_model):
        fail(change, str(error), retryable=True)
        return
    outage.attempts += 1
    backoff = max(min(2.0**outage.attempts, _LONGEST_BACKOFF), error.retry_after or 0)
    outage.retry_at = now + min(backoff, left) if left > 0 else None
    log.warning("run %s waits for its model: %s", run.id, error)
    change.emit(ModelOutage(change.thread.id, str(error), outage.attempts, outage.retry_at))
    pause(change)
    if outage.retry_at is None:
        run.status = "parked"


def retry(change: UnitOfWork) -> bool:
    """Let a stalled run ask its model again. False if there is none."""
    run = change.bound and change.bound.run
    if not (run and run.is_stalled):
        return False
    run.status, run.outage = "due", None
    change.wake()
    return True


def resume_if_free(change: UnitOfWork) -> None:
    """Have a run that was parked go on, if none of its calls waits any longer."""
    run = change.run
    if run.status == "parked" and not run.pending:
        run.status = "due"
        change.wake()


def cancel_unstarted(change: UnitOfWork, why: str, *, sparing_questions: bool = False) -> None:
    """Deny every call that is ready or waits, those of subagents included."""
    for call, _ in list(change.run.calls()):
        is_spared = sparing_questions and (call.status, call.waits_for) == ("pending", "question")
        if call.status in ("pending", "ready") and not is_spared:
            cancel(change, call, why, None)


def end(change: UnitOfWork, reason: Reason) -> None:
    """The run is over for good, and leaves its thread."""
    run = change.run
    for extension in change.core.extensions:
        extension.on_run_end(change, reason)
    if run.mode_id and run.input.plan_mode_is_temporary:
        previous, run.mode_id = change.mode, None
        _announce_mode(change, previous)
    change.thread.run = None
    change.forget_context(run.input)
    if run.status != "parked":
        change.emit(AgentEnd(change.thread.id, run.id, reason))


def fail(change: UnitOfWork, why: str, *, retryable: bool = False) -> None:
    """End the run with an error that people are shown."""
    log.warning("run %s of thread %s failed: %s", change.run.id, change.thread.id, mask(why))
    _wind_up(change, "The run failed.", None)
    change.emit(Error(change.thread.id, mask(why), retryable))
    end(change, "error")


def abort(change: UnitOfWork, why: str = "The run was stopped.", by: str | None = None) -> None:
    """End the run now. Whichever process is driving it finds its claim gone, and stops."""
    run, view = change.run, change.core.presence.view_of(change.thread.id)
    if run.status == "due" or (run.status == "running" and not view.awake):
        change.emit(AgentStart(change.thread.id, run.id))  # no listener here has seen one
    if view.lease and view.lease.core is not change.core and view.lease.holds(change.thread):
        change.bystander = view.lease.core
    _wind_up(change, why, by)
    end(change, "aborted")


def cancel(change: UnitOfWork, call: Call, why: str, by: str | None) -> None:
    """End a call that has no result yet, whether it waits, is ready or has started."""
    if call.status == "pending":
        change.emit(ToolSettled(change.thread.id, call.request.id, "cancelled", by, why))
    if call.status in ("running", "delegated"):
        results.fail(change, call, f"{why} This call had started, and may be partly done.")
    elif call.status != "done":
        results.deny(change, call, f"Denied: {why} This call did not run.")


def enter_mode(change: UnitOfWork, mode: Mode, *, for_this_run: bool = False) -> None:
    """Put the thread in a mode until another is chosen, or only its run."""
    thread, previous = change.thread, change.mode
    if not for_this_run:
        thread.mode_id = mode.id
    if thread.run:
        thread.run.mode_id = mode.id if for_this_run else None
    _announce_mode(change, previous)


def choose_model(change: UnitOfWork, model_id: str) -> None:
    """Remember a model for the thread's current mode."""
    change.thread.models[change.mode.id] = model_id
    change.emit(ModelChanged(change.thread.id, model_id))


def _announce_mode(change: UnitOfWork, previous: Mode) -> None:
    thread, mode = change.thread, change.mode
    if mode is not previous:
        change.emit(ModeChanged(thread.id, mode.id, previous.id))
        before, after = (change.core.model_of(thread, one) for one in (previous, mode))
        if after is not None and after != before:
            change.emit(ModelChanged(thread.id, model_id_of(after)))


def _wind_up(change: UnitOfWork, why: str, by: str | None) -> None:
    """Leaves a transcript that any model accepts: every call has a result."""
    run = change.run
    if not run.told:
        tell(change, run.input)
    for call, _ in reversed(list(run.calls())):  # a subagent's calls before its own
        if call.child and call.child.calls:
            results.close_step(change, call.child)
        cancel(change, call, why, by)
    if run.cursor.calls:
        results.close_step(change, run.cursor)
    lease = change.core.presence.view_of(change.thread.id).lease
    if lease and lease.draft and lease.draft.id == run.cursor.message_id:
        message = Message(lease.draft.id, "assistant", mask_unfinished(lease.draft.text))
        if message.text:  # people have read it, so it is part of the conversation
            change.append(run.cursor, message)
        change.emit(MessageEnd(change.thread.id, message))
