"""Asking the model: streaming, retries, a shorter history when it is too long, and the fallback."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import Draft, RunLease
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import MessageStart, MessageUpdate
from gateway.controller.records import checklist
from gateway.controller.run.prompt import Prompt, situation
from gateway.controller.runtime import span
from gateway.memory import sizes
from gateway.memory.window import Window
from gateway.models.cost import estimated_usage
from gateway.models.errors import ContextTooLong, Declined, ModelError
from gateway.models.messages import Message, ToolSpec, Usage
from gateway.storage import StorageError

if TYPE_CHECKING:
    from gateway.models.completion import LanguageModel, Reply

_PAUSES = (0.5, 2.0)  # before the second and the third attempt
_LONGEST_PAUSE = 30
_SHORTENINGS = 6
_HISTORY_SHARE = 0.7  # of the window, with the notes; the rest is for instructions and the reply

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """A model's reply, and what is to be committed with it."""

    model_id: str
    reply: "Reply"
    usage: Usage  # estimated, if the server reported none
    amended: Message | None  # the transcript's last message, if it was given the situation


async def ask(
    lease: RunLease, prompt: Prompt, notes: str, window: Window, *, shown: bool
) -> Answer:
    """Get the next reply. If `shown`, the session streams it."""
    choices = [model for model in (prompt.model, prompt.fallback_model) if model is not None]
    if not choices:
        raise Halt("No model is set: give the agent or the mode one.")
    outage = None  # the first model may come back, even if its fallback cannot work
    while True:
        try:
            model = await lease.catalogue.resolve(choices.pop(0))
            return await _persist(lease, model, prompt, notes, window, shown)
        except ModelError as error:
            outage = error if error.retryable else outage
            if not choices:
                raise outage or error from None
            log.warning("thread %s falls back to another model: %s", lease.thread.id, error)


async def complete(
    lease: RunLease,
    model: "LanguageModel",
    instructions: str,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec] = (),
    *,
    shown: bool = False,
) -> "tuple[Reply, Usage]":
    """One attempt, and what it consumed. Every model call of a run passes through here."""
    for extension in lease.core.extensions:
        await extension.before_model(lease, model.id)
    stream = _Stream(lease, shown)

    def estimate(said: str) -> Usage:
        sent = sizes.tokens(messages) + sizes.text_tokens(f"{instructions}{tools}")
        return estimated_usage(model.id, sent, sizes.text_tokens(said))

    with span(lease.runtime, f"model {model.id}", {"gen_ai.request.model": model.id}):
        try:
            reply = await model.complete(
                instructions=instructions,
                messages=messages,
                tools=tools,
                on_text=stream.add,
                on_retract=stream.retract,
            )
        except (asyncio.CancelledError, ModelError) as error:
            # Providers charge for a reply that was declined, stopped or broke off.
            if isinstance(error, Declined) and error.usage:
                await asyncio.shield(_count_apart(lease.core, model.id, error.usage))
            elif lease.core.extensions and (stream.text or not isinstance(error, ModelError)):
                await asyncio.shield(_count_apart(lease.core, model.id, estimate(stream.text)))
            raise
    if reply.usage or not lease.core.extensions:
        return reply, reply.usage or Usage()
    return reply, estimate(f"{reply.text}{[call.args for call in reply.tool_calls]}")


async def _count_apart(core: SessionCore, model_id: str, usage: Usage) -> None:
    with suppress(StorageError):
        async with core.change() as change:
            count(change, model_id, usage)


def count(change: UnitOfWork, model_id: str, usage: Usage) -> None:
    """Tell the extensions what a model call has consumed."""
    for extension in change.core.extensions:
        extension.on_usage(change, model_id, usage)


async def _persist(
    lease: RunLease,
    model: "LanguageModel",
    prompt: Prompt,
    notes: str,
    window: Window,
    shown: bool,
) -> Answer:
    tools = [tool.spec for tool in prompt.tools.values()]
    limit = int(model.context_tokens * _HISTORY_SHARE)
    # A run that is waiting out an outage makes its pauses without holding a slot.
    pauses, shortenings = [] if lease.run.outage else list(_PAUSES), _SHORTENINGS
    tasks = checklist(lease.thread.tasks) if shown and lease.thread.tasks else ""
    here = await situation(lease, prompt)
    while True:
        kept = sizes.fit_text(notes, limit // 2)
        instructions = "\n\n".join(filter(None, (prompt.instructions, kept)))
        noted, last = sizes.text_tokens(kept), prompt.memory.last_messages
        messages = window.fit(limit - noted, last_messages=last, tasks=tasks)
        told = next((one.situation for one in reversed(messages) if one.situation), ())
        amended = None
        if here and here != told and messages:  # it has changed, or has left the window
            amended = replace(window.last, situation=here)
            is_whole = messages[-1] is window.last
            shortened = replace(messages[-1], situation=here)
            messages = [*messages[:-1], amended if is_whole else shortened]
        try:
            reply, usage = await complete(lease, model, instructions, messages, tools, shown=shown)
            return Answer(model.id, reply, usage, amended)
        except ContextTooLong:
            if not (shortenings := shortenings - 1):
                raise
            limit = (noted + sizes.tokens(messages)) // 2
        except ModelError as error:
            if not (error.retryable and pauses):
                raise
            log.warning("thread %s asks %s again: %s", lease.thread.id, model.id, error)
            await asyncio.sleep(min(max(pauses.pop(0), error.retry_after or 0), _LONGEST_PAUSE))


class _Stream:
    """One attempt's text. If it is shown, its first words replace those of the last attempt."""

    def __init__(self, lease: RunLease, shown: bool) -> None:
        self._lease, self._thread_id, self._shown = lease, lease.thread.id, shown
        self._draft = Draft(lease.run.cursor.message_id)

    @property
    def text(self) -> str:
        return self._draft.text

    def add(self, delta: str) -> None:
        lease, core, draft = self._lease, self._lease.core, self._draft
        if not lease.holds(lease.view.record):
            return
        draft.text += delta
        if not self._shown:
            return
        if not (lease.draft and lease.draft.id == draft.id):
            core.publish(MessageStart(self._thread_id, Message(draft.id, "assistant")))
        lease.draft = draft
        if core.bus or core.presence.bus:
            message = Message(draft.id, "assistant", draft.text)
            core.publish(MessageUpdate(self._thread_id, message, delta))

    def retract(self) -> None:
        """The words so far were the model's reasoning, or its provider has declined them."""
        if self._draft.text:
            self._draft.text = ""
            self.add("")
