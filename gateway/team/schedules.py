"""Prompts that recur. Each is a row and a timer, and fires as the person who asked for it."""

import secrets
import time
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from pydantic import AfterValidator

from gateway.chat.approvals import cards
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.origin import origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.markdown import code_span, escape
from gateway.chat.outbox.store import Outbox
from gateway.chat.port import ChannelError, Conversation, Person
from gateway.chat.request import Handler, Refused, Request
from gateway.chat.rules import Speaker
from gateway.chat.turns import Turns
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Record
from gateway.controller.tool_context import ToolContext
from gateway.facts import Fact
from gateway.masking import storable
from gateway.storage import Database, Storage, Transaction
from gateway.storage.timers import Timer, Timers
from gateway.team.settings import known_zone
from gateway.tools.tool import ToolError, as_tool

TIMER = "schedule"
LIMIT = 20  # in one conversation
_LONGEST_PROMPT = 4000
_RETRY_SECONDS = 60
_SAVE = """
    INSERT INTO schedules (id, scope, person, body) VALUES (?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET body = excluded.body"""


@dataclass(frozen=True, kw_only=True)
class Scheduled(Fact):
    """The schedule `name` was created, cancelled, skipped or paused."""

    kind = "schedule"


class Schedule(Record):
    """A row of `schedules`."""

    id: str
    cron: str
    timezone: str
    prompt: str
    resource_id: str
    scope: str
    conversation: Conversation
    asker: Person
    paused: bool = False  # the asker was not allowed at the last firing, and the chat has been told

    @property
    def owner(self) -> Speaker:
        """The asker, with no rights: those are looked up at each firing."""
        return Speaker(self.conversation.channel, self.asker)

    def next_after(self, moment: float) -> datetime:
        """The first firing after that time."""
        return _next(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone)))

    def save(self, tx: Transaction) -> None:
        """Add or replace the row."""
        tx.execute(_SAVE, self.id, self.scope, self.owner.id, self.model_dump_json())


def _next(cron: str, after: datetime) -> datetime:
    from cronsim import CronSim, CronSimError

    try:
        # In the hour that a clock repeats, cronsim may name a time that has passed already.
        return next(one for one in CronSim(cron, after) if one.timestamp() > after.timestamp())
    except (CronSimError, StopIteration) as error:
        raise ValueError(str(error) or "it never comes") from None


def _cron(text: str) -> str:
    if len(fields := text.split()) != 5 or len(text) > 200:
        raise ValueError("give five fields: minute, hour, day, month and weekday")
    _next(text, datetime.now())
    return " ".join(fields)


def _prompt(text: str) -> str:
    if not 0 < len(text.strip()) <= _LONGEST_PROMPT:
        raise ValueError(f"give 1 to {_LONGEST_PROMPT} characters")
    return storable(text)


class Schedules(Extension):
    """The `schedule` tool, the `/schedules` command, and the firing."""

    def __init__(
        self,
        storage: Storage,
        timers: Timers,
        sessions: Sessions,
        turns: Turns,
        access: Access,
        places: Places,
        outbox: Outbox,
    ) -> None:
        self._storage, self._timers, self._sessions, self._turns = storage, timers, sessions, turns
        self._access, self._places, self._outbox = access, places, outbox
        self.tools = [
            as_tool(
                self.schedule,
                category="other",
                always_asks=True,
                while_planning=True,
                needs_files=False,
            )
        ]
        self.commands: dict[str, Handler] = {"schedules": self._command}
        timers.handle(TIMER, self._fire)

    async def schedule(
        self,
        cron: Annotated[str, AfterValidator(_cron)],
        timezone: Annotated[str, AfterValidator(known_zone)],
        prompt: Annotated[str, AfterValidator(_prompt)],
        context: ToolContext,
    ) -> str:
        """Run a prompt here on a recurring schedule: 5-field cron, IANA timezone."""
        async with context.lease.core.change() as change:
            origin, run = origin_of(change.bound), change.bound and change.bound.run
            if not (origin and origin.asker and context.scope):
                raise ToolError("Only a person in a chat can have a schedule.")
            if not (run and run.find(context.tool_call_id)):
                raise ToolError("The run was stopped.")
            if len(await of_scope(change.tx, context.scope)) >= LIMIT:
                raise ToolError(f"There are {LIMIT} schedules here already. /schedules cancels.")
            new = Schedule(
                id=secrets.token_hex(6),
                cron=cron,
                timezone=timezone,
                prompt=prompt,
                resource_id=context.resource_id,
                scope=context.scope,
                conversation=origin.conversation,
                asker=origin.asker,
            )
            new.save(change.tx)
            first = self._set_timer(change.tx, new, time.time())
            change.record(Scheduled(by=new.owner.id, name=new.id, outcome="created"))
        return f"Schedule {new.id} is set, first for {_when(first)}. /schedules lists and cancels."

    async def _command(self, request: Request) -> None:
        """`/schedules` and `/schedules cancel ID`."""
        words, speaker = request.text.lower().replace("`", "").split(), request.speaker
        if words and (words[0] != "cancel" or len(words) != 2):
            raise Refused("Send /schedules to list them, or /schedules cancel ID.")
        async with request.change() as change:
            listed = await of_scope(change.tx, change.core.scope)
            if not words:
                request.say(change, _listing(listed))
                return
            if not (chosen := next((one for one in listed if one.id == words[1]), None)):
                raise Refused("No schedule here has that id. /schedules lists them.")
            human = self._access.human
            if not speaker.may_approve and human(speaker.id) != human(chosen.owner.id):
                raise Refused("Only an approver, or the person who asked for it, can cancel that.")
            await _remove(change.tx, "id", chosen.id)
            change.record(Scheduled(by=speaker.id, name=chosen.id, outcome="cancelled"))
            request.say(change, f"Schedule {code_span(chosen.id)} is cancelled.")

    async def _fire(self, timer: Timer) -> None:
        sql = "SELECT body FROM schedules WHERE id = ?"
        row = await self._storage.database.fetch_one(sql, timer.key)
        if not row:
            return
        schedule = Schedule.model_validate_json(row["body"])
        where = self._places.current(schedule.conversation)
        speaker = await self._standing(schedule.asker, where)
        core = await self._sessions.reopen(schedule.resource_id, schedule.scope)
        async with core.change() as change:
            if not await timer.claim(change.tx):
                return
            if not speaker:
                self._timers.set(change.tx, TIMER, schedule.id, time.time() + _RETRY_SECONDS)
                return
            # From now, so that all the times missed in a downtime come to this one.
            self._set_timer(change.tx, schedule, max(time.time(), timer.due_at))
            if not speaker.may_talk:
                self._pause(change, schedule, where)
            elif not await self._start(change, schedule, speaker):
                change.record(Scheduled(by=speaker.id, name=schedule.id, outcome="skipped"))

    async def _standing(self, asker: Person, where: Conversation) -> Speaker | None:
        """The asker's rights as they are now. None while the platform cannot be asked."""
        try:
            return await self._access.standing(replace(asker, groups=()), where)
        except ChannelError:
            return None

    async def _start(self, change: UnitOfWork, schedule: Schedule, speaker: Speaker) -> bool:
        """False if the last firing is still under way, or the queue is full."""
        if await self._turns.is_open(change, schedule.id):
            return False
        now = _when(datetime.now(ZoneInfo(schedule.timezone)))
        content = f"[It is {now}, and their schedule fires. Do this once, now.]\n{schedule.prompt}"
        title = f"Schedule: {schedule.prompt}"
        if not self._turns.start(change, content, source=schedule.id, title=title, asker=speaker):
            return False
        if schedule.paused:
            schedule.model_copy(update={"paused": False}).save(change.tx)
        prompt = escape(cards.clipped(schedule.prompt, 100))
        self._outbox.reply(change, f"⏰ Schedule {code_span(schedule.id)}: {prompt}")
        return True

    def _pause(self, change: UnitOfWork, schedule: Schedule, where: Conversation) -> None:
        if not schedule.paused:
            schedule.model_copy(update={"paused": True}).save(change.tx)
            change.record(Scheduled(by=schedule.owner.id, name=schedule.id, outcome="paused"))
            who = escape(schedule.owner.name)
            text = f"⏸️ Schedule {code_span(schedule.id)} is paused while {who} is not allowed here."
            self._outbox.say(change.tx, where, text)

    def _set_timer(self, tx: Transaction, schedule: Schedule, after: float) -> datetime:
        due = schedule.next_after(after)
        self._timers.set(tx, TIMER, schedule.id, due.timestamp())
        return due


async def of_scope(database: Database | Transaction, scope: str | None) -> list[Schedule]:
    """A conversation's schedules."""
    rows = await database.fetch("SELECT body FROM schedules WHERE scope = ? ORDER BY id", scope)
    return [Schedule.model_validate_json(row["body"]) for row in rows]


async def forget_conversation(tx: Transaction, scope: str | None) -> None:
    """Remove a conversation's schedules."""
    await _remove(tx, "scope", scope)


async def forget_person(tx: Transaction, person: str) -> None:
    """Remove the schedules that a person asked for."""
    await _remove(tx, "person", person)


async def _remove(tx: Transaction, column: str, value: str | None) -> None:
    for row in await tx.fetch(f"DELETE FROM schedules WHERE {column} = ? RETURNING id", value):
        Timers().cancel(tx, TIMER, row["id"])


def _listing(schedules: list[Schedule]) -> str:
    lines = [
        f"- {code_span(one.id)} {code_span(one.cron)} for {escape(one.owner.name)}, "
        f"{'paused' if one.paused else f'next {escape(_when(one.next_after(time.time())))}'}: "
        + escape(cards.clipped(one.prompt, 200))
        for one in schedules
    ]
    if not lines:
        return "There are no schedules in this conversation."
    return "\n".join([*lines, "\nTo cancel one: `/schedules cancel ID`"])


def _when(moment: datetime) -> str:
    return f"{moment:%a %Y-%m-%d %H:%M} ({moment.tzinfo})"
