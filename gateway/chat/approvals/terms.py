"""Holds each run to the approval policy, and to its asker's rights, as they are at the time."""

import contextlib

from gateway.chat import address, rules
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.port import ChannelError
from gateway.chat.request import Refused
from gateway.controller.core.definition import Defaults
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Event, ToolSettled
from gateway.controller.modes import Mode, Modes
from gateway.controller.records import Note, Run, ThreadRecord
from gateway.controller.transitions import inputs, runs
from gateway.tools.tool import Tool

APPROVERS = Note("approvers", dict[str, str])  # on a run: the names of those who approved, by id
# On a thread that a plan has moved for good, under `plan_every_request = false`.
_MOVED_BY_PLAN = Note("moved_by_plan", bool)
_REDIRECTORS = Note("redirectors", list[str])  # on a run


def approvers_of(run: Run) -> dict[str, str]:
    """The name of everyone who has approved a card of the run, by their id."""
    return APPROVERS.get(run) or {}


def redirectors_of(run: Run) -> set[str]:
    """The ids of those whose messages, feedback or answers have shaped the run's request."""
    origin = Origin.of(run.input)
    return {*(_REDIRECTORS.get(run) or ()), *(origin.shaped_by if origin else ())}


class RunTerms(Extension):
    """Applies `rules` to modes and grants."""

    def __init__(
        self, places: Places, access: Access, modes: Modes, tools: dict[str, Tool]
    ) -> None:
        self._places, self._access, self._modes, self._tools = places, access, modes, tools

    def defaults(self, scope: str | None) -> Defaults:
        """The mode and model that a session of this scope starts with."""
        place = address.place_of(scope)
        approvals, own = self._places.approvals(place), self._own_mode(place)
        mode = rules.default_mode(approvals, own, self._modes, self._tools)
        return Defaults(mode.id, self._places[place].model)

    async def begin(self, lease: RunLease) -> None:
        """The policy and people's rights may have changed since the message was stored."""
        run, thread, core = lease.run, lease.thread, lease.core
        if not (origin := Origin.of(run.input)):
            return
        place, is_new = origin.conversation.place, not run.cursor.steps
        if is_new and self._is_left_over(thread, place):
            async with lease.change() as change:
                _MOVED_BY_PLAN.set(change.thread, None)
                runs.enter_mode(change, core.default_mode)
        mode = core.mode_of(lease.thread)
        if not origin.asker:
            planning = self.planning_mode(place)
            if is_new and mode is not planning:
                async with lease.change() as change:
                    change.run.mode_id = planning.id
            return
        # Most requests begin in the default mode with no grants, and have nothing to inherit.
        has_more_tools = is_new and not mode.is_within(core.default_mode, self._tools)
        has_grants = run.input.trusted and thread.grants
        if (has_more_tools or has_grants) and not await self._may_inherit(run, origin):
            async with lease.change() as change:
                inputs.distrust(change)

    def on_event(self, change: UnitOfWork, event: Event) -> None:
        """Settle how long an approved plan's mode lasts, just before the controller enters it."""
        if not (isinstance(event, ToolSettled) and event.outcome == "approved"):
            return
        call, origin = change.run.find(event.tool_call_id), origin_of(change.bound)
        if call and call.waits_for == "plan" and origin:
            ends = rules.approval_ends_with_work(self._places.approvals(origin.conversation.place))
            change.run.input.plan_mode_is_temporary = ends
            if not ends:
                _MOVED_BY_PLAN.set(change.thread, True)

    def switch(self, change: UnitOfWork, speaker: rules.Speaker, place: str, chosen: Mode) -> None:
        """`/mode`: the thread stays in the chosen mode until that is changed again.

        Raises:
            Refused: the speaker may not choose it.
        """
        default, approvals = change.core.default_mode, self._places.approvals(place)
        is_left_over = self._is_left_over(change.thread, place)
        lasting = default if is_left_over else self._modes.get(change.thread.mode_id) or default
        if refusal := rules.switch_refusal(
            approvals,
            speaker,
            chosen,
            held=(change.mode, lasting),
            default=default,
            tools=self._tools,
        ):
            raise Refused(refusal)
        if speaker.may_approve or chosen is not lasting:
            _MOVED_BY_PLAN.set(change.thread, None)
        runs.enter_mode(change, chosen)

    def may_steer(self, run: Run, speaker: rules.Speaker) -> bool:
        """Whether the speaker's messages reach the run, and whether they may retry it."""
        origin, human = Origin.of(run.input), self._access.human
        is_asker = origin is not None and human(origin.asker_id) == human(speaker.id)
        return rules.may_steer(speaker, is_asker=is_asker)

    async def may_keep_mode(self, core: SessionCore, run: Run) -> bool:
        """Whether the run's asker could start in its mode today, with no plan."""
        if core.mode_of(core.thread).is_within(core.default_mode, self._tools):
            return True
        origin = Origin.of(run.input)
        return origin is not None and await self._may_inherit(run, origin)

    def redirect(self, change: UnitOfWork, speaker: rules.Speaker, place: str) -> Mode | None:
        """Note that the speaker shapes the run. If that ends its approval, the mode to plan in."""
        run, default = change.run, change.core.default_mode
        _REDIRECTORS.set(run, sorted(redirectors_of(run) | {speaker.id}))
        has_plan = run.planned_in or run.commands or run.covers
        is_approved = has_plan or not change.mode.is_within(default, self._tools)
        if is_approved and not rules.approves_alone(self._places.approvals(place), speaker):
            return self.planning_mode(place)
        return None

    def planning_mode(self, place: str) -> Mode:
        """The mode in which the place's requests are planned."""
        return rules.planning_mode(self._own_mode(place), self._modes, self._tools)

    def _is_left_over(self, thread: ThreadRecord, place: str) -> bool:
        """Whether the thread has its mode from a plan that was approved under a looser policy."""
        is_moved = bool(_MOVED_BY_PLAN.get(thread))
        return is_moved and rules.approval_ends_with_work(self._places.approvals(place))

    def _own_mode(self, place: str) -> Mode:
        return self._modes.get(self._places[place].mode) or self._modes.default

    async def _may_inherit(self, run: Run, origin: Origin) -> bool:
        if run.input.trusted and origin.asker:
            with contextlib.suppress(ChannelError):
                asker = await self._access.standing(origin.asker, origin.conversation)
                approvals = self._places.approvals(origin.conversation.place)
                return rules.approves_alone(approvals, asker)
        return False
