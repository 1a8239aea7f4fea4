"""The chat commands. Each has its effect and its answer in one change."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from gateway.chat.approvals import cards
from gateway.chat.approvals import store as waiting
from gateway.chat.approvals.decisions import Decisions
from gateway.chat.approvals.terms import RunTerms
from gateway.chat.inbound import background
from gateway.chat.markdown import code_span, escape
from gateway.chat.outbox.store import Notice
from gateway.chat.port import COMMANDS, Button, Click, Message
from gateway.chat.request import Handler, Refused, Request
from gateway.controller.controller import AgentController
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Input
from gateway.controller.session import session_of
from gateway.controller.transitions import inputs, runs, suspensions, threads
from gateway.models.catalogue import Catalogue
from gateway.storage import Storage

FOR_APPROVERS = ("approve", "deny", "pending", "retry")  # also for approvers who may not talk
FOR_ROOMS = ("help", "usage", *FOR_APPROVERS)  # these make sense outside any thread
_WORDLESS = ("status", "help", "pending", "stop", "revoke")
_MAX_CHOICES = 12
_MAX_LISTED = 25
_AS_A_MESSAGE = "To send it as a message, put a word before it."


async def run(handlers: Mapping[str, Handler], request: Request, name: str) -> None:
    """Hand the request to the command of that name, or say that there is none."""
    if not (handler := handlers.get(name)):
        if name in COMMANDS:
            raise Refused(f"/{name} is not set up here. /help lists the commands.")
        near = get_close_matches(name[:40], handlers, 1)
        hint = f" Did you mean /{near[0]}?" if near else ""
        raise Refused(f"/{name[:40]} is no command.{hint} /help lists them. {_AS_A_MESSAGE}")
    request.command = name
    if request.text and name in _WORDLESS:  # "/status page is down" may be meant for the agent
        request.postscript = f"\n\nI did not read the words after /{name}. {_AS_A_MESSAGE}"
    if isinstance(request.incoming, Message) and request.incoming.attachments:
        request.postscript += f"\n\nI did not read the file sent with /{name}. Send it by itself."
    await handler(request)


class StandardCommands:
    """The commands that every chat has. Other features add theirs to `handlers`."""

    def __init__(
        self,
        controller: AgentController,
        catalogue: Catalogue,
        storage: Storage,
        terms: RunTerms,
        decisions: Decisions,
    ) -> None:
        self._catalogue = catalogue
        self._controller, self._storage, self._terms = controller, storage, terms
        self.handlers: dict[str, Handler] = {
            "new": _new,
            "stop": _stop,
            "status": _status,
            "mode": self._mode,
            "model": self._model,
            "revoke": _revoke,
            "pending": self._pending,
            "approve": decisions.command,
            "deny": decisions.command,
            "help": self._help,
            "start": self._help,
        }

    async def _mode(self, request: Request) -> None:
        modes, core = self._controller.list_modes(), request.core
        choices = {one.id: one.name or one.id for one in modes}
        if not (typed := _chosen(request, choices)):
            about = [f"- {code_span(one.id)}: {escape(one.description or '')}" for one in modes]
            current = f"The mode is {code_span(session_of(core).mode.get())}."
            await _offer(request, "\n".join([current, *about]), choices)
            return
        if not (chosen := next((one for one in modes if one.id.lower() == typed.lower()), None)):
            raise Refused(f"There is no such mode. The modes are: {', '.join(choices)}.")
        async with request.change() as change:
            self._terms.switch(change, request.speaker, request.conversation.place, chosen)
            request.say(change, f"The mode is now {code_span(chosen.id)}.")

    async def _model(self, request: Request) -> None:
        controller, session = self._controller, session_of(request.core)
        current = session.model.get()
        usable = [one.id for one in await controller.list_available_models() if one.has_api_key]
        usual = request.core.model_of(None, request.core.mode_of(request.core.thread))
        choices = {id: id for id in (current, usual, *usable) if isinstance(id, str)}
        if not (chosen := _chosen(request, choices)):
            text = (
                f"The model is {code_span(current or 'none')}. "
                "For any other: `/model provider/name`."
            )
            await _offer(request, text, choices)
            return
        if not request.speaker.may_approve:
            raise Refused("Only an approver can switch the model.")
        auth = await self._catalogue.auth_status(chosen)
        if chosen not in choices and not auth.has_auth:
            missing = (
                auth.api_key_env_var
                and f"That model needs {auth.api_key_env_var}, which is not set."
            )
            raise Refused(missing or "I do not know that model. Write it as provider/name.")
        async with request.change() as change:
            runs.choose_model(change, chosen)
            where = f"in {code_span(change.mode.id)} mode"
            request.say(
                change, f"The model {where} is now {code_span(cards.clipped(chosen, 200))}."
            )
        await request.core.definition.count_model_use(chosen)

    async def _pending(self, request: Request) -> None:
        rows = await waiting.in_room(self._storage.database, request.conversation)
        lines = [
            f"- {code_span(row.code)} {row.kind}, for {(time.time() - row.since) / 60:.0f} min: "
            + code_span(row.summary)
            for row in rows[:_MAX_LISTED]
        ]
        more = [f"- and {len(rows) - _MAX_LISTED} more"] if len(rows) > _MAX_LISTED else []
        async with request.change() as change:
            request.say(change, "\n".join([*lines, *more]) or "Nothing is waiting here.")

    async def _help(self, request: Request) -> None:
        known = (f"- `/{name}` {text}" for name, text in COMMANDS.items() if name in self.handlers)
        intro = "Tell me what you need. I look first, post a plan, and act once it is approved."
        async with request.change() as change:
            request.say(change, "\n".join([intro, *known]))


async def _new(request: Request) -> None:
    if request.text:  # "/new is broken" may be about a page, and must not end the conversation
        raise Refused(f"Send /new alone to start over. {_AS_A_MESSAGE}")
    core, thread_id = request.core, await threads.unused_id(request.core)
    async with core.binding, request.change(threads.moving(core, thread_id), read=True) as change:
        dropped = await _halt(request, change, "The conversation was started over.")
        await background.take(change.tx, request.conversation)
        threads.create(change, thread_id)
        request.say(change, f"Started over with an empty history.{dropped}")


async def _stop(request: Request) -> None:
    async with request.change() as change:
        busy = change.thread.run or change.thread.queued
        dropped = await _halt(request, change, "The work was stopped.")
        request.say(change, f"Stopped.{dropped}" if busy else "Nothing is running here.")


async def _status(request: Request) -> None:
    async with request.change() as change:
        thread, usage = change.thread, change.thread.usage
        pending = thread.run.pending if thread.run else []
        doing = "waiting for a card" if pending else "working" if thread.run else "idle"
        if thread.run and thread.run.outage:
            doing = "waiting for Retry" if thread.run.is_stalled else "waiting for the model"
        priced = usage.cost_usd or not usage.total_tokens
        grants = (
            cards.describe(grant, exact=code_span(cards.clipped(grant.value, 100)))
            for grant in thread.grants
        )
        lines = {
            "Mode": f"{code_span(change.mode.id)}, {doing}",
            "Model": code_span(session_of(request.core).model.get() or "none"),
            "Tokens": f"{usage.total_tokens:,} ({usage.prompt_tokens:,} in, "
            f"{usage.completion_tokens:,} out)",
            "Cost": f"${usage.cost_usd:.4f}" if priced else "unknown for this model",
            "Queue": f"{thread.queued} queued",
            "Grants": ", ".join(grants) or "none",
            "Waiting": ", ".join(code_span(cards.summary(call)) for call in pending) or "nothing",
        }
        request.say(change, "\n".join(f"- **{name}:** {text}" for name, text in lines.items()))


async def _revoke(request: Request) -> None:
    async with request.change() as change:
        count = len(change.thread.grants)
        suspensions.revoke(change, request.speaker.id)
        request.say(change, f"Grants revoked: {count}. I will ask again each time.")


async def _halt(request: Request, change: UnitOfWork, why: str) -> str:
    """Stop the run and empty the queue. Returns what to say about the messages that this drops."""
    dropped: Sequence[Input] = await inputs.drop_all(change)
    if change.thread.run:
        runs.abort(change, why, request.speaker.id)
    lines = [f"- {escape(cards.clipped(input.content, 80) or '(a file)')}" for input in dropped]
    return "\n".join(["\n\nI dropped these queued messages:", *lines]) if lines else ""


async def _offer(request: Request, text: str, choices: Mapping[str, str]) -> None:
    """A picker. Pressing one of its buttons gives the command again, with that choice."""
    buttons = tuple(
        Button(cards.clipped(label, 60), f"{request.command}:{request.reply_key}:{_short(value)}")
        for value, label in list(choices.items())[:_MAX_CHOICES]
    )
    notice = Notice(to=request.conversation, sections=(text,), buttons=buttons, final=False)
    async with request.change() as change:
        request.outbox.put(change.tx, request.reply_key, notice)


def _chosen(request: Request, choices: Mapping[str, str]) -> str:
    if not isinstance(request.incoming, Click):
        return request.text.strip("`")
    key, _, short = request.text.partition(":")
    chosen = next((value for value in choices if _short(value) == short), None)
    if not (chosen and key.isalnum()):
        raise Refused("That choice is no longer on offer.")
    request.reply_key = key  # the answer takes the picker's place
    return chosen


def _short(value: str) -> str:
    return hashlib.sha256(value.encode()).hexdigest()[:12]
