"""What the model remembers of a thread: its messages, or notes in place of the older ones."""

import logging

from gateway.controller import asking
from gateway.controller.briefing import Briefing
from gateway.controller.events import OMStatus
from gateway.controller.turn import Turn
from gateway.memory import observations, window
from gateway.memory.observations import Ask, OMRecord
from gateway.memory.settings import OMConfig
from gateway.models.errors import ModelError
from gateway.models.messages import Message

ROLES = ("observer", "reflector")

log = logging.getLogger(__name__)


async def recall(turn: Turn, briefing: Briefing) -> tuple[str, list[Message]]:
    """Notes for the instructions, and the messages that they do not cover."""
    thread, transcripts = turn.thread, turn.engine.transcripts
    if not briefing.memory.observational:
        return "", await transcripts.since(thread, 0)
    try:
        await _take_notes(turn, briefing)
    except ModelError as error:
        log.warning("thread %s keeps its raw messages: %s", thread.id, error)
    if not (record := turn.thread.observations):
        return "", await transcripts.since(thread, 0)
    unobserved = await transcripts.since(thread, record.observed_messages)
    return observations.as_instructions(record), unobserved


def status(record: OMRecord, config: OMConfig) -> OMStatus:
    return OMStatus(
        record.thread_id,
        record.message_tokens,
        record.observation_tokens,
        config.observation_threshold,
        config.reflection_threshold,
        record.generation,
    )


async def _take_notes(turn: Turn, briefing: Briefing) -> None:
    thread, config = turn.thread, turn.engine.om_config
    record = thread.observations
    unobserved = await turn.engine.transcripts.since(
        thread, record.observed_messages if record else 0
    )
    # Each role is asked once in a turn: one that fails, or saves nothing, would slow every step.
    asked = turn.memory_roles
    if "observer" not in asked and window.tokens(unobserved) > config.observation_threshold:
        before = record or OMRecord(turn.engine.new_id(), thread.id, thread.resource_id)
        ask = _asker(turn, briefing, "observer", config.observer_model_id)
        if (after := await observations.observe(before, unobserved, ask)) != before:
            record = await _keep(turn, after)
    if (
        "reflector" not in asked
        and record
        and record.observation_tokens > config.reflection_threshold
    ):
        ask = _asker(turn, briefing, "reflector", config.reflector_model_id)
        await _keep(turn, await observations.reflect(record, ask))


async def _keep(turn: Turn, record: OMRecord) -> OMRecord:
    async with turn.change() as change:
        change.thread.observations = record
        change.emit(status(record, turn.engine.om_config))
    return record


def _asker(turn: Turn, briefing: Briefing, role: str, configured: str | None) -> Ask:
    async def ask(instructions: str, text: str) -> str:
        turn.memory_roles.add(role)
        chosen = turn.thread.memory_models.get(role) or configured or briefing.model
        model = await turn.engine.catalogue.resolve(chosen or "")
        reply = await asking.complete(turn, model, instructions, [Message(role, "user", text)])
        if reply.usage:
            async with turn.change() as change:
                asking.count(change, model.id, reply.usage)
        return reply.text if reply.finish == "stop" else ""  # half the notes would lose the rest

    return ask
