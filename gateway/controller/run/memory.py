"""What the model remembers of a thread: its messages, or notes in place of the older ones."""

import logging

from gateway.controller.core.lease import RunLease
from gateway.controller.events import OMStatus
from gateway.controller.run import model_call
from gateway.controller.run.prompt import Prompt
from gateway.memory import observations, window
from gateway.memory.observations import Ask, OMRecord
from gateway.models.errors import ModelError
from gateway.models.messages import Message

log = logging.getLogger(__name__)


async def recall(lease: RunLease, prompt: Prompt) -> tuple[str, list[Message]]:
    """Notes for the instructions, and the messages that they do not cover."""
    thread, store = lease.thread, lease.core.store
    if not prompt.memory.observational:
        return "", await store.recent_messages(thread, 0)
    try:
        await _take_notes(lease, prompt)
    except ModelError as error:
        log.warning("thread %s keeps its raw messages: %s", thread.id, error)
    if not (record := lease.thread.observations):
        return "", await store.recent_messages(thread, 0)
    unobserved = await store.recent_messages(thread, record.observed_messages)
    return observations.as_instructions(record), unobserved


async def _take_notes(lease: RunLease, prompt: Prompt) -> None:
    thread, config = lease.thread, lease.definition.om_config
    record = thread.observations
    unobserved = await lease.core.store.recent_messages(
        thread, record.observed_messages if record else 0
    )
    # Each role is asked once in a lease: one that fails, or saves nothing, would slow every step.
    asked = lease.memory_roles
    if "observer" not in asked and window.tokens(unobserved) > config.observation_threshold:
        before = record or OMRecord(lease.definition.new_id(), thread.id, thread.resource_id)
        ask = _asker(lease, prompt, "observer", config.observer_model_id)
        if (after := await observations.observe(before, unobserved, ask)) != before:
            record = await _keep(lease, after)
    if (
        "reflector" not in asked
        and record
        and record.observation_tokens > config.reflection_threshold
    ):
        ask = _asker(lease, prompt, "reflector", config.reflector_model_id)
        await _keep(lease, await observations.reflect(record, ask))


async def _keep(lease: RunLease, record: OMRecord) -> OMRecord:
    async with lease.change() as change:
        change.thread.observations = record
        change.emit(OMStatus.of(record, lease.definition.om_config))
    return record


def _asker(lease: RunLease, prompt: Prompt, role: str, configured: str | None) -> Ask:
    async def ask(instructions: str, text: str) -> str:
        lease.memory_roles.add(role)
        chosen = lease.thread.memory_models.get(role) or configured or prompt.model
        model = await lease.catalogue.resolve(chosen or "")
        messages = [Message(role, "user", text)]
        reply, usage = await model_call.complete(lease, model, instructions, messages)
        async with lease.change() as change:
            model_call.count(change, model.id, usage)
        return reply.text if reply.finish == "stop" else ""  # half the notes would lose the rest

    return ask
