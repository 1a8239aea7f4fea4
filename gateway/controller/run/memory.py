"""What the model remembers of a thread: its messages, or notes in place of the older ones."""

import logging
from collections.abc import Sequence

from gateway.controller.core.lease import RunLease
from gateway.controller.events import OMStatus
from gateway.controller.run import model_call
from gateway.controller.run.prompt import Prompt
from gateway.memory import observations, sizes
from gateway.memory.observations import Ask, OMRecord
from gateway.memory.window import Window
from gateway.models.errors import ModelError
from gateway.models.messages import Message

log = logging.getLogger(__name__)


async def recall(lease: RunLease, prompt: Prompt) -> tuple[str, Window]:
    """Notes for the instructions, and a window on the messages that they do not cover."""
    record = None
    if prompt.memory.observational:
        try:
            await _take_notes(lease, prompt)
        except ModelError as error:
            log.warning("thread %s keeps its raw messages: %s", lease.thread.id, error)
        record = lease.thread.observations
    thread, store, start = lease.thread, lease.core.store, record.observed_messages if record else 0
    window = lease.windows.get(thread.id)
    if window and window.start == start:
        window.follow(await store.recent_messages(thread, window.end - 1))
    else:
        messages = await store.recent_messages(thread, start)
        window = lease.windows[thread.id] = Window(start, thread.length, messages)
    return observations.as_instructions(record) if record else "", window


def subagent_window(lease: RunLease, thread_id: str, history: Sequence[Message]) -> Window:
    """A window on the whole of a subagent's transcript."""
    if window := lease.windows.get(thread_id):
        window.follow(history[window.end - 1 :])
    else:
        window = lease.windows[thread_id] = Window(0, len(history), history)
    return window


async def _take_notes(lease: RunLease, prompt: Prompt) -> None:
    thread, config = lease.thread, lease.definition.om_config
    record = thread.observations
    # Each role is asked once in a lease: one that fails, or saves nothing, would slow every step.
    asked = lease.memory_roles
    if "observer" not in asked:
        start = record.observed_messages if record else 0
        unobserved = await lease.core.store.recent_messages(thread, start)
        if sizes.tokens(unobserved) > config.observation_threshold:
            asked.add("observer")
            before = record or OMRecord(lease.definition.new_id(), thread.id, thread.resource_id)
            ask = _asker(lease, prompt, "observer", config.observer_model_id)
            if (after := await observations.observe(before, unobserved, ask)) != before:
                record = await _keep(lease, after)
    is_long = record and record.observation_tokens > config.reflection_threshold
    if record and is_long and "reflector" not in asked:
        asked.add("reflector")
        ask = _asker(lease, prompt, "reflector", config.reflector_model_id)
        await _keep(lease, await observations.reflect(record, ask))


async def _keep(lease: RunLease, record: OMRecord) -> OMRecord:
    async with lease.change() as change:
        change.thread.observations = record
        change.emit(OMStatus.of(record, lease.definition.om_config))
    return record


def _asker(lease: RunLease, prompt: Prompt, role: str, configured: str | None) -> Ask:
    async def ask(instructions: str, text: str) -> str:
        chosen = lease.thread.memory_models.get(role) or configured or prompt.model
        model = await lease.catalogue.resolve(chosen or "")
        messages = [Message(role, "user", text)]
        reply, usage = await model_call.complete(lease, model, instructions, messages)
        async with lease.change() as change:
            model_call.count(change, model.id, usage)
        return reply.text if reply.finish == "stop" else ""  # half the notes would lose the rest

    return ask
