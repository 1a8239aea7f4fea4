"""Asking the model: streaming, retries, a shorter history when it is too long, and the fallback."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gateway.controller.core.extension import Halt
from gateway.controller.core.lease import Draft, RunLease
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import MessageStart, MessageUpdate
from gateway.controller.run.prompt import Prompt, situation
from gateway.controller.runtime import span
from gateway.memory import window
from gateway.models.errors import ContextTooLong, ModelError
from gateway.models.messages import Message, ToolSpec, Usage

if TYPE_CHECKING:
    from gateway.models.completion import LanguageModel, Reply

_PAUSES = (0.5, 2.0)  # before the second and the third attempt
_LONGEST_PAUSE = 30
_SHORTENINGS = 6
_HISTORY_SHARE = (
    0.7  # of the window, with the notes; the rest is for the instructions and the reply
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    """A model's reply, and what is to be committed with it."""

    model_id: str
    reply: "Reply"
    amended: Message | None  # the transcript's last message, if it was given the situation


async def ask(
    lease: RunLease, prompt: Prompt, notes: str, history: Sequence[Message], *, shown: bool
) -> Answer:
    """Get the next reply. If `shown`, the session streams it."""
    choices = [model for model in (prompt.model, prompt.fallback_model) if model is not None]
    if not choices:
        raise Halt("No model is set: give the agent or the mode one.")
    while True:
        try:
            model = await lease.catalogue.resolve(choices.pop(0))
            return await _persist(lease, model, prompt, notes, history, shown)
        except ModelError as error:
            if not choices:
                raise
            log.warning("thread %s falls back to another model: %s", lease.thread.id, error)


async def complete(
    lease: RunLease,
    model: "LanguageModel",
    instructions: str,
    messages: Sequence[Message],
    tools: Sequence[ToolSpec] = (),
    streamer: "_Streamer | None" = None,
) -> "Reply":
    """One attempt. Every model call of a run passes through here."""
    for extension in lease.core.extensions:
        await extension.before_model(lease, model.id)
    with span(lease.runtime, f"model {model.id}", {"gen_ai.request.model": model.id}):
        return await model.complete(
            instructions=instructions,
            messages=messages,
            tools=tools,
            on_text=streamer.add if streamer else None,
            on_retract=streamer.retract if streamer else None,
        )


def count(change: UnitOfWork, model_id: str, usage: Usage) -> None:
    """Tell the extensions what a model call has consumed."""
    for extension in change.core.extensions:
        extension.on_usage(change, model_id, usage)


async def _persist(
    lease: RunLease,
    model: "LanguageModel",
    prompt: Prompt,
    notes: str,
    history: Sequence[Message],
    shown: bool,
) -> Answer:
    tools = [tool.spec for tool in prompt.tools.values()]
    limit = int(model.context_tokens * _HISTORY_SHARE)
    pauses, shortenings = list(_PAUSES), _SHORTENINGS
    here = await situation(lease, prompt)
    while True:
        kept = window.fit_text(notes, limit // 2)
        instructions = "\n\n".join(filter(None, (prompt.instructions, kept)))
        noted, last = window.text_tokens(kept), prompt.memory.last_messages
        messages = window.fit(history, most_tokens=limit - noted, last_messages=last)
        told = next((one.situation for one in reversed(messages) if one.situation), ())
        amended = None
        if here and here != told and messages:  # it has changed, or has left the window
            amended = replace(history[-1], situation=here)
            is_whole = messages[-1] is history[-1]
            shortened = replace(messages[-1], situation=here)
            messages = [*messages[:-1], amended if is_whole else shortened]
        try:
            streamer = _Streamer(lease) if shown else None
            reply = await complete(lease, model, instructions, messages, tools, streamer)
            return Answer(model.id, reply, amended)
        except ContextTooLong:
            if not (shortenings := shortenings - 1):
                raise
            limit = (noted + window.tokens(messages)) // 2
        except ModelError as error:
            if not (error.retryable and pauses):
                raise
            log.warning("thread %s asks %s again: %s", lease.thread.id, model.id, error)
            await asyncio.sleep(min(max(pauses.pop(0), error.retry_after or 0), _LONGEST_PAUSE))


class _Streamer:
    """Publishes one attempt's text. Its first words replace those of an attempt that broke off."""

    def __init__(self, lease: RunLease) -> None:
        self._lease, self._thread_id = lease, lease.thread.id
        self._draft = Draft(lease.run.cursor.message_id)

    def add(self, delta: str) -> None:
        lease, core, draft = self._lease, self._lease.core, self._draft
        if not lease.holds(lease.view.record):
            return
        if not (lease.draft and lease.draft.id == draft.id):
            core.publish(MessageStart(self._thread_id, Message(draft.id, "assistant")))
        lease.draft = draft
        draft.text += delta
        if core.bus or core.presence.bus:
            message = Message(draft.id, "assistant", draft.text)
            core.publish(MessageUpdate(self._thread_id, message, delta))

    def retract(self) -> None:
        """The words so far were the model's reasoning."""
        if self._draft.text:
            self._draft.text = ""
            self.add("")
