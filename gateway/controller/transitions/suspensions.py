"""A call that waits for a person, and what each answer does. All of it commits with the answer."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal

from gateway.controller import permissions
from gateway.controller.core.lease import cursor_of
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Outcome, ToolApprovalRequired, ToolSettled, ToolSuspended
from gateway.controller.modes import Mode
from gateway.controller.records import Call, Wait
from gateway.controller.transitions import results, runs
from gateway.facts import Fact
from gateway.masking import storable
from gateway.tools.grants import Grant
from gateway.tools.tool import Output

Decision = Literal["approve", "always_allow", "decline"]


@dataclass(frozen=True, kw_only=True)
class Granted(Fact):
    """A thread was given a standing approval."""

    kind = "grant"
    grant: Grant

    @property
    def details(self) -> dict[str, Any]:
        """The grant's kind and value."""
        return {"kind": self.grant.kind, "value": self.grant.value}


class Revoked(Fact):
    """A thread's standing approvals were dropped."""

    kind = "revoke"


def suspend(change: UnitOfWork, call: Call, waits_for: Wait) -> None:
    """Make a call wait for a person."""
    call.status, call.waits_for = "pending", waits_for
    request, kind = call.request, ToolApprovalRequired if waits_for == "approval" else ToolSuspended
    parent_id = change.run.parent_id(call)
    change.emit(kind(change.thread.id, request.id, request.name, deepcopy(request.args), parent_id))


def pending(change: UnitOfWork, call_id: str) -> Call | None:
    """The call with this id, if it waits for a person."""
    call = change.bound and change.bound.run and change.bound.run.find(call_id)
    return call if call and call.status == "pending" else None


def decide(
    change: UnitOfWork, call: Call, decision: Decision, by: str | None, reason: str | None = None
) -> None:
    """Settle a call that waits for approval."""
    reason = reason and storable(reason)
    if decision == "decline":
        _settled(change, call, "declined", by, reason)
        told = f" Their reason: {reason}" if reason else " Do not try it another way."
        text = f"Denied: the user declined this call, and it did not run.{told}"
        results.deny(change, call, text, by if reason else None)
        stop_behind(change, call)
        if parent := change.run.find(change.run.parent_id(call) or ""):
            stop_behind(change, parent)
        return
    _settled(change, call, "approved", by, reason)
    call.status, call.approved, call.outdated = "ready", True, None
    digest = permissions.digest(call.request)
    change.thread.doubts = [doubt for doubt in change.thread.doubts if doubt != digest]
    if decision == "always_allow" and call.grant:
        grant(change, call.grant, by)


def respond(change: UnitOfWork, call: Call, resume_data: Any, by: str | None) -> None:
    """Settle a question or a plan from what a program passed."""
    if call.waits_for == "question":
        text = ", ".join(map(str, resume_data)) if isinstance(resume_data, list) else resume_data
        answer(change, call, str(text), by)
        return
    action = resume_data.get("action") if isinstance(resume_data, Mapping) else None
    if action == "approved":
        approve_plan(change, call, by)
    elif action == "rejected":
        reject_plan(change, call, by, resume_data.get("feedback"))
    else:
        raise ValueError('answer a plan with {"action": "approved"} or {"action": "rejected"}')


def answer(change: UnitOfWork, call: Call, text: str, by: str | None) -> None:
    """Settle a question."""
    text = storable(text)
    _settled(change, call, "answered", by, text)
    results.finish(change, call, Output(text), by=by)


def approve_plan(change: UnitOfWork, call: Call, by: str | None) -> None:
    """Enter the next mode, and allow for this run what the plan's card showed."""
    _settled(change, call, "approved", by)
    run, modes = change.run, change.definition.modes
    planned_in = modes.get(run.cursor.mode_id) or change.mode
    if planned_in.transitions_to:
        run.planned_in = run.planned_in or planned_in.id
        target = modes[planned_in.transitions_to]
        runs.enter_mode(change, target, for_this_run=run.input.plan_mode_is_temporary)
    run.commands = list(call.request.args.get("commands") or ())
    run.covers = call.covers
    results.finish(change, call, Output("Approved. Carry out the plan now."))


def reject_plan(
    change: UnitOfWork, call: Call, by: str | None, feedback: str | None = None
) -> None:
    """With feedback the model revises the plan. Without any, the run ends."""
    feedback = storable(feedback or "").strip()
    _settled(change, call, "rejected", by, feedback or None)
    if feedback:
        _plan_anew(change)
        text = f"Changes requested; the plan is not approved. Revise and resubmit it:\n{feedback}"
    else:
        text = "Rejected. Do not carry out the plan. Wait for the next message."
        change.run.cursor.last_step = True
    results.finish(change, call, Output(text), denied=True, by=by if feedback else None)
    _drop_what_it_held(change, call)


def refuse(change: UnitOfWork, call: Call, why: str) -> None:
    """Turn a call or a plan down with nobody to name."""
    if call.waits_for == "approval":
        decide(change, call, "decline", None, why)
    else:
        _settled(change, call, "declined", None, why)
        results.deny(change, call, f"Rejected. {why} Do not carry out the plan.")
        change.run.cursor.last_step = True
        _drop_what_it_held(change, call)


def grant(change: UnitOfWork, granted: Grant, by: str | None = None) -> None:
    """Give the thread a standing approval, which also settles the calls that it covers."""
    if granted not in change.thread.grants:
        change.thread.grants.append(granted)
        change.record(Granted(by=by, grant=granted))
    reconsider(change, by)


def revoke(change: UnitOfWork, by: str | None = None) -> None:
    """Drop all of the thread's standing approvals."""
    change.thread.grants = []
    change.record(Revoked(by=by))


def reconsider(change: UnitOfWork, by: str | None = None) -> None:
    """Settle the approvals that the rules and grants, as they now are, decide."""
    run = change.bound and change.bound.run
    for call in run.pending if run else ():
        if call.status == "pending" and call.waits_for == "approval":
            match permissions.decide(change.rules, change.thread, call):
                case "allow":
                    decide(change, call, "approve", by, "It is always allowed now.")
                    call.approved = False  # it stands only as long as the rule or grant does
                case "deny":
                    decide(change, call, "decline", by, "This tool is no longer allowed.")


def stop_behind(change: UnitOfWork, refused: Call, *, sparing_reads: bool = False) -> None:
    """Deny the calls that follow a refused one in its reply, since they may build on it."""
    run = change.run
    calls = cursor_of(run, run.parent_id(refused)).calls
    for call in calls[[one is refused for one in calls].index(True) + 1 :]:
        if call.status in ("pending", "ready") and not (sparing_reads and call.category == "read"):
            runs.cancel(change, call, "A call before it was refused.", None)
    runs.resume_if_free(change)


def withdraw_approval(change: UnitOfWork, planning: Mode) -> None:
    """The work has been redirected, so it needs a new plan. A question may still be answered."""
    run = change.run
    run.commands, run.covers, run.input.trusted = [], (), False
    runs.cancel_unstarted(change, "The work needs a new plan.", sparing_questions=True)
    runs.enter_mode(change, planning, for_this_run=True)
    runs.resume_if_free(change)


def _plan_anew(change: UnitOfWork) -> None:
    """Requested changes are new orders, which an earlier plan of the run did not show."""
    run = change.run
    run.covers = ()
    if run.input.plan_mode_is_temporary:
        run.commands = []
        if run.mode_id and (planning := change.definition.modes.get(run.planned_in)):
            runs.enter_mode(change, planning, for_this_run=True)


def _drop_what_it_held(change: UnitOfWork, plan: Call) -> None:
    """Calls that came in one reply with a plan are part of it, also those before it."""
    for call in change.run.cursor.calls:
        if call.status == "ready" and not call.approved:
            runs.cancel(change, call, "The plan was not approved.", None)
    stop_behind(change, plan)


def _settled(
    change: UnitOfWork, call: Call, outcome: Outcome, by: str | None, reason: str | None = None
) -> None:
    run = change.run
    change.emit(ToolSettled(change.thread.id, call.request.id, outcome, by, reason))
    if run.status == "parked" and all(other is call for other in run.pending):
        run.status = "due"
    if run.status != "parked":
        change.wake()
